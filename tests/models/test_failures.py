import json
import socket
import time
from contextlib import closing
from email.utils import formatdate

import pytest

from handrail.config.model import ModelSettings, Prices
from handrail.errors import ContextOverflow, ProviderError
from handrail.messages import Message, Usage
from tests.models.conversation import BASH, START, connect, metered
from tests.servers import Drop, Empty, Events, Overflow, Raw, Say, ScriptedServer, Status

KEY = "sk-test-0123456789abcdef"
SPEND_LIMIT = "enforced_spend_limit_reached"
PAGE = "<!DOCTYPE html>\n<html><body>Welcome</body></html>"


def failure(model):
    with pytest.raises(ProviderError) as raised:
        model.complete(START, [BASH])
    assert str(raised.value).isprintable()
    return raised.value


@pytest.mark.parametrize(
    "fault",
    [Status(429), Status(500), Status(529), Drop(), Empty(), Raw(""), Raw(PAGE, 502, "text/html")],
    ids=["429", "500", "529", "dropped", "empty", "no body", "gateway page"],
)
def test_a_passing_fault_is_retried_with_the_same_request(serve, protocol, fault):
    server, model = serve(protocol, [fault, Say("Done.")])
    told = []
    model.on_retry = told.append
    assert model.complete(START, [BASH]).text == "Done."
    assert server.requests[0].raw == server.requests[1].raw
    assert len(told) == 1 and told[0].isprintable()


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        ({"Retry-After": "7"}, 7, 7),
        ({"Retry-After": "9", "Retry-After-Ms": "250"}, 0.25, 0.25),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0, 0),
        ({"Retry-After": "soon"}, 0.75, 1),
        ({"Retry-After": "nan"}, 0.75, 1),
    ],
)
def test_retry_after_sets_the_wait(serve, protocol, waits, headers, least, most):
    _, model = serve(protocol, [Status(429, headers), Say("Done.")])
    model.complete(START, [])
    assert len(waits) == 1 and least <= waits[0] <= most


def test_a_wait_of_hours_is_reported_and_not_sat_out(serve, waits):
    tomorrow = formatdate(time.time() + 86_400, usegmt=True)
    _, model = serve("chat", [Status(429, {"Retry-After": tomorrow})])
    assert "asks to wait" in str(failure(model))
    assert waits == []


def test_waits_grow_and_retries_end(serve, protocol, waits):
    server, model = serve(protocol, lambda _: Status(503, message="Overloaded"), retries=3)
    error = failure(model)
    assert type(error) is ProviderError and "503: Overloaded" in str(error)
    assert len(server.requests) == 4
    assert waits[0] <= 1 < waits[1] <= 2 < waits[2] <= 4


def test_a_slow_reply_times_out(serve, protocol):
    _, model = serve(protocol, [Say("Late.", delay=2)], timeout=0.05, retries=0)
    assert "no reply in 0.05 s" in str(failure(model))


def test_empty_replies_are_billed_even_across_an_error(serve, protocol):
    usage = Usage(input=1000, output=10)
    script = [Empty(usage=usage, thinking="Hm."), Overflow(), Say("Done.", usage=usage)]
    _, model = serve(protocol, script, prices=Prices(input=1000, output=0))
    assert isinstance(failure(model), ContextOverflow)
    reply = model.complete(START, [])
    assert (reply.usage, reply.cost, model.meter.cost) == (usage, 1, 2)


def test_a_model_that_stays_silent_yields_an_empty_billed_reply(serve, protocol):
    _, model = serve(protocol, lambda _: Empty(usage=Usage(input=5)))
    reply = model.complete(START, [])
    assert (reply.text, reply.native, model.meter.tokens) == ("", None, 15)


def test_a_refused_key_stops_at_once_and_is_named_but_not_shown(serve, protocol, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    script = [Status(401, message=f"Incorrect API key provided: {KEY}")] * 2
    server, model = serve(protocol, script, api_key_env="MY_KEY")
    error = failure(model)
    assert "MY_KEY" in str(error) and KEY not in str(error)
    assert len(server.requests) == (2 if protocol == "messages" else 1)  # it has two key headers


def test_a_server_that_wants_a_key_says_how_to_give_one(serve, protocol):
    _, model = serve(protocol, [Status(401)])
    assert "--api-key-env" in str(failure(model))


def test_the_context_limit_gives_an_overflow(serve, protocol):
    _, model = serve(protocol, [Say("Fits.")], context_limit=2000)
    with pytest.raises(ContextOverflow):
        model.complete([Message("user", "x" * 2000)], [])
    assert model.complete(START, []).text == "Fits."


def error(message, **more):
    return {"error": {"message": message, **more}}


UPSTREAM = json.dumps(error("prompt is too long: 210000 tokens > 200000 maximum"))
OVERFLOWS = {
    "anthropic": Status(400, message="input length and `max_tokens` exceed context limit: 9 + 2"),
    "anthropic-bytes": Status(413, message="Request exceeds the maximum size"),
    "openai-code": Raw(error("Please reduce the length.", code="context_length_exceeded"), 400),
    "vllm": Raw({"message": "The prompt (9) is longer than the maximum model length of 8."}, 400),
    "llama.cpp": Status(400, message="request (9 tokens) exceeds the available context size (8)"),
    "llama.cpp-500": Status(500, message="Context size has been exceeded."),
    "ollama": Raw({"error": "prompt too long; exceeded max context length by 9 tokens"}, 400),
    "ollama-input": Status(400, message="the input length exceeds the context length"),
    "openrouter": Raw(error("This endpoint's maximum context length is 8 tokens.", code=400)),
    "openrouter-upstream": Raw(error("Provider returned error", metadata={"raw": UPSTREAM}), 400),
    "gemini": Raw([error("The input token count (9) exceeds the maximum number allowed")], 400),
}


@pytest.mark.parametrize("source", OVERFLOWS)
def test_each_wording_of_too_long_is_an_overflow(serve, source):
    _, model = serve("chat", [OVERFLOWS[source]])
    assert isinstance(failure(model), ContextOverflow)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (Status(500, {"x-should-retry": "false"}, "Not again"), "Not again"),
        (Raw(error("At the cap", details={"error_code": SPEND_LIMIT}), 429), "At the cap"),
        (Raw(error("At the cap", code="project_spend_limit_exceeded"), 429), "At the cap"),
        (Status(400, message="Invalid 'tools[0].name': string too long."), "string too long"),
        (Status(400, message="temperature: range: 0..1"), "range"),  # none was sent
        (Raw(error("Bad field", input="my prompt is too long"), 400), "Bad field"),
        (Raw([error("Please pass a valid API key")], 400), "--api-key-env"),
        (Raw(error("Out of quota", code="insufficient_quota"), 429), "Out of quota"),
        (Status(400, message="gemma does not support tools"), "paper preset"),
        (Status(500, message="tools param requires --jinja flag"), "--jinja"),
        (Status(403, message="No\x1b[2J\nentry" + "!" * 9000), "entry"),
        (Status(404, message="no such model"), "model's name and the base URL"),
        (Raw(PAGE, 200, "text/html"), "an HTML page"),
        (Raw(PAGE, 501, "text/html"), "base URL"),
        (Raw("Ollama is running", 200, "text/plain"), "Ollama is running"),
        (Raw({"status": "ok"}), "base URL"),
        (Raw({"content": 1, "output": 1, "choices": 1}), "base URL"),
        (Raw([1]), "base URL"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_lasting_fault_is_one_short_line_at_once(serve, protocol, fault, said):
    server, model = serve(protocol, [fault])
    error = failure(model)
    assert type(error) is ProviderError
    assert said in str(error) and server.url in str(error) and len(str(error)) < 600
    assert len(server.requests) == 1


@pytest.mark.parametrize("code", [502, "server_error", "rate_limit_exceeded"])
def test_a_failure_sent_with_200_is_retried(serve, code):
    _, model = serve("responses", [Raw(error("Try later", code=code)), Say("Done.")])
    assert model.complete(START, []).text == "Done."


@pytest.mark.parametrize("name", ["anthropic/x", "openai/x"])
def test_a_refused_connection_is_not_retried(name, waits):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with closing(connect(ModelSettings(name=name, base_url=url))) as model:
            assert f"Cannot connect to {url}" in str(failure(model))
    assert waits == []


def test_a_server_that_goes_away_is_waited_for(waits):
    with ScriptedServer("chat", [Say("Hello.")]) as server:
        model = connect(server.settings(retries=2))
        model.complete(START, [])
    with closing(model):
        assert "Cannot connect" in str(failure(model))
    assert len(waits) == 2


def test_a_broken_proxy_setting_is_reported_by_the_request(serve, monkeypatch):
    monkeypatch.setenv("all_proxy", "gopher://127.0.0.1")
    monkeypatch.setenv("no_proxy", "")
    _, model = serve("chat", [])
    assert "Cannot set up the connection" in str(failure(model))


CALL = {"type": "function_call", "call_id": "c", "name": "bash", "arguments": "{}"}
UNFINISHED = {
    "messages": {
        "content": [{"type": "tool_use", "id": "c", "name": "bash", "input": {}}],
        "stop_reason": "refusal",
        "stop_details": {"explanation": "Not this."},
    },
    "responses": {
        "output": [CALL],
        "status": "incomplete",
        "incomplete_details": {"reason": "content_filter"},
    },
    "chat": {
        "choices": [
            {
                "message": {"tool_calls": [{"id": "c", "function": CALL}]},
                "finish_reason": "content_filter",
            }
        ]
    },
}


def test_no_call_of_a_refused_reply_runs(serve, protocol):
    server, model = serve(protocol, [Raw(UNFINISHED[protocol])])
    reply = model.complete(START, [BASH])
    assert (reply.calls, len(server.requests)) == ((), 1)
    assert reply.cut_off or "Not this." in reply.text


def test_a_built_in_patch_keeps_its_rename_and_loses_what_cannot_be_sent_back(serve):
    diff = "@@\n-a\n+b\n*** End Patch\n"
    operation = {"type": "update_file", "path": "a", "move_to": "b", "diff": diff}
    item = {"type": "apply_patch_call", "call_id": "c", "operation": operation}
    _, model = serve("responses", [Raw({"output": [item | {"created_by": "x"}]})])
    reply = model.complete(START, [BASH])
    patch = f"*** Begin Patch\n*** Update File: a\n*** Move to: b\n{diff}".rstrip()
    assert json.loads(reply.calls[0].arguments) == {"patch": patch}
    assert list(reply.native.items) == [item]


def test_a_gateway_that_needs_the_responses_protocol_says_so(serve):
    message = "Function tools with reasoning_effort are not supported. Please use /v1/responses"
    _, model = serve("chat", [Status(400, message=message)])
    assert "model.api=responses" in str(failure(model))


def test_a_server_can_ask_for_a_retry_of_any_status(serve, protocol):
    _, model = serve(protocol, [Status(400, {"x-should-retry": "true"}), Say("Done.")])
    assert model.complete(START, []).text == "Done."


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        ([error("Quota", details=[{"@type": "google.rpc.RetryInfo", "retryDelay": "34s"}])], 34),
        (error("Slow down", metadata={"retry_after_seconds": 12}), 12),
        (error("Rate limit reached. Please try again in 1m2.5s."), 62.5),
        (error("Rate limit reached. Please try again in 250ms."), 0.25),
        (error("Please retry after 6 seconds."), 6),
    ],
)
def test_a_delay_in_the_body_sets_the_wait(serve, protocol, waits, body, seconds):
    _, model = serve(protocol, [Raw(body, 429), Say("Done.")])
    model.complete(START, [])
    assert waits == [seconds]


@pytest.mark.parametrize("more", [{}, error("Upstream left", code=502)])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_reply_that_finishes_in_an_error_is_billed_and_retried(serve, more, is_streamed):
    choice = {"delta" if is_streamed else "message": {"content": "Ha"}, "finish_reason": "error"}
    answer = {"choices": [choice | more], "usage": {"prompt_tokens": 70, "completion_tokens": 9}}
    script = [
        Events([answer]) if is_streamed else Raw(answer),
        Say("Done.", usage=Usage(5, output=1)),
    ]
    _, model = serve("chat", script)
    lost = metered(model)
    assert model.complete(START, []).text == "Done."
    assert [bill.usage for bill in lost] == [Usage(70, output=9)]
