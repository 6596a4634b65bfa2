"""Metrics, logs and traces."""

import http.server
import json
import threading

import httpx2
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client.parser import text_string_to_metric_families

import envrig
from envrig.transport.addresses import ANY_PORT
from envrig.transport.credentials import Credentials
from support import FREE_PORTS, contract, fake, proxy, server, serving


async def scrape(front, **request):
    async with httpx2.AsyncClient(trust_env=False) as http:
        response = (await http.get(f"{front.http}/metrics", **request)).raise_for_status()
    samples = (s for f in text_string_to_metric_families(response.text) for s in f.samples)
    return {
        " ".join(
            [s.name.removeprefix("envrig_"), *(v for k, v in s.labels.items() if k != "env")]
        ): s.value
        for s in samples
    }


@pytest.mark.integration
async def test_the_metrics_count_what_happened_under_bounded_labels():
    async with (
        server("Unruly", isolation="thread") as unruly,
        proxy(unruly, http=ANY_PORT) as front,
    ):
        for group, totals in {"mixed": [3, 1, 1], "alike": [3, 3], "lone": [1]}.items():
            for total in totals:
                async with await front.client.reset(task="3", group=group) as episode:
                    await episode.step("add", {"n": total})
                    await episode.verify()
        held = await front.under(contract({"times": 1, "block": "No."}), env="unruly")
        await held.step("add", {"n": 1})
        await held.step("block", {"seconds": 0.3})
        await (await held.fork()).close()
        with pytest.raises(envrig.Fault):
            await (await front.client.reset(task="3")).step("crash")
        metrics = await scrape(front)
    expected = {
        "open_episodes": 1,
        "episodes_total bare success": 3,
        "episodes_total bare failure": 3,
        "episodes_total bare faulted": 1,
        "episodes_total harnessed closed": 1,
        "steps_total": 8,
        "step_proxy_seconds_count": 8,
        "faults_total environment": 1,
        "rules_fired_total rule": 1,
        "groups_total": 2,
        "mixed_groups_total": 1,
        "replicas up": 1,
    }
    assert {name: metrics[name] for name in expected} == expected
    assert metrics["step_backend_seconds_sum"] >= 0.3
    assert metrics["store_backlog_records"] >= 1
    assert not any(label in name for name in metrics for label in (" mixed", " test", " 3"))


async def test_the_metrics_take_either_token(tally):
    async with proxy(tally, http=ANY_PORT, credentials=Credentials("a"), admin_token="b") as front:
        for token in "ab":
            assert await scrape(front, headers={"Authorization": f"Bearer {token}"})
        with pytest.raises(httpx2.HTTPStatusError, match="401"):
            await scrape(front)


class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            attributes = {a.key: a.value.string_value for a in batch.resource.attributes}
            spans = (span for scope in batch.scope_spans for span in scope.spans)
            self.server.spans += [(attributes["service.name"], span) for span in spans]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.mark.integration
def test_a_fault_can_be_followed_across_both_hops_in_traces_and_logs(tmp_path):
    tracer = TracerProvider().get_tracer("trainer")
    with (
        http.server.HTTPServer(("127.0.0.1", 0), Collector) as collector,
        (tmp_path / "log").open("w") as log,
    ):
        collector.spans = []
        threading.Thread(target=collector.serve_forever, args=(0.01,), daemon=True).start()
        flags = ["--log-format=json", "--log-level=info", "--store", tmp_path / "db", *FREE_PORTS]
        flags += ["--otlp-endpoint", f"http://127.0.0.1:{collector.server_port}"]
        with (
            serving("up", fake("Unruly"), *flags, stderr=log, forked=True) as up,
            envrig.connect(up.listen) as client,
        ):
            episode = client.reset(task="3")
            with tracer.start_as_current_span("rollout") as rollout, pytest.raises(envrig.Fault):
                episode.step("crash")
        collector.shutdown()
    steps = {service: span for service, span in collector.spans if span.name == "Step"}
    ours = rollout.get_span_context()
    assert int.from_bytes(steps["envrig-proxy"].parent_span_id) == ours.span_id
    assert steps["envrig-server"].parent_span_id == steps["envrig-proxy"].span_id
    assert int.from_bytes(steps["envrig-server"].trace_id) == ours.trace_id
    # The server's lines are relayed, and so may come before or after the proxy's.
    lines = map(json.loads, (tmp_path / "log").read_text().splitlines())
    opening, ending, crash = sorted(lines, key=lambda line: "traceback" in line)
    assert opening["episode_id"] == ending["episode_id"] == episode.id
    assert crash["episode_id"] == opening["backend_episode_id"]
    assert (crash["level"], ending["outcome"]) == ("error", "faulted")
    assert "broken on purpose" in crash["traceback"]
