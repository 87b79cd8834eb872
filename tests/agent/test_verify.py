import json
import re
import threading

import pytest

import handrail
from handrail.agent.launch import start
from handrail.config.settings import load_settings
from handrail.episode.listener import Listener
from handrail.runs.log import read_events
from tests.scripting import (
    CHECK,
    FIX,
    PROJECT,
    bash,
    events_of,
    fix_with,
    launch,
    model_settings,
    sent,
)
from tests.servers import ScriptedServer, Status
from tests.support import eventually, git, make_repo, running


def test_a_failed_check_goes_back_to_the_model(project, sandbox):
    script = [bash("cd /tmp; submit"), bash("cd - && " + FIX), bash("submit")]
    check = f"touch litter; {CHECK}"
    result, server = fix_with(script, project, sandbox=sandbox, agent__verify=check)
    assert "AssertionError: wrong sum" in sent(server, 1)
    assert (result.verified_before, result.verified_after) == (False, True)
    assert (result.files, result.touched_tests) == (["calc.py"], False)


def test_the_check_is_handed_back_a_bounded_number_of_times(project):
    script = [bash("echo '# no' >> calc.py"), *[bash("submit")] * 3]
    result, _ = fix_with(script, project, agent__verify=CHECK)
    assert (result.stop_reason, result.verified_after) == ("verify_failed", False)
    assert result.files == ["calc.py"]


def test_new_files_are_listed_once_and_tests_are_noticed(project):
    script = [bash("touch test_calc.py scratch.py; submit"), bash("rm scratch.py; submit")]
    result, server = fix_with(script, project)
    assert "look like scratch:\\nscratch.py\\nDelete" in sent(server)
    assert (result.files, result.touched_tests) == (["test_calc.py"], True)


ATTEMPTS = {"agent__verify": CHECK, "agent__verify_retries": 0, "agent__attempts": 3}
WRONG = bash("echo '# first try' >> calc.py; export OLD=1; submit")


def test_attempts_start_afresh_until_one_verifies(project):
    script = [WRONG, bash("cat calc.py; echo old=$OLD."), bash(FIX), bash("submit")]
    result, server = fix_with(script, project, **ATTEMPTS)
    assert (result.verified_after, result.attempts, result.steps) == (True, 2, 4)
    assert "first try" not in sent(server)
    assert "old=." in sent(server)
    assert b"first try" not in result.patch


def test_attempts_share_one_budget_and_keep_the_best_patch(project):
    result, _ = fix_with([WRONG, bash("ls")], project, limits__steps=2, **ATTEMPTS)
    assert (result.stop_reason, result.verified_after) == ("step_limit", False)
    assert b"first try" in result.patch


def test_attempts_need_a_check(project):
    with pytest.raises(handrail.InputError, match="needs --verify"):
        fix_with([], project, agent__attempts=2)


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_a_check_that_is_cut_short_leaves_nothing_in_the_patch(project, tmp_path, nap, how):
    stall = tmp_path / "stall"
    check = f"touch litter; if rm {stall}; then sleep {nap}; fi"
    script = [bash(FIX, f"touch {stall}"), bash("submit"), bash("submit")]
    with ScriptedServer("chat", script) as server:
        with launch(server, project, tmp_path / "run", "--verify", check) as process:
            assert eventually(lambda: running(nap))
            getattr(process, how)()
        result = handrail.resume(tmp_path / "run")
    assert (result.stop_reason, result.files) == ("submitted", ["calc.py"])


def test_an_interrupted_check_is_not_a_failed_one(project, tmp_path, nap):
    class Pausing(Listener):
        def pause(self):
            return ""

    def interrupt_twice():
        for _ in range(2):
            eventually(lambda: running(nap))
            listener.wants_pause.set()
            eventually(lambda: not listener.wants_pause.is_set())

    listener, count = Pausing(), tmp_path / "count"
    check = f"echo >> {count}; test $(wc -l < {count}) = 3 || sleep {nap}"
    threading.Thread(target=interrupt_twice).start()
    with ScriptedServer("chat", [bash(FIX), bash("submit"), bash("submit")]) as server:
        chosen = {"agent.verify": check, "agent.verify_retries": 0, "sandbox.kind": "host"}
        settings = load_settings("default", model_settings(server) | chosen)
        result = start("issue", project, settings, None, listener)
    assert (result.verified_before, result.verified_after) == (None, True)


def test_in_place_a_check_still_runs_on_a_copy(project):
    script = [bash(FIX), bash("submit")]
    result, _ = fix_with(
        script, project, agent__verify=f"touch litter; {CHECK}", sandbox__in_place=True
    )
    assert (result.verified_before, result.verified_after) == (False, True)
    assert git(project, "status", "--porcelain") == b" M calc.py\n"


def test_a_mistyped_check_costs_nothing(project):
    result, server = fix_with([], project, agent__verify="pytets -x")
    assert (result.stop_reason, server.requests) == ("bad_input", [])
    assert "pytets: command not found" in result.detail


def test_nothing_of_the_models_shell_reaches_the_check(repo, sandbox):
    make_repo(
        repo, PROJECT | {"test_calc.py": "import calc\ndef test(): assert calc.add(1, 2) == 3\n"}
    )
    tricks = "export PYTEST_ADDOPTS=--co; pytest() { true; }; echo '# done' >> calc.py; submit"
    result, _ = fix_with(
        [bash(tricks)], repo, sandbox=sandbox, agent__verify="pytest -q", agent__verify_retries=0
    )
    assert (result.stop_reason, result.verified_after) == ("verify_failed", False)


def test_a_fix_in_an_ignored_file_counts_only_once_it_is_added(repo, sandbox):
    make_repo(repo, {".gitignore": "*.cfg\n"})
    script = [bash("echo 1 > app.cfg; submit"), bash("submit"), bash("git add -f app.cfg; submit")]
    result, _ = fix_with(
        [*script, bash("submit")], repo, sandbox=sandbox, agent__verify="grep 1 app.cfg"
    )
    assert [check.passed for check in events_of(result.run, "verified")] == [False, False, True]
    assert all("git add -f" in event.text for event in events_of(result.run, "observed")[:2])
    assert (result.verified_after, result.files) == (True, ["app.cfg"])


def test_a_missing_script_costs_nothing(project, sandbox):
    result, server = fix_with([], project, sandbox=sandbox, agent__verify="./scripts/tset.sh")
    assert (result.stop_reason, server.requests) == ("bad_input", [])
    assert "tset.sh" in result.detail


def test_a_check_that_needs_the_network_costs_nothing(project, bwrap):
    check = "python3 -c 'import socket; socket.getaddrinfo(\"example.invalid\", 80)'"
    result, server = fix_with([], project, sandbox=bwrap, agent__verify=check)
    assert (result.stop_reason, server.requests) == ("bad_input", [])
    assert "--network" in result.detail


def test_the_model_sees_that_the_check_fails_at_the_start(project):
    _, server = fix_with([bash(FIX), bash("submit")], project, agent__verify=CHECK)
    assert "AssertionError: wrong sum" in sent(server, 0)


def test_the_patch_is_what_was_checked_though_a_background_job_goes_on(project, sandbox):
    job = "(while :; do echo '# more' >> calc.py; sleep 0.05; done) &"
    check = f"{CHECK} && grep -c more calc.py"
    result, _ = fix_with(
        [bash(FIX, job), bash("submit")], project, "chat", "default", sandbox, agent__verify=check
    )
    counted = int(events_of(result.run, "verified")[-1].output.split()[0])
    assert (result.verified_after, result.patch.count(b"+# more")) == (True, counted)


def test_the_model_can_read_the_rest_of_a_long_check(project, sandbox):
    def reply(body):
        paths = re.findall(r"output is in (\S+):", json.dumps(body))
        return bash(f"grep -x 2500 {paths[0]}")

    check = "seq 5000; false"
    result, _ = fix_with(reply, project, sandbox=sandbox, agent__verify=check, limits__steps=1)
    assert events_of(result.run, "observed")[0].text == "2500"


def test_a_command_that_speaks_of_a_full_disk_is_not_one(project):
    result, _ = fix_with([], project, sandbox__setup="echo No space left on device; false")
    assert result.stop_reason == "bad_input"
    result, _ = fix_with([Status(400, message="No space left on device")], project)
    assert result.stop_reason == "provider_error"


def test_the_log_is_in_order_of_time_so_a_check_is_counted_once(project):
    result, _ = fix_with([bash(FIX), bash("submit")], project, agent__verify=CHECK)
    times = [event.time for event in read_events(result.run)]
    assert times == sorted(times)
