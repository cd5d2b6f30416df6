"""Keeps tool results small. The parts are in `outputs`."""

import asyncio
from collections.abc import Awaitable, Sequence
from fnmatch import fnmatchcase

from pydantic import Field, PrivateAttr

from checkrein import Call, Message, Policy, Replace, count_tokens
from checkrein_policies.outputs.json_result import cut_json, edit_strings, is_json
from checkrein_policies.outputs.outline import outline
from checkrein_policies.outputs.repeats import LOOK_BACK, Shown
from checkrein_policies.outputs.signs import LISTING
from checkrein_policies.outputs.terminal import as_shown, is_drawn, is_drawn_in_json

# No token is longer, so a text this many times its limit needs no counting.
_LONGEST_TOKEN = 128
# Folding more characters than this would hold up other requests.
_INLINE_CHARACTERS = 200_000
_REMEMBERED = 50_000


class ToolOutput(Policy):
    """Drop colour codes and overwritten progress bars from tool results, and cut an oversized one to its key lines."""

    kinds = ("tool_result",)

    max_tokens: int = Field(default=30_000, ge=20)
    """A larger result is cut down to this: its head, its tail and the most telling lines between."""
    max_log_tokens: int | None = Field(default=None, ge=20)
    """A lower limit for text that is no read, diff or numbered listing, such as a log. In JSON, for each string."""
    ignore_tools: list[str] = []
    """Globs of tools whose results are never changed."""
    cut_reads: bool = False
    """Also tidy and fold the result of a step that reads a file. Otherwise it stays as it is, up to `max_tokens`."""
    fold_repeats: bool = False
    """Fold runs of lines that a recent result has shown, except in JSON. The store keeps each folded result."""

    _nothing_to_fold: set[int] = PrivateAttr(default_factory=set)

    def rewrite(self, message: Message) -> str | None:
        if message.kind != "tool_result" or self._ignores(message):
            return None
        text = message.text
        if not _is_read(message):
            text = _tidied(text, self.max_log_tokens)
        elif self.cut_reads or _exceeds(text, self.max_tokens):
            text = _tidied(text, None)
        if _exceeds(text, self.max_tokens):
            text = cut_json(text, self.max_tokens) if is_json(text) else outline(text, self.max_tokens)
        return None if text == message.text else text

    def before_call(self, call: Call) -> Sequence[Replace] | Awaitable[Sequence[Replace]]:
        if not self.fold_repeats:
            return ()
        # Old results are judged too, each by what came before it, so a thread that lost its pins gets the same folds.
        results = [message for message in call.history.messages if message.kind == "tool_result"]
        settled, story, open_at = self._nothing_to_fold, 0, {}
        for at, result in enumerate(results):
            story = hash((story, result.digest, len(result.original), result.call and result.call.digest))
            if not (result.replaced or result.removed or story in settled):
                open_at[at] = story
        if not open_at:
            return ()
        start = max(min(open_at) - LOOK_BACK, 0)
        if sum(len(result.text) for result in results[start:]) > _INLINE_CHARACTERS:
            return asyncio.to_thread(self._fold, results, start, open_at)
        return self._fold(results, start, open_at)

    def _fold(self, results: list[Message], start: int, open_at: dict[int, int]) -> list[Replace]:
        if len(self._nothing_to_fold) > _REMEMBERED:
            self._nothing_to_fold.clear()
        shown = Shown()
        folds = []
        for at, result in enumerate(results[start:], start):
            text = "" if result.removed else result.text
            if at in open_at:
                if (self.cut_reads or not _is_read(result)) and not (self._ignores(result) or is_json(text)):
                    text = shown.fold(text, is_read=_is_read(result))
                if text != result.text and count_tokens(text) < count_tokens(result.text):
                    folds.append(Replace(result, text))
                else:
                    text = result.text
                    self._nothing_to_fold.add(open_at[at])
            shown.add(text)
        return folds

    def _ignores(self, message: Message) -> bool:
        call = message.call
        return bool(self.ignore_tools and call and any(fnmatchcase(call.name, glob) for glob in self.ignore_tools))


def _is_read(message: Message) -> bool:
    return message.call is not None and message.call.reads_file


def _exceeds(text: str, max_tokens: int) -> bool:
    # A token is at least a byte, and a character at most four.
    if len(text) * (1 if text.isascii() else 4) <= max_tokens:
        return False
    return len(text) > max_tokens * _LONGEST_TOKEN or count_tokens(text) > max_tokens


def _tidied(text: str, max_tokens: int | None) -> str:
    """Tidies a text, or each string of a JSON text, and cuts it where there is a limit."""

    def tidy(part: str) -> str:
        part = as_shown(part)
        if max_tokens and _exceeds(part, max_tokens) and not LISTING.search(part):
            return outline(part, max_tokens)
        return part

    if not (is_drawn(text) or is_drawn_in_json(text) or (max_tokens and _exceeds(text, max_tokens))):
        return text
    tidied = edit_strings(text, tidy) if is_json(text) else tidy(text)
    return tidied if len(tidied) < len(text) else text
