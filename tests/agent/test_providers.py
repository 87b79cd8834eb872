"""What a run makes of a provider's garbled, refused, broken and slow replies."""

import json
import threading
import time

import pexpect
import pytest

import handrail
from handrail.agent import launch
from handrail.config.settings import load_settings
from handrail.episode.listener import Listener
from handrail.messages import Usage
from tests.scripting import (
    FIX,
    HANDRAIL,
    bash,
    events_of,
    fix_with,
    model_flags,
    model_settings,
    sent,
)
from tests.servers import PROTOCOLS, Broken, Events, Raw, Say, ScriptedServer, Status

pytestmark = pytest.mark.slow

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
PRICES = {"input": 1000, "output": 1000}


def as_text(command):
    return (
        f"<tool_call>{json.dumps({'name': 'bash', 'arguments': {'command': command}})}</tool_call>"
    )


@each_protocol
def test_garbled_calls_run_and_a_quoted_one_does_not(project, protocol):
    script = [
        Say(f"I could send {as_text('touch quoted')} here."),
        Say(f"I will mend it.\n{as_text(FIX)}\n{as_text('echo se$((1))n')}", thinking="Hm."),
        Say(calls=[("functions.Bash", json.dumps(json.dumps({"command": "submit"})))]),
    ]
    result, server = fix_with(script, project, protocol)
    assert (result.stop_reason, result.steps, result.files) == ("submitted", 2, ["calc.py"])
    assert "called no tool" in sent(server, 1) and "se1n" in sent(server)


GROQ = {
    "message": "Failed to call a function.",
    "code": "tool_use_failed",
    "failed_generation": "<f",
}


@each_protocol
@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (Raw({"error": GROQ}, 400), "Failed to call a function"),
        (Events([{"type": "error", "error": GROQ}]), "Failed to call a function"),
        (Status(500, message="error parsing tool call: raw='{]', err=invalid"), "err=invalid"),
    ],
    ids=["groq", "groq streamed", "ollama"],
)
def test_a_call_that_the_server_cannot_read_is_a_bad_reply(project, protocol, fault, told):
    result, server = fix_with(lambda _: fault, project, protocol)
    assert (result.stop_reason, len(server.requests)) == ("bad_replies", 3)
    assert told in sent(server, 1) and result.usage.input > 0


@each_protocol
@pytest.mark.parametrize(
    ("words", "times", "reason", "cuts"),
    [
        ("Only 4096 tokens fit here", 1, "submitted", 1),
        ("n_ctx: the context is full", 2, "provider_error", 1),
        ("No such field", 1, "provider_error", 0),
    ],
)
def test_an_unfamiliar_overflow_is_shrunk_for_once(project, protocol, words, times, reason, cuts):
    script = [
        bash("seq 900"),
        bash("seq 901"),
        *[Status(400, message=words)] * times,
        bash("submit"),
    ]
    result, _ = fix_with(script, project, protocol)
    assert (result.stop_reason, len(events_of(result.run, "rewritten"))) == (reason, cuts)


REFUSAL = {"stop_reason": "refusal", "stop_details": {"category": "cyber", "explanation": "No."}}
USED = {"input_tokens": 700, "output_tokens": 1}


@pytest.mark.parametrize(
    ("protocol", "refusal", "detail"),
    [
        ("messages", Raw({"content": [], "usage": USED, **REFUSAL}), "cyber: No."),
        (
            "messages",
            Broken(bash("touch a"), {"type": "message_delta", "delta": REFUSAL, "usage": USED}),
            "cyber: No.",
        ),
        ("chat", Raw({"choices": [{"message": {}, "finish_reason": "content_filter"}]}), "no cat"),
    ],
)
def test_a_refusal_by_claude_stops_the_run_and_is_not_sent_back(project, protocol, refusal, detail):
    name = {"model": f"{'anthropic' if protocol == 'messages' else 'openai'}/claude-sonnet-5-5"}
    result, _ = fix_with([refusal], project, protocol, server=name)
    assert (result.stop_reason, result.patch, result.cost > 0) == ("refused", b"", True)
    assert result.detail.startswith(detail)
    with ScriptedServer(protocol, [bash("submit")], **name) as other:
        assert (
            handrail.resume(result.run, settings=model_settings(other)).stop_reason == "submitted"
        )
    assert "refused to go on" not in sent(other)


@each_protocol
@pytest.mark.parametrize(
    "turn",
    [Say("Late.", delay=300), Broken(bash("true"), "ping"), Status(429, {"Retry-After": "300"})],
    ids=["silent", "streaming", "waiting"],
)
def test_the_time_limit_stops_a_reply(project, protocol, turn, monkeypatch):
    """The clock jumps once the request has arrived, so a slow start cannot use up the limit."""
    clock = time.time

    def script(_):
        threading.Timer(0.2, monkeypatch.setattr, (time, "time", lambda: clock() + 200)).start()
        return turn

    result, server = fix_with(script, project, protocol, limits__seconds=200)
    assert (result.stop_reason, len(server.requests)) == ("time_limit", 1)
    assert (result.usage.input > 0) != isinstance(turn, Status)


@pytest.mark.parametrize(
    "check", ["sleep 300", "grep -q - calc.py || sleep 300"], ids=["before", "after"]
)
def test_the_time_limit_stops_a_check_and_does_not_call_it_failed(project, check):
    script = [bash("sed -i s/-/+/ calc.py && submit")]
    result, _ = fix_with(script, project, agent__verify=check, limits__seconds=4)
    assert (result.stop_reason, result.verified_after) == ("time_limit", None)


@each_protocol
def test_broken_streams_count_against_the_cost_limit(project, protocol, monkeypatch):
    monkeypatch.setattr("handrail.models.remote._backoff", lambda _: 0)
    limits = {"model.prices": {"input": 1000, "output": 0}, "limits.cost": 4}
    result, server = fix_with(lambda _: Broken(bash("true")), project, protocol, **limits)
    assert (result.stop_reason, result.estimated) == ("cost_limit", True)
    bills = [event.reply.cost for event in events_of(result.run, "charged")]
    assert len(bills) == len(server.requests)
    assert 2 < result.cost == pytest.approx(sum(bills)) and result.cost <= 4


def test_a_run_that_ends_in_broken_streams_reports_their_cost(project, monkeypatch):
    monkeypatch.setattr("handrail.models.remote._backoff", lambda _: 0)
    lost = Broken(bash("true", usage=Usage(input=100)))
    result, _ = fix_with(lambda _: lost, project, "messages", model__retries=2)
    assert (result.stop_reason, result.usage.input) == ("provider_error", 300)


@each_protocol
def test_a_listener_hears_the_text_and_can_stop_the_reply(project, protocol, tmp_path):
    class Impatient(Listener):
        def stream(self, delta):
            heard.append(delta.text)
            threading.Thread(target=self.wants_pause.set).start()

    heard = []
    with ScriptedServer(protocol, [Broken(Say("Only this."), "stall")]) as server:
        settings = load_settings("default", model_settings(server) | {"sandbox.kind": "host"})
        result = launch.start("the issue", project, settings, tmp_path / "run", Impatient())
    assert (result.stop_reason, heard, result.usage.output > 0) == ("interrupted", ["Only "], True)


def test_the_terminal_shows_a_reply_as_it_comes_and_ctrl_c_stops_it(project, tmp_path):
    first = Say("\x1b[2J[red]Early late.", thinking="Musing.")
    script = [Broken(first, "stall"), Say("Once\n\nonly.\n\n", [("bash", {"command": "submit"})])]
    with ScriptedServer("chat", script) as server:
        flags = [
            f"--repo={project}",
            f"--out={tmp_path}/run",
            "--sandbox=host",
            "--verbose",
            *model_flags(server),
        ]
        child = pexpect.spawn(
            HANDRAIL[0], [*HANDRAIL[1:], "fix", "x", *flags], encoding="utf-8", timeout=60
        )
        for expected in ("Step 1", "Musing.", "\\x1b[2J[red]Early"):
            child.expect_exact(expected)
        child.sendintr()
        child.expect_exact("Paused")
        child.sendline("")
        rest = child.read()
        child.close()
    assert server.requests[0].hung_up and server.requests[0].raw == server.requests[1].raw
    # The footer is drawn again between the lines, and may quote the one that is being written.
    assert rest.count("Once\r\n") == rest.count("only.\r\n") == 1
    assert "Submitted" in rest
