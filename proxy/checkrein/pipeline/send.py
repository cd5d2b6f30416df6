"""`upstream`: sends an attempt to its provider, and takes in the answer."""

import time
from collections.abc import Mapping

from checkrein.errors import ProxyError
from checkrein.pipeline.passage import Attempt, Passage, header_value
from checkrein.pipeline.reception import Buffering, ResponseRelay
from checkrein.upstream.interface import Headers, UpstreamRequest, UpstreamResponse
from checkrein.wire.api import Fields
from checkrein.wire.rawjson import join_members

_MOST_REMEMBERED = 1_000
_LEAST_ROOM = 2_048


async def send(attempt: Attempt, outgoing: UpstreamRequest) -> UpstreamResponse:
    attempt.billable = True
    try:
        return await attempt.plan.route.upstream.send(outgoing)
    except ProxyError as error:
        # A provider that timed out is probably at work. One that refused or dropped the connection is not.
        attempt.billable = error.status == 504
        raise


def _with(headers: Headers, additions: Mapping[str, str]) -> Headers:
    for name, addition in additions.items():
        present = [part.strip() for key, value in headers if key.lower() == name for part in value.split(",")]
        merged = ",".join(dict.fromkeys([*present, addition]))
        headers = [*(header for header in headers if header[0].lower() != name), (name, merged)]
    return headers


async def upstream(passage: Passage, attempt: Attempt, hold: Buffering | None) -> None:
    """With no `hold`, the reply is for the proxy itself, and none of it goes to the client."""
    plan, route, metrics = attempt.plan, attempt.plan.route, passage.runtime.metrics
    if passage.saved and plan.purpose != "ask":
        passage.downstream.headers["x-checkrein-applied"] = header_value(", ".join(passage.saved))
        for policy, tokens in passage.saved.items():
            metrics.saved(policy, tokens)
    began = time.monotonic()
    try:
        usage_option, other_name = not route.refuses_usage_option, plan.model in route.other_limit_name
        mended: set[str] = set()
        while True:
            added = await _exchange(passage, attempt, hold, usage_option=usage_option, other_name=other_name)
            refused = passage.api.refuses(attempt.received.body) if attempt.was_malformed else None
            if refused not in added - mended:
                break
            # The provider refused something that the proxy added, and billed nothing. Go on without it.
            mended.add(refused)
            usage_option &= refused != "usage_option"
            other_name ^= refused == "limit_name"
    finally:
        passage.waited += time.monotonic() - began
    reception = attempt.received
    if attempt.succeeded and mended:
        route.refuses_usage_option = not usage_option
        if other_name and len(route.other_limit_name) < _MOST_REMEMBERED:
            route.other_limit_name.add(plan.model)
    metrics.upstream_duration.observe(time.monotonic() - began)
    if reception.first_output is not None:
        metrics.first_token.observe(reception.first_output - began)
    parsed = reception.parsed
    if passage.api.hides_cuts and attempt.lowered_by and sum(part.output for part in parsed.bill) >= attempt.output:
        parsed.cut = True
    if plan.purpose == "" and len(parsed.bill) == 1:
        passage.reported_input = parsed.bill[0].all_input or None


def _output_limit(passage: Passage, attempt: Attempt) -> int:
    """A provider refuses a limit that is above the model's maximum, or that doesn't fit its context."""
    model_info, demand = attempt.plan.model_info, attempt.demand
    limit = min(attempt.output, model_info.max_output or attempt.output)
    if model_info.max_input and passage.request.options.output_limit is None:
        limit = min(limit, max(model_info.max_input - demand.input.all_input * 102 // 100, _LEAST_ROOM))
    return limit


async def _exchange(
    passage: Passage, attempt: Attempt, hold: Buffering | None, *, usage_option: bool, other_name: bool
) -> set[str]:
    """Returns what the proxy added to the request that a provider might not know."""
    api, request, plan = passage.api, passage.request, attempt.plan
    fields, added = Fields(plan.fields), set()
    stream = request.stream and plan.purpose != "ask"
    if attempt.lowered_by or plan.limit_output:
        api.limit_output(fields, _output_limit(passage, attempt), modern=plan.model_info.modern != other_name)
        if fields.keys() - plan.fields.keys():
            added.add("limit_name")
    if stream and usage_option and api.ask_for_usage(fields):
        added.add("usage_option")
    body = request.body if fields == request.fields else join_members(fields)
    headers = _with(passage.client_request.forwarded, plan.headers)
    if plan.purpose:
        headers = [header for header in headers if header[0].lower() != "idempotency-key"]
    attempt.reception = None
    query = passage.client_request.query
    answer = await send(
        attempt,
        UpstreamRequest(api.name, api.path, body, plan.model, headers, "POST", query, plan.purpose, plan.counted),
    )
    attempt.reception = ResponseRelay(api, answer, stream=stream, hide_usage="usage_option" in added)
    await attempt.reception.take(passage.downstream if hold else None, hold or Buffering.ALL)
    return added
