"""A message's content, which all three APIs give as a string or as a list of parts."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from checkrein.digests import digest
from checkrein.wire.media import Media
from checkrein.wire.opaque import measure
from checkrein.wire.rawjson import Json, dumps_text
from checkrein.wire.views import MessagePart, RawToolCall, Role

_TEXT_TYPES = ("text", "input_text", "output_text")
_SEAM = 32


class Content(NamedTuple):
    """A message's text, and the size and digest of its other parts."""

    text: str = ""
    opaque_tokens: int = 0
    opaque_digest: str = ""
    media: tuple[Media, ...] = ()

    def as_part(
        self,
        role: Role,
        *,
        tool_calls: tuple[RawToolCall, ...] = (),
        answers: str = "",
        error: bool = False,
        signed: bool = False,
        field: str = "content",
        block: int | None = None,
    ) -> MessagePart:
        return MessagePart(
            role=role,
            text=self.text,
            tool_calls=tool_calls,
            answers=answers,
            error=error,
            opaque_tokens=self.opaque_tokens,
            opaque_digest=self.opaque_digest if role in ("user", "tool") else "",
            signed=signed,
            field=field,
            block=block,
            media=self.media,
        )


def _is_text(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type", "text") in _TEXT_TYPES and isinstance(part.get("text"), str)


def read_content(content: Any) -> Content:
    if content is None or isinstance(content, str):
        return Content(content or "")
    parts = content if isinstance(content, list) else [content]
    text = "\n".join(part["text"] for part in parts if _is_text(part))
    others = [_unmarked(part) for part in parts if not _is_text(part)]
    if not others:
        return Content(text)
    tokens, media = measure(others)
    # Never zero, since that would say that the message is all text.
    return Content(text, max(tokens, 1), digest(dumps_text(others)), media)


def _unmarked(part: Any) -> Any:
    """Clients move their cache marks from turn to turn."""
    if isinstance(part, dict) and "cache_control" in part:
        return {key: value for key, value in part.items() if key != "cache_control"}
    return part


def write_content(holder: Json, field: str, text: str, part_type: str) -> None:
    """Changes the text in place. Parts keep their other fields, such as cache marks, and stay apart if they can."""
    content = holder.get(field)
    if isinstance(content, dict):
        content = holder[field] = [content]
    if not isinstance(content, list):
        holder[field] = text
        return
    parts = [part for part in content if _is_text(part)]
    if not parts:
        content.append({"type": part_type, "text": text})
        return
    gone: set[int] = set()
    carried: Json = {}
    for part, share in zip(parts, _share_out(text, [part["text"] for part in parts]), strict=True):
        if share is None:
            carried.update(part)
            gone.add(id(part))
        else:
            part.update({key: value for key, value in carried.items() if key not in part}, text=share)
            carried = {}
    content[:] = [part for part in content if id(part) not in gone]


def _share_out(text: str, old: Sequence[str]) -> list[str | None]:
    """Cuts the new text where the old one had its seams. A part whose seam is gone (None) joins the next."""
    end, changed = len(text), len(old)
    while changed > 1 and text.endswith("\n" + old[changed - 1], 1, end):
        changed -= 1
        end -= len(old[changed]) + 1
    return [*_find_seams(text[:end], old[:changed]), *old[changed:]]


def _find_seams(text: str, old: Sequence[str]) -> list[str | None]:
    lines = text.split("\n")
    heights = [part.count("\n") + 1 for part in old]
    shares: list[str | None] = []
    at = 0
    if len(lines) == sum(heights):
        for height in heights:
            shares.append("\n".join(lines[at : at + height]))
            at += height
        if all(share or not before for share, before in zip(shares, old, strict=True)):
            return shares
        shares, at = [], 0
    searches_left = 64  # Each miss scans the rest of the text.
    for before, after in pairwise(old):
        if text.startswith(before + "\n", at):
            seam = at + len(before)
        elif searches_left and (found := text.find(f"{before[-_SEAM:]}\n{after[:_SEAM]}", at)) >= 0:
            seam = found + len(before[-_SEAM:])
        else:
            seam, searches_left = -1, max(searches_left - 1, 0)
        # Anthropic refuses an empty text block.
        if at < seam < len(text) - 1:
            shares.append(text[at:seam])
            at = seam + 1
        else:
            shares.append(None)
    return [*shares, text[at:]]
