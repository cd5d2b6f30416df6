"""`journal.content`: keeps each distinct message once, and each request as a list of their digests."""

import hashlib

from msgspec import convert

from checkrein.digests import digest
from checkrein.pipeline.passage import Passage
from checkrein.store.events import KeptRequest, StoredReply, StoredToolCall, StoredUsage
from checkrein.wire.views import ParsedResponse


def _name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def keep_request(passage: Passage) -> None:
    assert passage.as_sent is not None
    fields, tools, items = passage.as_sent
    names = list(map(_name, items))
    base, shared, known = passage.visit.thread.kept or ("", 0, "")
    if digest(*names[:shared]) != known:
        base, shared = "", 0
    passage.contents.update(zip(names[shared:], items[shared:], strict=True))
    passage.contents.update({_name(fields): fields, _name(tools): tools})
    # Only the headers by which a client is recognised: others may hold credentials.
    telling = {name for row in passage.runtime.table.rows if row.when for name in row.when.header}
    headers = {
        name: passage.client_request.headers[name] for name in sorted(telling) if name in passage.client_request.headers
    }
    kept = KeptRequest(
        _name(fields), _name(tools), names[shared:], base, shared, headers, passage.request.has_system_field
    )
    passage.kept = kept, len(names), digest(*names)


def kept_reply(passage: Passage, parsed: ParsedResponse) -> StoredReply | None:
    if not passage.runtime.settings.journal.content:
        return None
    calls = tuple(StoredToolCall(call.id, call.name, call.arguments) for call in parsed.tool_calls)
    bill = convert(parsed.bill, tuple[StoredUsage, ...], from_attributes=True)
    return StoredReply(parsed.id, parsed.text, calls, parsed.cut, bill, parsed.tier, parsed.running)
