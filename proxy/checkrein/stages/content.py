"""`journal.content`: keeps each distinct message once, and each request as a list of their digests."""

import hashlib

from msgspec.structs import replace

from checkrein.digests import digest
from checkrein.stages.passage import Passage
from checkrein.store.journal import KeptRequest
from checkrein.wire.views import Reading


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
    telling = {name for row in passage.engine.table.rows if row.when for name in row.when.header}
    headers = {name: passage.inbound.headers[name] for name in sorted(telling) if name in passage.inbound.headers}
    kept = KeptRequest(
        _name(fields), _name(tools), names[shared:], base, shared, headers, passage.request.has_system_field
    )
    passage.kept = kept, len(names), digest(*names)


def kept_reply(passage: Passage, reading: Reading) -> Reading | None:
    return replace(reading, other_output="") if passage.engine.settings.journal.content else None
