"""The changes to a request's messages. What no change touches goes out as it came."""

from collections.abc import Mapping, Sequence

from checkrein.cache import Cache
from checkrein.digests import content_key
from checkrein.wire.api import Fields
from checkrein.wire.rawjson import dumps, loads_exact, members
from checkrein.wire.request import Request

Place = tuple[int, int]
"""An item of the request, and a part of that item."""

_edited: Cache[bytes, bytes] = Cache(16 << 20)


class Draft:
    """Collects edits to a request, and then gives the fields to send."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.system = ""
        """A system prompt for a request that has none."""
        self.texts: dict[int, dict[int, str | None]] = {}
        """By item and part. None leaves the part out."""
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
                    fields[api.system_key(fields)] = members(raw)["content"]
            elif raw:
                sent.append(raw)
            if index in self.after:
                sent += map(api.user_item, self.after[index])
        if self.system:
            api.add_system_prompt(fields, sent, self.system)
        api.put_items(fields, sent)
        return fields

    def _edit(self, index: int, texts: Mapping[int, str | None], order: Sequence[Place]) -> bytes:
        """Returns the item with its changes, or nothing if none of it is left."""
        raw, api = self.request.items[index], self.request.api
        key = content_key(
            api.name, raw, *(f"{part}" if text is None else f"{part}={text}" for part, text in texts.items())
        )
        if not order and (known := _edited.get(key)) is not None:
            return known
        item, parts = loads_exact(raw), self.request.parts(raw)
        api.edit_item(item, parts, texts, [number for _, number in order])
        edited = b"" if sum(text is None for text in texts.values()) == len(parts) else dumps(item)
        if not order:
            _edited.put(key, edited, len(edited))
        return edited
