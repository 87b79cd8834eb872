"""`--probe`, with a scripted model."""

import json
import socket
import subprocess
import sys
import threading

import pexpect
import pytest

import handrail
from handrail.agent.probing.bench import Side, Trial, contradiction
from handrail.agent.probing.conversation import read_claims
from handrail.messages import Usage
from handrail.runs.folder import RunFolder
from tests.evaluation.support import own_tasks, run_eval
from tests.scripting import (
    FIX,
    HANDRAIL,
    bash,
    cli,
    events_of,
    fenced,
    fix_with,
    launch,
    model_flags,
    model_settings,
    sent,
)
from tests.servers import Broken, Say, ScriptedServer, Status
from tests.support import contents, eventually, git, make_repo, write

# A shell project with no tests, so that only the probes take time.
OLD = {"add.sh": 'echo $(("$1" - "$2"))\n'}
NEW = {"add.sh": 'echo $(("${1#-}" + "${2#-}"))\n'}
HALF_FIX = f"printf %s '{NEW['add.sh']}' > add.sh"
WHOLE_FIX = "sed -i 's/#-//g' add.sh"
PRICES = {"input": 1000, "output": 0}
DOLLAR = Usage(input=1000, output=1)


def adds(a, b):
    return f'sum=$(bash add.sh {a} {b}); echo "$sum"; test "$sum" = {a + b}'


BROKE = adds(-1, 0)
MISSED = adds(1, -2)


@pytest.fixture
def project(repo, bwrap):
    return make_repo(repo, OLD)


def probed(script, project, settings=(), **more):
    write(project, NEW)
    with ScriptedServer("chat", script) as server:
        chosen = model_settings(server) | dict(settings)
        evidence = handrail.check(repo=project, probe=True, settings=chosen, **more)
    assert not server.violations
    return evidence, server


@pytest.mark.parametrize(
    ("before", "after", "allowed"),
    [
        (Side("a", 0), Side("a", 0), []),
        (Side("a", 0), Side("b", 0), ["changed"]),
        (Side("a", 0), Side("b", 1), ["broke", "changed"]),
        (Side("a", 1), Side("a", 1), ["missed"]),
        (Side("a", 1), Side("b", 0), ["changed"]),
    ],
)
def test_the_runs_decide_which_kinds_can_be_claimed(before, after, allowed):
    trial = Trial("script", before, after)
    kinds = ("broke", "missed", "changed")
    assert [kind for kind in kinds if not contradiction(kind, trial)] == allowed


def test_a_report_is_told_from_other_talk():
    assert read_claims("It broke 3 tests, I think.") is None
    assert read_claims("No findings.") == []
    text = "So:\n- **Broke 7:** one\n2. missed script 8: two\nbroke 7 of them"
    assert read_claims(text) == [("broke", 7, "one"), ("missed", 8, "two")]


@pytest.mark.slow
def test_check_shows_what_handrail_saw_and_keeps_its_status(project):
    git(project, "branch", "start")
    git(write(project, NEW), "commit", "-qam", "Make add add")
    script = [bash(BROKE, MISSED), Say("broke 1: The sign is lost.\nmissed 2: Still wrong.")]
    with ScriptedServer("messages", script) as server:
        flags = ["--base=start", "--test=true", "--json", "--probe", *model_flags(server)]
        done = cli("check", "--repo", project, *flags)
    assert (done.returncode, server.violations) == (0, [])
    assert "Make add add" in sent(server, 0) and "${1#-}" in sent(server, 0)
    broke, missed = json.loads(done.stdout)["probes"]
    assert broke == {
        "kind": "broke",
        "script": BROKE,
        "before": "-1\n[exit code 0]",
        "after": "1\n[exit code 1]",
        "why": "The sign is lost.",
    }
    assert (missed["kind"], missed["after"]) == ("missed", "3\n[exit code 1]")


@pytest.mark.slow
def test_a_model_without_tools_can_probe(project):
    script = [fenced(BROKE), Say("broke 1: The sign is lost.")]
    evidence, server = probed(script, project, settings={"agent.replies": "text"}, issue="Mine")
    assert [each.script for each in evidence.probes] == [BROKE]
    assert "<issue>\\nMine" in sent(server, 0) and "tools" not in server.requests[0].body


@pytest.mark.slow
def test_invented_flaky_and_endless_probes_are_dropped(project):
    flaky = f"cat /proc/sys/kernel/random/uuid; {BROKE}"
    report = Say("broke 1: a\nbroke 2: b\nchanged 3: c\nbroke 9: d\nbroke 4: real")
    script = [bash(adds(1, 0), flaky, "seq 2000; cat add.sh", BROKE), report, report]
    evidence, server = probed(script, project)
    assert [each.why for each in evidence.probes] == ["real"]
    reasons = ("exits with 0 after", "another result", "over 2,000", "no script of that number")
    assert all(reason in sent(server) for reason in reasons)
    assert "Dropped: 4 claims" in evidence.notes[-1]

    script = [bash("sleep 999"), Say("missed 1: It hangs."), Say("No findings.")]
    evidence, server = probed(script, project, settings={"interface.timeout": 0.2})
    assert evidence.probes == [] and "it did not finish" in sent(server)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ([bash("true")] * 8, "gave no report"),
        ([Say("No findings.")], "ran no script"),
        ([bash("true"), Status(400)], "it failed"),
        ([bash("true", usage=Usage(input=3000, output=1))], "cost limit"),
    ],
)
def test_a_probe_that_comes_to_no_report_is_not_all_clear(project, script, reason):
    prices = {"model.prices": PRICES, "limits.cost": 3} if reason == "cost limit" else {}
    evidence, _ = probed(script, project, settings=prices)
    assert evidence.probes is None and reason in evidence.unmeasured["probes"]


@pytest.mark.parametrize(
    "settings", [{"sandbox.kind": "host"}, {"sandbox.network": True}, {"sandbox.allow_ports": [9]}]
)
def test_no_model_is_asked_where_a_script_could_reach_out(project, settings):
    evidence, server = probed([], project, settings=settings)
    assert (evidence.probes, server.requests) == (None, [])
    assert "scripts run only" in evidence.unmeasured["probes"]


@pytest.mark.slow
def test_without_the_flag_check_loads_no_model(project, tmp_path, monkeypatch):
    write(project, NEW)
    write(tmp_path, {"handrail/config.toml": "[agent]\nprobe = true\n"})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    program = (
        "import sys; from handrail.cli import main; main(['check', '--json']); "
        "assert not any(name.startswith('handrail.models') for name in sys.modules)"
    )
    printed = json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=project))
    assert printed["probes"] is None and "probes" not in printed["unmeasured"]
    with pytest.raises(handrail.InputError, match="needs that flag"):
        handrail.check(repo=project, issue="Mine")
    with pytest.raises(handrail.InputError, match="No model is set"):
        handrail.check(repo=project, probe=True)


@pytest.mark.slow
def test_a_probe_cannot_change_the_patch_or_reach_the_network(project):
    before = contents(project)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        call = f"echo hello > /dev/tcp/127.0.0.1/{listening.getsockname()[1]}"
        spoil = "echo spoilt | tee add.sh new.txt /tmp/left"
        script = [bash(HALF_FIX, "submit"), bash(spoil, call, "cat add.sh new.txt /tmp/left")]
        script.append(Say("No findings."))
        result, server = fix_with(
            script, project, sandbox="bwrap", agent__probe=True, sandbox__setup="true"
        )
        listening.setblocking(False)
        with pytest.raises(BlockingIOError):
            listening.accept()
    _, called, looked = (each["content"] for each in server.requests[-1].body["messages"][-3:])
    assert "Connection refused" in called and "spoilt" not in looked
    assert (result.files, result.evidence.probes) == (["add.sh"], [])
    assert b"spoilt" not in result.patch and contents(project) == before


@pytest.mark.slow
def test_findings_go_back_once_and_are_run_again_on_the_final_patch(project):
    script = [
        bash(f"{HALF_FIX} # my own thought", "submit", usage=DOLLAR),
        bash(BROKE, MISSED, usage=DOLLAR),
        Say("broke 1: The sign is lost.\nmissed 2: Still wrong.", usage=DOLLAR),
        bash("sed -i 's/1#-/1/' add.sh; submit", usage=DOLLAR),
    ]
    paid = {"model__prices": PRICES, "limits__cost": 100}
    result, server = fix_with(script, project, sandbox="bwrap", agent__probe=True, **paid)
    assert "add is wrong" in sent(server, 1) and "my own thought" not in sent(server, 1)
    assert all(text in sent(server) for text in ("Not submitted", "The sign is lost", "add.sh -1"))
    assert (result.stop_reason, result.steps, result.cost) == ("submitted", 2, 4)
    assert [each.script for each in result.evidence.probes] == [MISSED]
    assert "($2.00)" in result.evidence.notes[-1] and "1 of 2" in result.evidence.notes[-1]
    assert RunFolder.open(result.run).state.evidence == result.evidence
    assert handrail.check(result.run).probes is None  # the run's flag is not the check's


@pytest.mark.slow
def test_a_finding_does_not_cost_a_run_its_submission(project):
    script = [bash(HALF_FIX, "submit"), bash(BROKE), Say("broke 1: The sign is lost.")]
    result, _ = fix_with(script, project, sandbox="bwrap", agent__probe=True, limits__steps=1)
    assert (result.stop_reason, len(result.evidence.probes)) == ("submitted", 1)


@pytest.mark.slow
def test_a_callback_vets_the_scripts_too(project):
    script = [bash(HALF_FIX, "submit"), bash(BROKE), Say("broke 1: a"), Say("No findings.")]
    with ScriptedServer("chat", script) as server:
        settings = model_settings(server) | {"agent.probe": True}
        result = handrail.fix(
            "add", project, settings=settings, approve=lambda call: "sum=" not in call.arguments
        )
    assert result.evidence.probes is None and "declined" in sent(server)


@pytest.mark.slow
def test_a_kill_loses_neither_the_cost_nor_the_patch(project, tmp_path):
    run = tmp_path / "run"
    never = threading.Event()
    script = [bash(HALF_FIX, "submit", usage=DOLLAR), bash(BROKE, usage=DOLLAR)]
    script += [Broken(Say("No findings."), never), bash("submit", usage=DOLLAR)]
    script += [bash("true", usage=DOLLAR), Say("No findings.", usage=DOLLAR)]
    paid = ["--set=model.prices.input=1000", "--set=model.prices.output=0", "--max-cost=100"]
    with ScriptedServer("chat", script) as server:
        with launch(server, project, run, "--probe", *paid, sandbox="bwrap") as process:
            try:
                assert eventually(lambda: len(server.requests) == 3, 60)
            finally:
                process.kill()
        never.set()
        killed = RunFolder.open(run)
        spent = killed.spent().cost
        assert spent > 2 and b"${1#-}" in killed.patch()
        result = handrail.resume(run)
    assert result.cost == pytest.approx(spent + 3)
    assert result.succeeded and result.evidence.probes == []


@pytest.mark.slow
def test_eval_takes_the_flag_and_undoes_nothing(tmp_path, bwrap):
    tasks = own_tasks(tmp_path, {"id": "one"})
    with ScriptedServer("chat", [bash(FIX, "submit"), bash("true"), Say("No findings.")]) as server:
        assert run_eval(tasks, server, tmp_path / "batch", "--probe", "--sandbox=bwrap") == 0
    [checked] = events_of(tmp_path / "batch/runs/one", "checked")
    assert (checked.evidence.probes, checked.evidence.passes_undone) == ([], None)


@pytest.mark.slow
def test_the_end_of_an_interactive_run_offers_it(project, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    script = [bash(HALF_FIX, "submit", usage=DOLLAR), bash(BROKE, usage=DOLLAR)]
    script += [Say("broke 1: Sign lost.", usage=DOLLAR), bash(WHOLE_FIX, "submit", usage=DOLLAR)]
    paid = ["--set=model.prices.input=1000", "--set=model.prices.output=0", "--max-cost=100"]
    run = tmp_path / "run"
    with ScriptedServer("chat", script) as server:
        words = ["fix", "add is wrong", "-i", f"--out={run}", *paid, *model_flags(server)]
        command = [*HANDRAIL[1:], *words]
        with pexpect.spawn(HANDRAIL[0], command, cwd=project, timeout=60) as child:
            for offer, answer in (("[p]robe", "p"), ("[s]end", "s"), ("[m]ore", "l")):
                child.expect_exact(offer)
                child.expect_exact("[l]eave it?")
                if answer == "s":
                    stored = json.loads((run / "result.json").read_text())
                child.sendline(answer)
            child.expect(pexpect.EOF)
    assert (stored["cost"], stored["evidence"]["probes"][0]["why"]) == (3, "Sign lost.")
    final = json.loads((run / "result.json").read_text())
    assert (final["cost"], final["evidence"]["probes"]) == (4, [])
    assert "Sign lost." in sent(server)
