"""The provider's other routes: passed on as they are, charged where they report usage, and refused after a stop."""

import re

from msgspec.structs import replace

from checkrein.budget import ledger
from checkrein.budget.calibration import DEFAULT_OUTPUT
from checkrein.conversation.clients.table import Traits
from checkrein.errors import ProxyError
from checkrein.pipeline.arrive import refuse_inference, state_session
from checkrein.pipeline.charges import price_bill
from checkrein.pipeline.demands import demand_for
from checkrein.pipeline.downstream import ResponseWriter
from checkrein.pipeline.finish import Ending
from checkrein.pipeline.heavy import off_loop_if
from checkrein.pipeline.passage import Attempt, ClientRequest, Passage, Plan
from checkrein.pipeline.pending import Pending
from checkrein.pipeline.plan import check_price
from checkrein.pipeline.reception import MAX_HELD_BYTES, is_event_stream, read_whole
from checkrein.pipeline.reserve import reserve
from checkrein.pipeline.send import send
from checkrein.pipeline.settle import BACKGROUND_SECONDS
from checkrein.pipeline.stop import announce_stop, note_stop, stop_error
from checkrein.runtime import Runtime
from checkrein.sessions.resolver import ResolvedSession, resolve_parent
from checkrein.store.base import Transaction
from checkrein.store.events import Event, StopEvent, UsageEvent
from checkrein.store.records import Charge, Continuation, Lease, Session, Stopped, Thread
from checkrein.tokens.count import count_tokens
from checkrein.upstream.interface import UpstreamRequest, UpstreamResponse
from checkrein.upstream.routing import choose
from checkrein.wire import sse
from checkrein.wire.api import Fields
from checkrein.wire.others import OtherRequest, reported_usage
from checkrein.wire.usage import Usage

_READS = ("GET", "HEAD")
# Where the proxy holds the provider's key, only these pass.
_FREE = re.compile(
    r"(GET|HEAD) /models(/.+)?|(GET|DELETE) /responses/[\w-]+(/input_items)?|POST /responses/[\w-]+/cancel"
    r"|POST /(messages/count_tokens|responses/input_tokens|moderations|conversations)"
    r"|(GET|POST|DELETE) /conversations/[\w-]+(/items(/[\w-]+)?)?"
)
_METERED = {"POST /embeddings": 0, "POST /responses/compact": DEFAULT_OUTPUT}
_RESPONSE = re.compile(r"/responses/([\w-]+)(/cancel)?")


async def pass_through(
    runtime: Runtime, client_request: ClientRequest, writer: ResponseWriter, method: str, path: str
) -> None:
    passage = Passage.begin(runtime, client_request, writer)
    async with Ending(passage, "other"):
        route, heavy = f"{method} {path}", len(client_request.body) > 1 << 16
        passage.stated = state_session(passage)
        request = await off_loop_if(heavy, lambda: OtherRequest(client_request.body, runtime.settings.aliases))
        passage.model = request.model or ""
        passage.apply(runtime.policy_chain(client_request.caller, request.asked_for))
        passage.route = choose(runtime.routes, client_request.api.name, request.model)
        is_free = bool(_FREE.fullmatch(route))
        if passage.route.settings.holds_key and not (is_free or route in _METERED):
            message = (
                "The proxy holds the provider's key, and can't meter this route. Call the provider directly for it."
            )
            raise ProxyError(403, "route_not_metered", message)
        outgoing = UpstreamRequest(
            client_request.api.name,
            path,
            request.body,
            passage.model,
            client_request.forwarded,
            method,
            client_request.query,
        )
        attempt: Attempt | Stopped | None = None
        if method not in _READS and not path.endswith("/cancel"):
            attempt = await _standing_stop(passage)
            if attempt is None and not is_free:
                attempt = await reserve(passage, await off_loop_if(heavy, lambda: _plan(passage, request, route)))
        if isinstance(attempt, Stopped):
            await _refuse(passage, attempt)
        else:
            answer = await (send(attempt, outgoing) if attempt else passage.route.upstream.send(outgoing))
            await _relay(passage, answer, attempt, route)


async def _standing_stop(passage: Passage) -> Stopped | None:
    stated, caller, retention = passage.stated, passage.caller, passage.runtime.settings.sessions.retention
    if stated is None:
        refuse_inference(passage)

    def find(transaction: Transaction) -> tuple[Session, Stopped | None]:
        name = resolve_parent(transaction, stated, retention) if stated else passage.session
        now = transaction.now
        session = transaction.get(Session, name) or Session(name, now, now, retention, caller.key, caller.team)
        stop = session.budget_stop
        books = ledger.BudgetSnapshot(transaction, session, passage.policies.claims) if stop else None
        holds = (
            stop and books and not stop.by_other_route and any(each.still_exceeded(stop) for each in books.standings)
        )
        return session, session.operator_stop or (stop if holds else None) or session.thread_stop

    session, stop = await passage.runtime.reservations.transact(find)
    passage.place(ResolvedSession(session, Thread(0)))
    return stop


def _plan(passage: Passage, request: OtherRequest, route: str) -> Plan:
    model_info, claims = passage.runtime.model_registry.model_info(passage.model), passage.policies.claims
    tokens = output = 0
    if route in _METERED or passage.model:
        check_price(passage.model, model_info, claims)
    if route in _METERED or route == "POST /completions":
        texts, given = request.inputs()
        tokens, output = given + sum(map(count_tokens, texts)), _METERED.get(route, request.output_limit)
    demand = replace(demand_for(model_info, tokens, output), least_output=output)
    return Plan(passage.model, passage.route, model_info, Fields(), lambda _: demand, claims, purpose="other")


async def _refuse(passage: Passage, stop: Stopped) -> None:
    def record(transaction: Transaction, session: Session, thread: Thread, events: list[Event]) -> bool:
        events.append(StopEvent(stop.policy, stop.reason, stop.detail, stop.figures, "error"))
        if stop in (session.budget_stop, session.thread_stop):
            return False
        return note_stop(replace(stop, by_other_route=True), session, thread)

    passage.stop_is_new = await passage.runtime.reservations.transact(Pending(passage, record))
    announce_stop(passage, stop, "error")
    clients = passage.runtime.table.matching(Traits("", "", (), None, passage.client_request.headers))
    await passage.downstream.error(stop_error(stop, clients))


async def _relay(passage: Passage, answer: UpstreamResponse, attempt: Attempt | None, route: str) -> None:
    downstream, ok = passage.downstream, 200 <= answer.status < 300
    if attempt:
        attempt.billable = ok
    bill: tuple[Usage, ...] = ()
    streamed, last = is_event_stream(answer, asked_for=False), b""
    try:
        if streamed:
            splitter = sse.Splitter()
            while chunk := await answer.read():
                for event in splitter.feed(chunk) if splitter.waiting < MAX_HELD_BYTES else ():
                    bill = reported_usage(passage.api, sse.event_data(event)) or bill
                await downstream.write(answer.headers, chunk)
        else:
            last = await read_whole(answer)
            bill = await off_loop_if(len(last) > 1 << 20, lambda: reported_usage(passage.api, last)) if ok else ()
    finally:
        answer.close()
    if attempt:
        await _settle(passage, attempt, bill, answer.status, metered=route in _METERED)
    elif ok and (response := _RESPONSE.fullmatch(route.partition(" ")[2])):
        await _settle_background(passage, response[1], bill)
    passage.result = "ok" if ok else "provider_error"
    if streamed:
        await downstream.release(answer.headers, [], continues=False)
    else:
        await downstream.whole(answer.status, answer.headers, last)


async def _settle(passage: Passage, attempt: Attempt, bill: tuple[Usage, ...], status: int, *, metered: bool) -> None:
    reservations, charge = passage.runtime.reservations, Charge()
    if bill:
        charge = price_bill(passage.runtime, passage.model, bill)
    elif metered and attempt.billable:
        charge = attempt.demand.input
    passage.open.remove(attempt)
    event = UsageEvent(attempt.id, passage.model, charge, "ok" if attempt.billable else "provider_error", status)
    await reservations.settle(event, passage.caller)


async def _settle_background(passage: Passage, response: str, bill: tuple[Usage, ...]) -> None:
    """Only a background response still has a lease, so fetching any other again charges nothing."""
    reservations = passage.runtime.reservations

    def find(transaction: Transaction) -> tuple[str, Lease | None]:
        known = transaction.get(Continuation, passage.caller.own(response))
        if known is None or not known.lease:
            return "", None
        ledger.renew(transaction, [known.lease], BACKGROUND_SECONDS)
        return known.lease, transaction.get(Lease, known.lease)

    call, lease = await reservations.transact(find)
    if lease and bill:
        event = UsageEvent(call, lease.model, price_bill(passage.runtime, lease.model, bill), "ok", 200)
        await reservations.settle(event, passage.caller)
