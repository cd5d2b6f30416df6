"""`read` and `identify`: from bytes to a history, a session and a thread."""

from checkrein.errors import bad_request
from checkrein.history import History
from checkrein.sessions.continuations import continued_key
from checkrein.sessions.fingerprint import Fingerprint
from checkrein.sessions.ids import Stated, stated_id
from checkrein.sessions.visit import Arrival
from checkrein.stages.content import keep_request
from checkrein.stages.heavy import off_loop_if
from checkrein.stages.passage import Passage
from checkrein.store.records import Continuation
from checkrein.upstream.routing import choose
from checkrein.view.conversation import Earlier
from checkrein.wire.draft import Draft

_HEAVY_BODY = 1 << 20
_HEAVY_NEWS = 48 << 10
_HEAVY_ITEMS = 2_000


def state_session(passage: Passage) -> Stated | None:
    inbound, engine = passage.inbound, passage.engine
    stated = stated_id(inbound.caller, engine.settings.sessions.fixed, inbound.prefix, inbound.headers, engine.table)
    if stated:
        passage.name_session(stated.session)
    return stated


def refuse_inference(passage: Passage) -> None:
    if passage.engine.settings.sessions.require_id:
        raise bad_request(
            "This proxy needs a session id. Put /s/<id>/ in the base URL, or send the header x-checkrein-session.",
            "session_id_required",
        )


async def read(passage: Passage) -> None:
    engine, body = passage.engine, passage.inbound.body
    passage.stated = state_session(passage)
    request = passage.request = await off_loop_if(
        len(body) > _HEAVY_BODY, lambda: engine.viewer.request(passage.api, body)
    )
    passage.apply(engine.lineup(passage.caller, request.model))
    if engine.settings.journal.content:
        passage.as_sent = (*request.for_the_journal(), request.items)
    if alias := engine.settings.aliases.get(request.model):
        request.use_model(alias)
    passage.model = request.model
    passage.route = choose(engine.routes, passage.api.name, request.model)
    passage.heavy = len(body) > _HEAVY_NEWS and (
        len(body) > _HEAVY_BODY
        or len(request.items) > _HEAVY_ITEMS
        or engine.viewer.unseen_bytes(request) > _HEAVY_NEWS
    )


async def identify(passage: Passage) -> None:
    engine, request = passage.engine, passage.request
    earlier, seed = None, continued_key(passage.caller, request.options)
    if seed:
        known = passage.continuation = await engine.keeper.transact(lambda store: store.get(Continuation, seed))
        earlier = known.earlier if known else Earlier()
        if known:
            previous = known.previous if request.options.previous else ""
            request.continue_from(previous, [item.encode() for item in known.unsent])
    if not (passage.stated or passage.continuation):
        refuse_inference(passage)

    def look() -> None:
        passage.conversation = engine.viewer.conversation(request, earlier, seed or "")
        passage.fingerprint = Fingerprint(passage.conversation)

    await off_loop_if(passage.heavy, look)
    conversation, retention = passage.conversation, engine.settings.sessions.retention
    arrival = Arrival(
        passage.caller,
        passage.stated,
        passage.session,
        retention,
        conversation,
        passage.fingerprint,
        passage.continuation,
    )
    if arrival.is_opening:
        visit = arrival.opening(engine.keeper.store.clock(), engine.editing)
    else:
        visit = await engine.keeper.transact(arrival.place)
    passage.place(visit)
    since = visit.thread.since_resume
    attended = conversation.attended if since is None else max(conversation.attended, len(conversation.steps) - since)
    passage.history = History(tuple(conversation.messages), tuple(conversation.steps), attended)
    passage.draft = Draft(request)
    if passage.as_sent:
        await off_loop_if(passage.heavy, lambda: keep_request(passage))
