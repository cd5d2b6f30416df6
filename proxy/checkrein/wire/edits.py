"""Writes changed texts into a message whose `content` is a string or a list of blocks."""

from collections.abc import Mapping, Sequence

from checkrein.wire.content import write_content
from checkrein.wire.rawjson import Json
from checkrein.wire.views import MessagePart


def edit_content(
    item: Json,
    parts: Sequence[MessagePart],
    texts: Mapping[int, str | None],
    order: Sequence[int],
    *,
    text_type: str,
    reply_type: str,
) -> None:
    """The two types are those of a new text block, in the client's messages and in the model's."""
    blocks = list(item["content"]) if parts[0].block is not None else []
    for number, text in texts.items():
        part = parts[number]
        if text is not None and part.field:
            block_type = reply_type if part.role == "assistant" else text_type
            write_content(item if part.block is None else blocks[part.block], part.field, text, block_type)
    if blocks:
        gone = [parts[number] for number, text in texts.items() if text is None]
        _arrange(item["content"], blocks, gone, [parts[number] for number in order])


def _arrange(content: list[object], blocks: list[object], gone: list[MessagePart], order: list[MessagePart]) -> None:
    """Orders and drops the results that share one item."""
    sources = [part.block for part in order if part.block is not None]
    moved = {id(blocks[slot]): blocks[source] for slot, source in zip(sorted(sources), sources, strict=True)}
    dropped = {id(blocks[part.block]) for part in gone if part.block is not None}
    only_results = any(part.block is None for part in gone)
    arranged = [moved.get(id(block), block) for block in content]
    content[:] = [
        block
        for block in arranged
        if id(block) not in dropped
        and not (only_results and isinstance(block, dict) and block.get("type") != "tool_result")
    ]
