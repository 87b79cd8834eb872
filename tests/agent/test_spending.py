"""A run never costs more than it announced, and reports what it cost."""

import itertools
import json
import os
import random
import re
import signal
import threading

import pytest

import handrail
from handrail.agent import launch
from handrail.config.settings import load_settings
from handrail.episode.listener import Listener
from handrail.runs.log import read_events
from handrail.runs.state import RunState
from tests import scripting
from tests.evaluation.support import own_tasks, read_report, run_eval
from tests.scripting import bash, events_of, fix_with, model_settings
from tests.servers import PROTOCOLS, Broken, Drop, Events, Say, ScriptedServer, Status
from tests.servers.billing import Billing, cap_of
from tests.support import eventually

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("HANDRAIL_TEST_BILLS", "16")))


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr("handrail.models.remote._backoff", lambda _: 0)


class Notes(Listener):
    def __init__(self):
        super().__init__()
        self.lines = []

    def note(self, line):
        self.lines.append(line)


def a_patch():
    return bash(f"echo '# {os.urandom(4).hex()}' >> calc.py; submit")


def unreliable(rng, protocol, billing, is_exact):
    """A script of dear replies and failures. If `is_exact`, the server counts all that it bills."""
    lock = threading.Lock()
    longest = rng.choice([300, 3000, 30_000])
    failures = ["status", "empty", "error"] + ([] if is_exact else ["drop", "end", "unanswered"])

    def script(body):
        with lock:
            say = Say("Better: 2")
            if body.get("tools"):
                say = rng.choice([a_patch(), a_patch(), bash(f"echo {rng.random()}")])
            output = rng.randint(10, longest)
            kind = rng.choice(failures) if rng.random() < 0.35 else "reply"
            if kind == "status":
                return Status(rng.choice([429, 500]))
            if kind == "error" and protocol == "chat":
                return billing.error(body, output)
            if kind in ("drop", "end"):
                return billing.broken(body, say, kind)
            if kind == "unanswered":
                billing.reply(body, say, 0)
                return Drop()
            return billing.reply(body, Say() if kind == "empty" else say, output)

    return script


def draw(seed):
    rng = random.Random(seed)
    protocol = rng.choice(PROTOCOLS)
    billing = Billing(input=rng.choice([0.5, 3, 15]), output=rng.choice([2, 15, 75]))
    is_exact = rng.random() < 0.5
    return rng, protocol, billing, is_exact, unreliable(rng, protocol, billing, is_exact)


def assert_is_the_bill(reported, is_estimated, billing, is_exact):
    assert not (is_exact and is_estimated)
    if is_estimated:
        assert reported >= billing.total - 1e-6
    else:
        assert reported == pytest.approx(billing.total, abs=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_bill_is_within_the_announced_limit_and_is_reported(project, bwrap, seed):
    rng, protocol, billing, is_exact, script = draw(seed)
    limit = round(10 ** rng.uniform(-1.3, 0.3), 2)
    settings = {"model.prices": billing.prices, "limits.cost": limit, "limits.steps": 5}
    settings |= {"sandbox.kind": bwrap, "agent.evidence": False}
    settings |= [
        {},
        {"agent.attempts": 3, "agent.verify": "false", "agent.verify_retries": 0},
        {"agent.best_of": 2},
        {"agent.best_of": 3},
    ][seed % 4]
    settings |= rng.choice([{}, {"model.max_output_tokens": 5000}])
    with ScriptedServer(protocol, script) as server:
        chosen = load_settings("default", settings | model_settings(server))
        result = launch.start("add is wrong", project, chosen, None, notes := Notes())
    assert not server.violations
    announced = re.search(r"At most \$([\d.]+)", "".join(notes.lines))
    # This server counts a prompt as smaller than Handrail does, so no error is allowed for.
    assert billing.total <= (float(announced[1]) if announced else limit)
    assert_is_the_bill(result.cost, result.estimated, billing, is_exact)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_a_batchs_bill_is_within_its_budget_and_is_reported(tmp_path, bwrap, seed):
    rng, protocol, billing, is_exact, script = draw(f"batch {seed}")
    budget = round(10 ** rng.uniform(-1, 0.5), 2)
    flags = [f"--set=model.prices.{key}={price}" for key, price in billing.prices.items()]
    flags += [f"--budget={budget}", "--max-steps=4", f"--best-of={1 + seed % 2}"]
    flags += ["--set=model.retries=6", "--set=model.max_output_tokens=5000"]
    with ScriptedServer(protocol, script) as server:
        run_eval(own_tasks(tmp_path, *"abc"), server, tmp_path / "out", *flags)
    report = read_report(tmp_path / "out")
    assert billing.total <= budget
    assert_is_the_bill(report["spent"], report["estimated"], billing, is_exact)


@pytest.mark.parametrize(
    ("prices", "tokens", "cost"),
    [
        ({"output": 100}, {"output": 4000}, 0.5),
        ({"input": 1}, {"output": 1, "input": 400_000}, 0.4),
    ],
)
def test_a_review_that_keeps_failing_is_counted_and_limited(project, bwrap, prices, tokens, cost):
    billing = Billing(**prices)

    def script(body):
        if body.get("tools"):
            return billing.reply(body, a_patch(), **tokens)
        return billing.error(body, **tokens)

    settings = {"agent.best_of": 2, "limits.cost": 0.5, "model.prices": billing.prices}
    result, _ = fix_with(script, project, sandbox=bwrap, **settings)
    assert result.stop_reason == "submitted"
    assert result.cost == pytest.approx(billing.total) == 0.8 + cost


@pytest.mark.parametrize(
    ("prices", "tokens", "cost"),
    [({"output": 100}, {"output": 9000}, 3), ({"input": 1}, {"output": 1, "input": 900_000}, 2.7)],
)
def test_no_attempt_overshoots_by_a_reply(project, bwrap, prices, tokens, cost):
    billing = Billing(**prices)

    def script(body):
        return billing.reply(body, bash("echo more >> calc.py"), **tokens)

    settings = {"agent.best_of": 3, "limits.cost": 1, "model.prices": billing.prices}
    result, _ = fix_with(script, project, sandbox=bwrap, **settings)
    assert result.cost == pytest.approx(billing.total) == cost
    assert (result.stop_reason, result.patch.count(b"+more")) == ("cost_limit", 1)


def test_a_run_that_the_meter_stopped_goes_on_only_with_a_higher_limit(project):
    billing = Billing(input=1)

    def script(body):
        return billing.reply(body, bash(f"echo {len(billing.bills)}"), 1, input=900_000)

    with ScriptedServer("chat", script) as server:
        settings = model_settings(server) | {"model.prices": billing.prices, "limits.cost": 1}
        run = handrail.fix("the issue", project, sandbox="host", settings=settings).run
        with pytest.raises(handrail.InputError, match="raise it with --max-cost"):
            handrail.resume(run)
        assert handrail.resume(run, settings={"limits.cost": 1.5}).steps == 1
        result = handrail.resume(run, settings={"limits.cost": 2})
    assert (result.stop_reason, result.steps, result.cost) == ("cost_limit", 2, 1.8)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_best_of_run_that_is_ended_in_mid_request_keeps_all_its_cost(
    project, tmp_path, bwrap, number
):
    billing = Billing(input=1)
    is_resumed = False

    def script(body):
        if is_resumed:
            return billing.reply(body, bash("submit"), 1, input=500_000)
        if any(message["role"] == "assistant" for message in body["messages"]):
            return Broken(billing.reply(body, bash("true"), 1, input=500_000), "stall")
        return billing.reply(body, bash("true"), 1, input=500_000)

    run = tmp_path / "run"
    flags = ["--best-of=2", "--set=model.prices={input=1, output=0}"]
    with ScriptedServer("chat", script) as server:
        with scripting.launch(server, project, run, *flags, sandbox=bwrap) as process:
            assert eventually(lambda: len(billing.bills) == 4, 60)
            process.send_signal(number)
        assert "$2.00" in scripting.cli("runs", run).stdout
        if number != signal.SIGKILL:
            assert round(json.loads((run / "result.json").read_text())["cost"], 2) == 2
        is_resumed = True
        assert round(handrail.resume(run).cost, 2) == billing.total == 3
    assert len(events_of(run / "attempts/1", "charged")) == 1


def test_an_attempt_that_is_killed_in_its_first_request_keeps_that_cost(project, tmp_path, bwrap):
    run = tmp_path / "run"
    flags = ["--best-of=2", "--set=model.prices={input=1, output=0}"]
    with ScriptedServer("chat", [Say(delay=300)] * 2 + [bash("submit")] * 2) as server:
        with scripting.launch(server, project, run, *flags, sandbox=bwrap) as process:
            assert eventually(lambda: len(server.requests) == 2, 60)
            process.kill()
        assert handrail.resume(run).cost >= sum(len(r.raw) // 4 for r in server.requests) / 1e6


def test_a_kill_loses_none_of_a_long_reply(project, tmp_path):
    run = tmp_path / "run"
    text = {"choices": [{"delta": {"content": "x" * 30_000}}]}  # 10,000 tokens
    script = [Events(itertools.chain([text], itertools.repeat(": ping\n\n")))]
    with ScriptedServer("chat", script) as server:
        flags = ["--set=model.prices={input=0, output=100}"]
        with scripting.launch(server, project, run, *flags) as process:
            assert eventually(lambda: server.requests, 60)
            assert eventually(lambda: events_of(run, "metered")[-1].bill.usage.output > 5000)
            process.kill()
    assert 1 <= RunState(read_events(run)).spent.cost < 1.1


def test_both_models_get_the_cap_the_extra_fields_and_a_gateways_prices(project, bwrap):
    settings = {"agent.best_of": 2, "agent.models": ["openai/a", "openai/scripted-model"]}
    settings |= {"model.max_output_tokens": 777, "model.extra_body": {"seed": 5}}
    settings |= {"model.prices": {"input": 1, "output": 1}}
    result, server = fix_with(lambda _: bash("submit"), project, sandbox=bwrap, **settings)
    sent = {(each.body["model"], cap_of(each.body), each.body["seed"]) for each in server.requests}
    assert sent == {("a", 777, 5), ("scripted-model", 777, 5)}
    assert result.cost > 0
