"""Finds the thread of a request that has the last reply in its own text, as an agent with one growing prompt does.

A reply is filed under its longest phrase, its longest new one and its last one, with a `Sketch` of the request that it
answered. The phrases of a later request are looked up from its end, where the new ones are. Quoting a reply is not
enough, as anybody might. The request must also be one of these:

- grown: with one stretch around the quote left out, it is that earlier request, or differs from it only in digits;
- reworked: it keeps most of that request, and has one more copy of a long phrase of the reply;
- a side call: it soon quotes both a reply from a chat and the message that it answered, as for a commit message.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum

from msgspec.structs import replace

from checkrein.api.history import Reply
from checkrein.cache import Cache
from checkrein.conversation.builder import Conversation
from checkrein.digests import digest
from checkrein.sessions.fingerprint import Fingerprint, first_paragraph
from checkrein.sessions.phrases import phrase_mark, split_phrases
from checkrein.sessions.reply_index import RECENT, Match, is_open, pages, with_threads
from checkrein.store.base import Transaction
from checkrein.store.records import Link, ReplyIndex, Sketch

_LONGEST_REPLY = 8_000
_DISTINCT = 16
_SIDE_CALL_DISTINCT = 8
_SIDE_CALL_SECONDS = 120
_LAST_PHRASES = 256
_MOST_HINTED = 256
_FIRST_BATCH = 16
_LABEL = 16
_LONGEST_CLOSING = 512
_OCCURRENCES = 4


class QuoteHints:
    """What this process remembers, to ask the store less. It never decides which session a request is in."""

    def __init__(self) -> None:
        self.filed: Cache[str, bool] = Cache(4 << 20)
        """The phrases that replies were filed under. Only these are looked up if they are far from a prompt's end."""
        self.barren: Cache[str, bool] = Cache(1 << 20)
        """The digests of messages that quoted nothing, such as a system prompt that every call brings."""


def quote_links(
    link: Link, request: Fingerprint, reply: Reply, hints: QuoteHints, *, may_grow: bool
) -> list[tuple[str, Link]]:
    """The names to file a reply under, each with its link. Unless it `may_grow`, only a side call will find it."""
    texts = [reply.text.rpartition("</think>")[2], *(call.arguments for call in reply.calls)]
    phrases = split_phrases("\n".join(text[:_LONGEST_REPLY] for text in texts)) or [call.name for call in reply.calls]
    if not phrases:
        return []
    asked = request.asked(len(request.chain) - 1) if request.reply else None
    words = split_phrases(first_paragraph(asked.original)) if asked else []
    sketch = Sketch(phrase_mark(max(words, key=len)) if words else "")
    anchors = [max(phrases, key=len)]
    if may_grow:
        known = request.phrases
        sketch = Sketch(sketch.asked, 0, len(known.all), *known.digests(), known.sample())
        # The longest may be a label that the prompt dictates, and that the client drops when it quotes the reply.
        own_words = set(phrases).difference(known.all)
        longest_own = max((phrase for phrase in phrases if phrase in own_words), key=len, default=anchors[0])
        anchors = list(dict.fromkeys([*anchors, longest_own, phrases[-1]]))
    links = []
    for anchor in anchors:
        hints.filed.put(anchor, True, len(anchor))
        own = replace(sketch, lead=phrases.index(anchor), times=request.phrases.all.count(anchor) if may_grow else 0)
        links.append((_name(anchor), replace(link, marks=[], context=[], sketch=own)))
    return links


def _name(phrase: str) -> str:
    return "q" + phrase


class _Evidence(IntEnum):
    NONE = 0
    SIDE_CALL = 1
    REWORKED = 2
    GROWN_BUT_FOR_DIGITS = 3
    GROWN = 4


class QuoteSearch:
    """One request's search. Making it reads the request's text, and `run` reads the store."""

    def __init__(self, request: Fingerprint, conversation: Conversation, hints: QuoteHints) -> None:
        self._request = request
        self._hints = hints
        self._may_be_side_call = not (request.reply or conversation.toolset.tokens)
        self._phrases = phrases = request.phrases
        self._places: dict[str, list[int]] = {}
        """The phrases to look up, last first, each with its last few places."""
        self._evidence: dict[tuple[str, str, str], _Evidence] = {}
        spans = [span for name, span in reversed(phrases.spans) if not hints.barren.get(name)]
        # A quote comes after something, so the very first phrase is none.
        for count, at in enumerate(at for span in spans for at in reversed(span) if at):
            phrase = phrases.all[at]
            if places := self._places.get(phrase):
                if len(places) < _OCCURRENCES:
                    places.append(at)
            elif count < _LAST_PHRASES or hints.filed.get(phrase):
                self._places[phrase] = [at]
                if len(self._places) >= _LAST_PHRASES + _MOST_HINTED:
                    break

    @property
    def is_worthwhile(self) -> bool:
        return bool(self._places)

    def found_nothing(self) -> None:
        for name, _ in self._phrases.spans:
            self._hints.barren.put(name, True, 0)

    def run(self, transaction: Transaction, scope: str) -> Match | None:
        best: tuple[tuple[bool, int, float, int, bool], Match] | None = None
        for phrase, page in self._pages(transaction, scope):
            fitting = [link for link in page if self._weigh(phrase, link)]
            for link, thread in with_threads(transaction, fitting):
                evidence, opened = self._weigh(phrase, link), is_open(link, thread, self._request)
                is_repeat, is_side_call = thread.head == self._request.head, evidence is _Evidence.SIDE_CALL
                if is_side_call and thread.answered < transaction.now - _SIDE_CALL_SECONDS:
                    continue
                if evidence <= _Evidence.REWORKED and not (opened or is_repeat):
                    continue
                if evidence < _Evidence.GROWN and thread.updated < transaction.now - RECENT:
                    continue
                match = Match(
                    session=link.session,
                    thread=thread,
                    seen=0,
                    branch=not (opened or is_repeat),
                    doubtful=link if is_side_call or not opened else None,
                    is_quoted=True,
                    is_side_call=is_side_call,
                )
                if opened and evidence is _Evidence.GROWN:
                    return match
                kept = self._share_kept(link.sketch) if link.sketch and evidence is _Evidence.REWORKED else 1
                rank = (opened or is_repeat, evidence, kept, link.depth, opened)
                if best is None or rank > best[0]:
                    best = rank, match
        return best[1] if best else None

    def _pages(self, transaction: Transaction, scope: str) -> Iterator[tuple[str, Sequence[Link]]]:
        phrases, start, size = list(self._places), 0, _FIRST_BATCH
        while batch := phrases[start : start + size]:
            keys = [digest(scope, _name(phrase)) for phrase in batch]
            if start:  # The first few are mostly absent, which a remote store assumes without asking.
                transaction.prefetch(ReplyIndex, keys)
            for phrase, key in zip(batch, keys, strict=True):
                for page in pages(transaction, key):
                    yield phrase, page
            start, size = start + size, size * 8

    def _weigh(self, phrase: str, link: Link) -> _Evidence:
        """Remembered, as identical runs have one sketch, and a transaction may run several times."""
        if link.sketch is None:
            return _Evidence.NONE
        key = (phrase, link.sketch.whole, link.sketch.asked)
        if key not in self._evidence:
            self._evidence[key] = self._compare(phrase, link.sketch)
        return self._evidence[key]

    def _compare(self, phrase: str, sketch: Sketch) -> _Evidence:
        phrases = self._phrases
        if sketch.length:
            added = len(phrases.all) - sketch.length
            starts = self._starts(phrase, sketch, added)
            if any(phrases.whole.without(start, start + added) == sketch.whole for start in starts):
                return _Evidence.GROWN
            if any(phrases.without_digits.without(start, start + added) == sketch.without_digits for start in starts):
                return _Evidence.GROWN_BUT_FOR_DIGITS
            is_quoted_anew = len(phrase) >= _DISTINCT and phrases.all.count(phrase) > sketch.times
            if is_quoted_anew and self._share_kept(sketch) >= 2 / 3:
                return _Evidence.REWORKED
        if self._may_be_side_call and len(phrase) >= _SIDE_CALL_DISTINCT and sketch.asked:
            return _Evidence.SIDE_CALL if sketch.asked in phrases.marks else _Evidence.NONE
        return _Evidence.NONE

    def _share_kept(self, sketch: Sketch) -> float:
        return sum(mark in self._phrases.marks for mark in sketch.sample) / max(len(sketch.sample), 1)

    def _starts(self, phrase: str, sketch: Sketch, added: int) -> list[int]:
        """Where a stretch of `added` phrases that holds the quote may begin: at the old end, or near the reply."""
        starts = []
        for at in self._places[phrase]:
            first, last = max(at - added + 1, sketch.length - _LONGEST_CLOSING, 0), min(at, sketch.length)
            # Before the phrase comes all of the reply's beginning, or none of it.
            near = {*range(at - _LABEL, at + 1), *range(at - sketch.lead - _LABEL, at - sketch.lead + 1), sketch.length}
            starts += [start for start in near if first <= start <= last]
        return starts
