"""The examples for rLLM and the OpenAI Agents SDK, against their real packages."""

import asyncio
import socket
import subprocess

import httpx2
import pytest

from envrig.transport.addresses import ANY_PORT
from scripted_model import calling
from support import ROOT, output_of, proxy, python_of

pytestmark = pytest.mark.outside


@pytest.fixture(scope="module")
async def front(tally):
    async with proxy(tally, http=ANY_PORT) as running:
        yield running


@pytest.fixture
async def gateway(model):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--host=127.0.0.1", f"--port={port}", "--store=memory", f"--worker={model.url}"]
    program = python_of("agents").with_name("rllm-model-gateway")
    process = await asyncio.create_subprocess_exec(program, *flags, stdout=subprocess.DEVNULL)
    try:
        async with httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport(retries=8)) as http:
            await http.get(f"http://127.0.0.1:{port}/health")
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        await process.wait()


async def test_rllms_gateway_records_each_answer_of_a_rollout(front, model, gateway):
    def adding(request):
        choice = {"message": calling("add", '{"n": 1}'), "token_ids": [len(request["messages"])]}
        return 200, {"choices": [choice]}

    model.script = [adding]
    example = ROOT / "examples" / "trainers" / "rllm_rollout.py"
    said = await output_of(python_of("agents"), example, front.listen, gateway, "m")
    assert said.strip() == f"reward 1.0 for {[[len(r['messages'])] for r in model.requests]}"


async def test_an_agent_of_the_openai_agents_sdk_is_judged(front, model):
    model.script = [calling("add", '{"n": 3}'), "Done."]
    variables = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "unused"}
    variables |= {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    example = ROOT / "examples" / "doors" / "openai_agents.py"
    said = await output_of(python_of("agents"), example, front.listen, "3", "m", env=variables)
    assert "success=True" in said
    assert "Total: 3." in str(model.requests[-1]["messages"][-1])
