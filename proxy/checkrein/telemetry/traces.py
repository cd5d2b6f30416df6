"""OpenTelemetry traces: a span for each request, and under it one for each call to a provider.

The standard `OTEL_*` variables set it up. Unless they ask for traces, nothing of OpenTelemetry is imported. A span
holds names, counts and codes, never a message's content or an error's text.
"""

import logging
import os
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING

from checkrein.errors import SetupError
from checkrein.store.money import PICOS
from checkrein.store.records import Charge
from checkrein.telemetry.logs import log

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter
    from opentelemetry.trace import Span

FLUSH_SECONDS = 2.0

_SWITCH_OFF = "or set OTEL_TRACES_EXPORTER=none"
# The GenAI conventions' names, where they differ from LiteLLM's. Any other provider keeps its name.
_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
_OPERATIONS = {"chat": "chat", "responses": "chat", "messages": "chat", "gemini": "generate_content"}
_LONGEST_TEXT = 256

Attributes = Mapping[str, str | int | float | bool | None]


def start_tracing() -> "Tracer | None":
    """None unless the environment asks for traces. Raises `SetupError` if it asks for what can't be done."""
    names = _exporter_names()
    if not names:
        return None
    try:
        return Tracer(names)
    except ImportError:
        raise SetupError(
            "The OTEL_* variables ask for traces, but OpenTelemetry is not installed."
            f" Install checkrein with its extra, `checkrein[otel]`, {_SWITCH_OFF}."
        ) from None
    except (ValueError, RuntimeError) as error:
        raise SetupError(f"The OTEL_* variables can't be used: {error}. Correct them, {_SWITCH_OFF}.") from None


def _variable(*names: str) -> str:
    """The first of these that is set and not empty, in lower case."""
    return next((value for name in names if (value := os.environ.get(name, "").strip().lower())), "")


def _exporter_names() -> list[str]:
    if _variable("OTEL_SDK_DISABLED") == "true":
        return []
    default = "otlp" if _variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT") else "none"
    names = [name.strip() for name in (_variable("OTEL_TRACES_EXPORTER") or default).split(",")]
    return [name for name in names if name not in ("", "none")]


def _exporter(name: str) -> "SpanExporter":
    """Finds an exporter by its entry point, as OpenTelemetry's own start-up does, so any installed one works."""
    from importlib.metadata import entry_points

    asked = f'OTEL_TRACES_EXPORTER asks for the exporter "{name}"'
    if name == "otlp":
        protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
        name = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}.get(protocol, f"otlp {protocol}")
        asked = f'The OTEL_* variables ask for traces over OTLP with the protocol "{protocol}"'
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry.load()()
        return exporter
    raise SetupError(
        f"{asked}, which is not installed. `checkrein[otel]` has OTLP over http/protobuf."
        f" Use that, install the exporter's package, {_SWITCH_OFF}."
    )


def _present(attributes: Attributes) -> dict[str, str | int | float | bool]:
    """Leaves out what is unknown. A lone surrogate in a client's text would fail the export of its whole batch."""
    return {
        name: value[:_LONGEST_TEXT].encode(errors="replace").decode() if isinstance(value, str) else value
        for name, value in attributes.items()
        if value is not None and value != ""
    }


def _end(span: "Span", attributes: Attributes, error: str | None) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attributes(_present({**attributes, "error.type": error}))
    if error:
        span.set_status(StatusCode.ERROR)
    span.end()


class Tracer:
    """Starts spans, and exports them in batches from a thread, so a receiver that is down delays no call."""

    def __init__(self, exporters: list[str]) -> None:
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        resource = Resource.create()
        if str(resource.attributes.get("service.name")).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "checkrein"}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for exporter in [_exporter(name) for name in exporters]:
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._propagator = TraceContextTextMapPropagator()
        self._tracer = self._provider.get_tracer("checkrein")

    def request(self, headers: Mapping[str, str]) -> "RequestSpan":
        """Starts a request's span, under the client's `traceparent` if `headers` has a valid one."""
        from opentelemetry.trace import SpanKind

        carrier = {name: headers[name] for name in ("traceparent", "tracestate") if name in headers}
        span = self._tracer.start_span("checkrein request", self._propagator.extract(carrier), SpanKind.SERVER)
        return RequestSpan(self, span)

    def start_call(self, parent: "Span", name: str, attributes: Attributes) -> "Span":
        from opentelemetry.trace import SpanKind, set_span_in_context

        return self._tracer.start_span(name, set_span_in_context(parent), SpanKind.CLIENT, _present(attributes))

    def close(self) -> None:
        """Exports the spans that are left. It blocks, for `FLUSH_SECONDS` at most."""
        # The SDK's own shutdown waits out the exporter's retries.
        flushing = threading.Thread(target=self._provider.shutdown, name="flush traces", daemon=True)
        flushing.start()
        flushing.join(FLUSH_SECONDS)
        if flushing.is_alive():
            log(logging.WARNING, "traces_not_flushed", cause="the receiver did not take the last spans in time")


class RequestSpan:
    """The span of one request from a client."""

    def __init__(self, tracer: Tracer, span: "Span") -> None:
        self._tracer = tracer
        self._span = span

    def call(
        self, api: str, provider: str | None, model: str, upstream: str, purpose: str, session: str | None = None
    ) -> "CallSpan":
        """Starts the span of a call to a provider. An `api` such as `embeddings` is itself the operation's name."""
        operation = _OPERATIONS.get(api, api)
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _PROVIDER_NAMES.get(provider or "", provider) or "unknown",
            "gen_ai.request.model": model,
            "gen_ai.conversation.id": session,
            "checkrein.api": api,
            "checkrein.upstream": upstream,
            "checkrein.purpose": purpose,
        }
        name = f"{operation} {_present(attributes).get('gen_ai.request.model', '')}".strip()
        return CallSpan(self._tracer.start_call(self._span, name, attributes))

    def end(
        self,
        session: str | None,
        model: str | None,
        result: str,
        stop_reason: str | None = None,
        stop_policy: str | None = None,
        error: str | None = None,
    ) -> None:
        """`error` is a code, such as `upstream_timeout`. A stop is no error."""
        attributes = {
            "gen_ai.conversation.id": session,
            "gen_ai.request.model": model,
            "checkrein.outcome": result,
            "checkrein.stop.reason": stop_reason,
            "checkrein.stop.policy": stop_policy,
        }
        _end(self._span, attributes, error)


class CallSpan:
    """The span of one call to a provider. Only these carry tokens and cost, so a sum over spans counts each once."""

    def __init__(self, span: "Span") -> None:
        self._span = span

    def end(
        self, charge: Charge | None, response_model: str | None, status: int | None, error: str | None = None
    ) -> None:
        """`status` is the provider's, if it answered. `error` is a code, and defaults to a status of 400 or more."""
        attributes: Attributes = {"gen_ai.response.model": response_model, "http.response.status_code": status or None}
        if charge is not None:
            attributes = {
                **attributes,
                "gen_ai.usage.input_tokens": charge.all_input,
                "gen_ai.usage.output_tokens": charge.output,
                "gen_ai.usage.cache_read.input_tokens": charge.cache_read,
                "gen_ai.usage.cache_write.input_tokens": charge.cache_write,
                "checkrein.cost.usd": None if charge.unpriced else charge.picos / PICOS,
                "checkrein.cost.estimated": bool(charge.estimated or charge.provisional),
            }
        _end(self._span, attributes, error or (str(status) if status and status >= 400 else None))
