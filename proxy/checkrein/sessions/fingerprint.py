"""What identifies a request and a reply, however a client renders them again."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from checkrein.api.history import ToolCall
from checkrein.conversation.builder import Conversation
from checkrein.conversation.tool_calls import split_echo
from checkrein.digests import digest

_TAG = re.compile(r"</?\w{1,20}>")
_NOT_WORD = re.compile(r"\W+")
_EARLIER_REPLIES = 3
_OPENING = 64
_DISTINCT = 32
_LONGEST = 600


def action_mark(call: ToolCall) -> str:
    return "a" + call.digest[:12]


def reply_marks(text: str, calls: Sequence[ToolCall]) -> list[str]:
    """The signs of a reply, most telling first. A client may drop or change some, but seldom all."""
    marks = []
    if calls:
        if calls[0].id:
            marks.append("i" + digest(calls[0].id, calls[0].name)[:12])
        marks.append(action_mark(calls[0]))
    words = _NOT_WORD.sub("", _TAG.sub("", text.rpartition("</think>")[2][:_LONGEST]))
    if words or not calls:
        marks.append("o" + digest(words[:_OPENING])[:12])
    if len(words) >= _DISTINCT:
        marks.append("t" + digest(words)[:12])
    return marks


class Fingerprint:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        messages = conversation.messages
        self.chain = conversation.chain
        self.head = f"{self.chain[-1]:x}"
        end = len(messages)
        while end and messages[end - 1].kind != "assistant":
            end -= 1
        start = end
        while start and messages[start - 1].kind == "assistant":
            start -= 1
        self.reply = range(start, end)
        """Where the last reply is. Empty, at 0, if there is none."""

    def at(self, length: int) -> str:
        return f"{self.chain[length]:x}"

    def replies(self) -> Iterator[range]:
        """Where the model's latest reply may be. A prefill, or a framework's own hand-off, can come after it."""
        if self.reply:
            yield self.reply
        messages = self._conversation.messages
        places = (range(at, at + 1) for at in reversed(range(self.reply.stop)) if messages[at].kind == "assistant")
        yield from islice((place for place in places if place != self.reply), _EARLIER_REPLIES)

    def marks(self, place: range) -> list[str]:
        messages = self._conversation.messages[place.start : place.stop]
        text = "\n".join(split_echo(message.original, self._conversation.table)[0] for message in messages)
        for lead in self._conversation.table.quotes:
            text = text.rpartition(lead)[2]
        return reply_marks(text, [call for message in messages for call in message.calls])

    def context(self, length: int) -> list[str]:
        """The task, and the message before a reply, which tell similar replies apart."""
        messages = self._conversation.messages
        task = next((message.digest for message in messages[:8] if message.kind == "task"), "")
        return [task[:8], messages[length - 1].digest[:8] if length else ""]

    def suffixes(self) -> range:
        """The lengths of the requests that this one may extend by machine-written messages alone, longest first."""
        messages = self._conversation.messages
        length = len(messages)
        least = max(self.reply.stop + 1, length - 4)
        while length > least and messages[length - 1].kind in ("tool_result", "machine"):
            length -= 1
        return range(len(messages) - 1, length - 1, -1)
