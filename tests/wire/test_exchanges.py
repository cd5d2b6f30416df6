"""Recorded exchanges with real providers, through a real proxy with the default policies."""

import json

from aiohttp import web

from tests.support.data import records
from tests.wire.mutations import as_stream
from tests.wire.traffic import TRACE, Line, each_api, parsed, question, step, streamed_or_not, worded


def is_only_usage(event):
    return any(data.get("usage") and not data.get("choices") for data in parsed(event))


def differences(line, record):
    request, answer = record["request"], record["response"].encode()
    headers = {"Content-Type": record["content_type"]}
    line.model.script = lambda _: web.Response(status=record["status"], body=answer, headers=headers)
    sent = json.dumps(request, indent=1).encode()
    reply = line.post(record["api"], sent)
    (forwarded,) = line.model.calls
    options, expected = request.get("stream_options") or {}, answer
    if record["api"] == "chat" and request.get("stream") and not options.get("include_usage"):
        unchanged = json.dumps(forwarded.body) == json.dumps(
            {**request, "stream_options": {**options, "include_usage": True}}
        )
        expected = b"\n\n".join(event for event in answer.split(b"\n\n") if not is_only_usage(event))
    else:
        unchanged = forwarded.raw == sent
    if not unchanged:
        yield f"the request was changed by {reply.headers.get('x-checkrein-applied')}"
    if (reply.status_code, reply.headers["Content-Type"]) != (record["status"], record["content_type"]):
        yield f"the client got {reply.status_code} {reply.headers['Content-Type']}"
    if reply.content != expected:
        yield "the reply was changed"
    if billed := record.get("usage"):
        if line.charged() != (billed["input"], billed["output"]):
            yield f"charged {line.charged()}, billed {billed}"
    elif (total := line.proxy.session(line.session)["tokens"]["total"]) != 0:
        yield f"charged {total}, billed nothing"


def test_every_recorded_exchange_passes_unchanged_and_is_booked_as_billed(line):
    found = {record["id"]: list(differences(Line(line.proxy, line.model), record)) for record in records("exchanges")}
    assert {name: faults for name, faults in found.items() if faults} == {}


@each_api
@streamed_or_not
def test_unknown_fields_pass_in_both_directions_when_a_policy_edits_the_request(line, api, stream):
    unknown = {"x_vendor": {"b": [1, None], "a": "é"}}
    form = worded(api)
    listed = [event.data for event in form.events()] if stream else [form.whole()]
    listed = [data if data == "[DONE]" else {**data, **unknown} for data in listed]
    answer = b"".join(as_stream(listed)) if stream else json.dumps(listed[0]).encode()
    line.model.script = lambda _: web.Response(
        body=answer, content_type="text/event-stream" if stream else "application/json"
    )

    def body(result):
        part = {"type": "input_text" if api == "responses" else "text", "text": result, **unknown}
        history = [{**unknown, **item} for item in step(api, result if api == "gemini" else [part])]
        return question(api, history=history, stream=stream, stream_options={"include_usage": True}, **unknown)

    assert line.post(api, body(TRACE)).content == answer
    (forwarded,) = line.model.calls
    trimmed = forwarded.text.partition("\n")[2]
    assert len(trimmed) < len(TRACE)
    assert json.dumps(forwarded.body) == json.dumps(body(trimmed))


def test_a_background_response_stays_reserved_and_is_charged_when_first_fetched_finished(line):
    finished = worded("responses").whole()
    queued = {**finished, "status": "queued", "background": True, "output": [], "usage": None}
    line.model.script = lambda _: web.json_response(queued)
    assert line.post("responses", question("responses", background=True, max_output_tokens=500)).json() == queued

    line.model._responses[queued["id"]] = queued
    assert line.proxy.http.get(f"{line.url}/responses/{queued['id']}").json() == queued
    session = line.proxy.session(line.session)
    assert session["tokens"]["total"] == 0
    assert session["reserved"]["tokens"] > 500

    line.model._responses[queued["id"]] = finished
    for _ in range(2):
        assert line.proxy.http.get(f"{line.url}/responses/{queued['id']}").json() == finished
        assert line.charged() == (30, 12)
