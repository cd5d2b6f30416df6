"""Spans, as a real OTLP receiver gets them."""

import os
import socket
import subprocess
import sys
import threading

import pytest

from checkrein.errors import SetupError
from checkrein.store.records import Charge
from checkrein.telemetry import traces
from checkrein.telemetry.traces import start_tracing
from tests.support.agent import Agent
from tests.support.model import Turn
from tests.support.otlp import Receiver

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
def receiver(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(traces, "FLUSH_SECONDS", 60)
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        yield receiver


def test_a_call_is_traced_under_its_request_and_the_clients_span(receiver):
    tracer = start_tracing()
    request = tracer.request({"traceparent": f"00-{TRACE}-{PARENT}-01", "authorization": "Bearer sk-secret"})
    charge = Charge(input=10, cache_read=200, cache_write=3_000, output=40, picos=25 * 10**10, calls=1)
    request.call("messages", "bedrock", "claude", "main", "", "night").end(charge, "claude-1", 200, None)
    request.end("night", "claude", "stopped", "token_budget", "budget", None)
    tracer.close()
    call, served = receiver.spans
    assert (served.kind, served.trace, served.parent, served.failed) == ("SERVER", TRACE, PARENT, False)
    assert (call.name, call.kind, call.trace, call.parent) == ("chat claude", "CLIENT", TRACE, served.id)
    assert served.resource["service.name"] == "checkrein"
    assert served.attributes == {
        "gen_ai.conversation.id": "night",
        "gen_ai.request.model": "claude",
        "checkrein.outcome": "stopped",
        "checkrein.stop.reason": "token_budget",
        "checkrein.stop.policy": "budget",
    }
    assert call.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "aws.bedrock",
        "gen_ai.request.model": "claude",
        "gen_ai.conversation.id": "night",
        "gen_ai.response.model": "claude-1",
        "gen_ai.usage.input_tokens": 3_210,
        "gen_ai.usage.output_tokens": 40,
        "gen_ai.usage.cache_read.input_tokens": 200,
        "gen_ai.usage.cache_write.input_tokens": 3_000,
        "http.response.status_code": 200,
        "checkrein.api": "messages",
        "checkrein.upstream": "main",
        "checkrein.cost.usd": 0.25,
        "checkrein.cost.estimated": False,
    }
    assert b"sk-secret" not in receiver.requests[0][2]


def test_failures_and_odd_input_are_exported_too(receiver):
    tracer = start_tracing()
    request = tracer.request({"traceparent": "nonsense"})
    request.call("gemini", None, "m\ud800" + "x" * 9_999, "main", "ask").end(None, None, 429, None)
    request.call("chat", "openai", "m", "spare", "").end(Charge(output=1, unpriced=1), None, 0, "upstream_timeout")
    request.end(None, None, "failed", None, None, "upstream_timeout")
    tracer.close()
    first, second, served = receiver.spans
    assert [(span.failed, span.attributes["error.type"]) for span in (first, second, served)] == [
        (True, "429"),
        (True, "upstream_timeout"),
        (True, "upstream_timeout"),
    ]
    assert (first.name, served.parent) == ("generate_content m?" + "x" * 254, "")
    assert "checkrein.cost.usd" not in second.attributes


def test_the_standard_variables_set_the_service_the_headers_and_the_sampling(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "gateway")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=ours")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_always_off")
    tracer = start_tracing()
    for headers in ({}, {"traceparent": f"00-{TRACE}-{PARENT}-01"}):
        tracer.request(headers).end("a", "m", "ok")
    tracer.close()
    ((path, headers, _),) = receiver.requests
    assert (path, headers["x-tenant"]) == ("/v1/traces", "ours")
    assert [(span.trace, span.resource["service.name"]) for span in receiver.spans] == [(TRACE, "gateway")]


@pytest.mark.parametrize(
    ("name", "value"),
    [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none"), ("OTEL_EXPORTER_OTLP_ENDPOINT", "")],
)
def test_tracing_can_be_switched_off(receiver, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert start_tracing() is None


def test_nothing_is_imported_when_it_is_off():
    script = (
        "import sys; from checkrein.telemetry.traces import start_tracing\n"
        "print(start_tracing(), [name for name in sys.modules if name.startswith('opentelemetry')])"
    )
    plain = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    assert subprocess.check_output([sys.executable, "-c", script], env=plain, text=True) == "None []\n"


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("OTEL_TRACES_EXPORTER", "pigeon", '"pigeon", which is not installed'),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", '"http/json", which is not installed'),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "-1", "can't be used"),
    ],
)
def test_what_cant_be_done_is_refused_at_the_start(receiver, monkeypatch, name, value, words):
    monkeypatch.setenv(name, value)
    with pytest.raises(SetupError, match=words):
        start_tracing()


def test_the_missing_extra_is_named(receiver, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.resources", None)
    with pytest.raises(SetupError, match=r"checkrein\[otel\]"):
        start_tracing()


def test_a_receiver_that_hangs_holds_up_neither_spans_nor_the_shutdown(receiver, monkeypatch, caplog):
    monkeypatch.setattr(traces, "FLUSH_SECONDS", 0.05)
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        tracer = start_tracing()
        tracer.request({}).end("a", "m", "ok")
        with silent.accept()[0] as export:
            tracer.request({}).end("b", "m", "ok")
            tracer.close()
            assert "traces_not_flushed" in caplog.messages
            # Lets both exports end, so that no thread outlives the test.
            done = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
            export.sendall(done)
            with silent.accept()[0] as second:
                second.sendall(done)
                for thread in threading.enumerate():
                    if thread.name == "flush traces":
                        thread.join()


def test_the_spans_of_real_calls_have_the_journals_tokens_and_no_content(receiver, host, model, way):
    model.script = [Turn("Private reply.", [("search", {"q": "private"})], cached=40, input=100), Turn("Private end.")]
    proxy = host(policies=[{"use": "budget", "calls": 2}])
    agent = Agent(proxy.base_url("s"), *way, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"}).hear("Private task.")
    agent.run()
    assert "Stopped" in agent.hear("Private more.").call().text
    charges = [event["tokens"] for event in proxy.events("s", "usage")]
    proxy.restart()  # A proxy sends its last spans when it ends.
    calls, requests = ([span for span in receiver.spans if span.kind == kind] for kind in ("CLIENT", "SERVER"))
    counts = [tuple(span.attributes[f"gen_ai.usage.{kind}_tokens"] for kind in ("input", "output")) for span in calls]
    assert counts == model.billed and counts == [(each["total"] - each["output"], each["output"]) for each in charges]
    assert [span.parent for span in calls] == [span.id for span in requests[:2]]
    assert {(span.trace, span.parent) for span in requests} == {(TRACE, PARENT)}
    assert requests[2].attributes["checkrein.stop.policy"] == "budget"
    assert not any(b"rivate" in body for _, _, body in receiver.requests)


def test_calls_are_answered_while_the_receiver_hangs(receiver, host, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "1")
        monkeypatch.setattr(traces, "FLUSH_SECONDS", 0.1)
        agent = Agent(host().base_url("s"))
        agent.hear("First.").call()
        silent.settimeout(20)
        with silent.accept()[0]:  # The export has begun, and is never answered.
            assert [agent.hear(f"Call {number}.").call().text for number in range(3)] == ["Hello."] * 3
