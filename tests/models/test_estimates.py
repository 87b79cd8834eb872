"""The limits hold where a price or a token count is missing."""

import json
import socket

import pytest

from handrail.cli import main
from handrail.config.model import ModelSettings, Prices
from handrail.messages import Image, Message, Usage
from tests.models.conversation import START, connect, metered
from tests.scripting import bash, fix_with
from tests.servers import Raw, Say, ScriptedServer

TENTH = Usage(input=100_000, output=1)  # of a million tokens


def silent(**usage):
    call = {"id": "a", "function": {"name": "bash", "arguments": '{"command": "echo $RANDOM"}'}}
    return Raw({"choices": [{"message": {"content": "Next.", "tool_calls": [call]}}], **usage})


@pytest.mark.parametrize(
    ("url", "is_free"),
    [
        *((f"http://{host}:8000/v1", True) for host in ["localhost", "127.0.0.1", "[::1]", "gpu1"]),
        *((f"https://{host}/v1", True) for host in ["10.1.2.3", "100.64.0.9", "LLM.corp.internal"]),
        *((f"http://{host}/v1", False) for host in ["8.8.8.8", "llm.example", "localhost.example"]),
    ],
)
def test_only_a_private_server_is_taken_to_be_free(url, is_free, monkeypatch):
    """No request is sent."""
    assert connect(ModelSettings(name="openai/new", base_url=url)).assumes_prices != is_free
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    assert connect(ModelSettings(name="openai/new")).assumes_prices
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert connect(ModelSettings(name="openai/new")).assumes_prices != is_free


def test_a_hosted_model_with_no_listed_price_stops_at_the_cost_limit(
    project, tmp_path, monkeypatch, capsys
):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *more: resolve("127.0.0.1", *more))
    monkeypatch.setenv("no_proxy", "*")
    with ScriptedServer("chat", lambda body: bash("echo $RANDOM", usage=TENTH)) as server:
        flags = ["--model=openai/new", "--base-url", server.url.replace("127.0.0.1", "llm.example")]
        flags += [f"--repo={project}", "--sandbox=host", f"--out={tmp_path}/run"]
        assert main(["fix", "the issue", *flags]) == 1
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert (result["stop_reason"], result["steps"], result["estimated"]) == ("cost_limit", 1, True)
    shown = " ".join(capsys.readouterr().out.split())
    assert "an estimated $1.50" in shown
    assert "$15 for a million input tokens" in shown


@pytest.mark.parametrize(
    ("name", "cost"), [("openai/deepseek-chat", None), ("openai/gpt-9-unreleased", 1.500075)]
)
def test_behind_a_local_server_only_a_closed_model_has_a_cost(serve, name, cost):
    _, model = serve("chat", [Say("Done.", usage=TENTH)], name=name)
    reply = model.complete(START, [])
    assert (reply.cost, reply.estimated, reply.usage) == (cost, bool(cost), TENTH)


@pytest.mark.parametrize(
    "usage",
    [{}, {"usage": None}, {"usage": {"prompt_tokens": 0}}, {"usage": {"prompt_tokens": -1}}],
)
def test_missing_token_counts_are_estimated(serve, usage):
    server, model = serve("chat", [silent(**usage)], prices=Prices(input=1e6, output=1e6))
    reply = model.complete(START, [])
    assert reply.usage.input >= len(server.requests[0].raw) / 3
    assert reply.usage.output >= 10
    assert (reply.cost, reply.estimated) == (reply.usage.input + reply.usage.output, True)


def test_a_missing_count_of_output_is_estimated(serve):
    _, model = serve("chat", [silent(usage={"prompt_tokens": 7})])
    reply = model.complete(START, [])
    assert (reply.usage.input, reply.usage.output >= 10, reply.estimated) == (7, True, True)


def test_an_image_is_not_estimated_by_its_bytes(serve):
    _, model = serve("chat", [silent()])
    image = Image("image/png", "AAAA" * 250_000)
    assert 5000 < model.complete([Message("user", "See.", images=(image,))], []).usage.input < 6000


@pytest.mark.parametrize(("limit", "amount"), [("cost", 3), ("tokens", 3000)])
def test_a_server_that_omits_usage_stops_at_the_limits(project, limit, amount):
    settings = {f"limits.{limit}": amount, "limits.steps": 20}
    if limit == "cost":
        settings["model.prices"] = {"input": 1000, "output": 1000}
    result, _ = fix_with(lambda body: silent(), project, **settings)
    assert (result.stop_reason, result.estimated) == (f"{limit.rstrip('s')}_limit", True)


def test_a_request_that_timed_out_is_counted(serve):
    script = [Say("Late.", delay=3), Say("Done.", usage=TENTH)]
    server, model = serve("chat", script, timeout=1)
    lost = metered(model)
    assert model.complete(START, []).usage == TENTH
    [bill] = lost
    assert bill.estimated and bill.usage.input >= len(server.requests[0].raw) // 4
    assert bill.usage.output >= 50  # for the second of silence
