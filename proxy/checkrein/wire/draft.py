"""The changes to a request's messages. What no change touches goes out as it came."""

from collections.abc import Mapping, Sequence

from checkrein.cache import Cache
from checkrein.wire.api import Fields
from checkrein.wire.content import write_content
from checkrein.wire.rawjson import dumps, loads_exact, members
from checkrein.wire.request import Request
from checkrein.wire.views import MessagePart

Place = tuple[int, int]
"""An item of the request, and a piece of that item."""

_edited: Cache[int, bytes] = Cache(16 << 20)


class Draft:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.system = ""
        """A system prompt for a request that has none."""
        self.texts: dict[int, dict[int, str | None]] = {}
        """By item and piece. None leaves the piece out."""
        self.after: dict[int, list[str]] = {}
        """User messages to add, by the item that they follow."""
        self.orders: list[Sequence[Place]] = []

    def fields(self) -> Fields:
        request, api = self.request, self.request.api
        fields = Fields(request.fields)
        if not (self.texts or self.after or self.orders or self.system):
            return fields
        items: list[bytes] = list(request.items)
        inner = {order[0][0]: order for order in self.orders if order[0][0] == order[-1][0]}
        for index in self.texts.keys() | inner.keys():
            items[index] = self._edit(index, self.texts.get(index, {}), inner.get(index, ()))
        for order in self.orders:
            sources = [item for item, _ in order]
            if len(set(sources)) == len(sources):
                for slot, raw in zip(sorted(sources), [items[source] for source in sources], strict=True):
                    items[slot] = raw
        sent = []
        for index, raw in enumerate(items):
            if index == 0 and request.has_system_field:
                if raw is not request.items[0]:
                    fields[api.system_field] = members(raw)["content"]
            elif raw:
                sent.append(raw)
            if index in self.after:
                sent += map(api.user_item, self.after[index])
        if self.system and api.system_field:
            fields[api.system_field] = dumps(self.system)
        elif self.system:
            sent.insert(0, dumps({"role": "system", "content": self.system}))
        api.put_items(fields, sent)
        return fields

    def _edit(self, index: int, texts: Mapping[int, str | None], order: Sequence[Place]) -> bytes:
        """Returns the item with its changes, or nothing if none of it is left."""
        raw, api = self.request.items[index], self.request.api
        key = hash((api.name, raw, *texts.items()))
        if not order and (known := _edited.get(key)) is not None:
            return known
        item, parts = loads_exact(raw), self.request.parts(raw)
        blocks = list(item["content"]) if parts[0].block is not None else []
        for number, text in texts.items():
            part = parts[number]
            if text is not None and part.field:
                part_type = api.reply_part if part.role == "assistant" else api.text_part
                write_content(item if part.block is None else blocks[part.block], part.field, text, part_type)
        gone = [parts[number] for number, text in texts.items() if text is None]
        if blocks:
            self._arrange(item["content"], blocks, gone, [parts[number] for _, number in order])
        edited = b"" if len(gone) == len(parts) else dumps(item)
        if not order:
            _edited.put(key, edited, len(edited))
        return edited

    @staticmethod
    def _arrange(
        content: list[object], blocks: list[object], gone: list[MessagePart], order: list[MessagePart]
    ) -> None:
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
