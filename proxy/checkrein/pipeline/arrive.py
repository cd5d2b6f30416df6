"""`read` and `identify`: from bytes to a history, a session and a thread."""

from checkrein.api.history import History
from checkrein.conversation.builder import RemoteHistory
from checkrein.errors import bad_request
from checkrein.pipeline.content import keep_request
from checkrein.pipeline.heavy import off_loop_if
from checkrein.pipeline.passage import Passage
from checkrein.sessions.continuations import continued_key, from_stored
from checkrein.sessions.fingerprint import Fingerprint
from checkrein.sessions.ids import StatedId, stated_id
from checkrein.sessions.resolver import SessionResolver
from checkrein.store.records import Continuation
from checkrein.upstream.routing import choose
from checkrein.wire.draft import Draft

_HEAVY_BODY = 1 << 20
_HEAVY_NEWS = 48 << 10
_HEAVY_ITEMS = 2_000


def state_session(passage: Passage) -> StatedId | None:
    client_request, runtime = passage.client_request, passage.runtime
    stated = stated_id(
        client_request.caller,
        runtime.settings.sessions.fixed,
        client_request.prefix,
        client_request.headers,
        runtime.table,
    )
    if stated:
        passage.name_session(stated.session)
    return stated


def refuse_inference(passage: Passage) -> None:
    if passage.runtime.settings.sessions.require_id:
        raise bad_request(
            "This proxy needs a session id. Put /s/<id>/ in the base URL, or send the header x-checkrein-session.",
            "session_id_required",
        )


async def read(passage: Passage) -> None:
    runtime, body = passage.runtime, passage.client_request.body
    passage.stated = state_session(passage)
    request = passage.request = await off_loop_if(
        len(body) > _HEAVY_BODY, lambda: runtime.conversation_reader.request(passage.api, body)
    )
    passage.apply(runtime.policy_chain(passage.caller, request.model))
    if runtime.settings.journal.content:
        passage.as_sent = (*request.for_the_journal(), request.items)
    if alias := runtime.settings.aliases.get(request.model):
        request.use_model(alias)
    passage.model = request.model
    passage.route = choose(runtime.routes, passage.api.name, request.model)
    passage.heavy = len(body) > _HEAVY_NEWS and (
        len(body) > _HEAVY_BODY
        or len(request.items) > _HEAVY_ITEMS
        or runtime.conversation_reader.unseen_bytes(request) > _HEAVY_NEWS
    )


async def identify(passage: Passage) -> None:
    runtime, request = passage.runtime, passage.request
    earlier, seed = None, continued_key(passage.caller, request.options)
    if seed:
        known = passage.continuation = await runtime.reservations.transact(lambda store: store.get(Continuation, seed))
        earlier = (known.history and from_stored(known.history)) if known else RemoteHistory()
        if known:
            previous = known.previous if request.options.previous else ""
            request.continue_from(previous, [item.encode() for item in known.unsent])
    if not (passage.stated or passage.continuation):
        refuse_inference(passage)

    def look() -> None:
        passage.conversation = runtime.conversation_reader.conversation(request, earlier, seed or "")
        passage.fingerprint = Fingerprint(passage.conversation)

    await off_loop_if(passage.heavy, look)
    conversation, retention = passage.conversation, runtime.settings.sessions.retention
    arrival = SessionResolver(
        passage.caller,
        passage.stated,
        passage.session,
        retention,
        conversation,
        passage.fingerprint,
        passage.continuation,
    )
    if arrival.is_opening:
        visit = arrival.opening(runtime.reservations.store.clock(), runtime.editing)
    else:
        visit = await runtime.reservations.transact(arrival.place)
    passage.place(visit)
    since = visit.thread.since_resume
    attended = conversation.attended if since is None else max(conversation.attended, len(conversation.steps) - since)
    passage.history = History(tuple(conversation.messages), tuple(conversation.steps), attended)
    passage.draft = Draft(request)
    if passage.as_sent:
        await off_loop_if(passage.heavy, lambda: keep_request(passage))
