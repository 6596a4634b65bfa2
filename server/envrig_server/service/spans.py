"""An OpenTelemetry span for each call, once ENVRIG_OTLP_ENDPOINT names a collector."""

import os
from collections.abc import Awaitable
from typing import Any

from envrig import Fault, SetupError
from envrig.errors import from_extra

tracer: Any = None


def configure(service: str) -> None:
    global tracer
    if not (endpoint := os.environ.get("ENVRIG_OTLP_ENDPOINT")):
        return
    if not endpoint.startswith(("http://", "https://")):
        raise SetupError("--otlp-endpoint takes a URL, such as http://127.0.0.1:4318")
    with from_extra("otel"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    provider = TracerProvider(resource=Resource.create({"service.name": service}))
    exporter = OTLPSpanExporter(f"{endpoint.rstrip('/').removesuffix('/v1/traces')}/v1/traces")
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("envrig")


async def traced(work: Awaitable[Any], request: Any, traceparent: str) -> Any:
    """Within the span, calls to a backend carry it on as their parent."""
    from opentelemetry.trace import SpanKind
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    parent = TraceContextTextMapPropagator().extract({"traceparent": traceparent})
    name = request.DESCRIPTOR.name.removesuffix("Request")
    with tracer.start_as_current_span(name, parent, SpanKind.SERVER) as span:
        try:
            return await work
        except Fault as fault:
            span.set_attribute("envrig.fault.kind", fault.kind)
            raise
        finally:
            if episode_id := getattr(request, "episode_id", ""):
                span.set_attribute("envrig.episode_id", episode_id)
