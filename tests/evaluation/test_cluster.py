"""A real Dask scheduler and two workers, on loopback. Each worker has folders of its own."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from handrail.evaluation import jobs, worker
from tests.evaluation.support import (
    DOLLAR,
    PRICED,
    eval_arguments,
    lines,
    need_module,
    own_tasks,
    place,
    read_report,
    run_eval,
    solve,
)
from tests.scripting import FIX, HANDRAIL, bash, cli
from tests.servers import Drop, ScriptedServer
from tests.servers.billing import Billing
from tests.support import eventually, running

pytestmark = pytest.mark.slow

LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


@pytest.fixture
def cluster(tmp_path, bwrap, request):
    """The scheduler's address, and the workers by their keys, which the driver lacks."""
    need_module("distributed")
    from distributed import Client

    def start(*arguments, **env):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        started.append(
            subprocess.Popen(command, env=os.environ | env, start_new_session=True, **quiet)
        )
        return started[-1]

    started, workers, file = [], {}, tmp_path / "scheduler.json"
    try:
        start("scheduler", "--port=0", f"--scheduler-file={file}")
        for name in ("first-secret-key", "second-secret-key"):
            (home := tmp_path / name[:5]).mkdir()
            own = {"WORKER_KEY": name, "TMPDIR": str(home), "XDG_CACHE_HOME": str(home)}
            options = [
                f"--scheduler-file={file}",
                "--nthreads=1",
                getattr(request, "param", "--no-nanny"),
            ]
            workers[name] = start("worker", *options, **own)
        assert eventually(lambda: file.exists() and file.read_text().endswith("}"), 120)
        address = json.loads(file.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, workers
    finally:
        for process in started:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def test_every_task_has_one_result_though_a_worker_is_killed(tmp_path, cluster):
    address, workers = cluster
    once, out = threading.Lock(), tmp_path / "out"

    def script(body):
        if place(body) == ("c", 1) and once.acquire(blocking=False):
            request = next(each for each in server.requests if each.body == body)
            workers[request.headers["authorization"].removeprefix("Bearer ")].kill()
        return solve(body)

    flags = ["--cluster", address, "--api-key-env=WORKER_KEY", "--check"]
    with ScriptedServer("chat", script) as server:
        assert run_eval(own_tasks(tmp_path, *"abcde"), server, out, *flags) == 0
    assert [each.poll() for each in workers.values()].count(-signal.SIGKILL) == 1
    assert [place(each.body) for each in server.requests].count(("c", 0)) == 2
    results = sorted((each["id"], each["status"]) for each in lines(out / "results.jsonl"))
    assert results == [(id, "resolved") for id in "abcde"]
    assert [each["instance_id"] for each in lines(out / "preds.jsonl")] == [*"abcde"]
    for id in "abcde":
        assert "+    return a + b" in (out / "runs" / id / "patch.diff").read_text()
        assert "secret-key" not in (out / "runs" / id / "events.jsonl").read_text()
    assert not os.path.exists(os.environ["XDG_CACHE_HOME"])  # the driver built nothing


def endless(body):
    return bash("echo $RANDOM", usage=DOLLAR)


def test_the_budget_holds_reply_by_reply(tmp_path, cluster):
    tasks, out = own_tasks(tmp_path, *"abcd"), tmp_path / "out"
    flags = ["--cluster", cluster[0], *PRICED, "--max-cost=50"]
    with ScriptedServer("chat", endless) as server:
        for budget in (6, 8):
            assert run_eval(tasks, server, out, *flags, f"--budget={budget}.5") == 1
            assert len(server.requests) == read_report(out)["spent"]
            assert len(server.requests) in (budget, budget + 1)  # a first prompt is undercounted


def test_workers_stop_when_the_driver_is_killed_and_all_that_they_spent_counts(tmp_path, cluster):
    from distributed import Client

    tasks, out = own_tasks(tmp_path, "a", "b"), tmp_path / "out"
    flags = ["--cluster", cluster[0], *PRICED, "--max-cost=50", "--budget=10.5"]

    def script(body):
        if len(server.requests) >= 4:
            driver.kill()
            driver.wait()
        return endless(body)

    with ScriptedServer("chat", script) as server, Client(cluster[0]) as client:
        program = "from handrail import cli; from handrail.evaluation import worker; "
        program += "worker.LEASE_SECONDS = 3; cli.main()"
        command = [sys.executable, "-c", program, *eval_arguments(tasks, server, out, *flags)]
        driver = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        assert driver.wait(120) == -signal.SIGKILL

        def count_jobs(dask_worker):
            return len(dask_worker.active_keys)

        assert eventually(lambda: not any(client.run(count_jobs).values()), 60)
        assert len(server.requests) <= 5  # the other worker's may have been on its way
        assert run_eval(tasks, server, out, *flags) == 1
    assert len(server.requests) == read_report(out)["spent"]
    assert len(server.requests) in (10, 11)  # a task's first prompt is undercounted


def test_failed_reviews_count_against_the_budget(tmp_path, cluster):
    billing = Billing(output=100)

    def script(body):
        if not body.get("tools"):
            return billing.error(body, 2500)
        return billing.reply(body, bash(f"echo '# {len(billing.bills)}' >> calc.py; submit"), 2500)

    flags = ["--cluster", cluster[0], "--best-of=2", "--budget=1", "--set=model.retries=6"]
    flags.append("--set=model.prices={input=0, output=100}")
    with ScriptedServer("chat", script) as server:
        assert run_eval(own_tasks(tmp_path, "a"), server, tmp_path / "out", *flags) == 1
    assert read_report(tmp_path / "out")["spent"] == pytest.approx(billing.total) == 1


@pytest.mark.parametrize("cluster", ["--nanny"], indirect=True)  # which restarts a dead worker
def test_a_task_that_kills_its_worker_stays_within_its_limits(tmp_path, cluster):
    from distributed import Client

    tasks = own_tasks(tmp_path, "a")

    def script(body):
        if place(body)[1] == 0:
            return endless(body)
        [address] = [address for address, keys in client.processing().items() if keys]
        os.kill(client.run(os.getpid, workers=[address])[address], signal.SIGKILL)
        return Drop()

    with Client(cluster[0]) as client:
        for limit, paid in [(50, jobs.ATTEMPTS), (3.5, 2)]:
            flags = ["--cluster", cluster[0], *PRICED, f"--max-cost={limit}"]
            with ScriptedServer("chat", script) as server:
                status = run_eval(tasks, server, out := tmp_path / str(limit), *flags)
            assert [place(each.body) for each in server.requests].count(("a", 0)) == paid
            [result] = lines(out / "results.jsonl")
            assert result["cost"] == read_report(out)["spent"] <= limit
            # The requests that were on their way count too.
            assert round(result["cost"]) == len(server.requests)
            assert (status, result["stop_reason"]) == (
                (0, "cost_limit") if limit == 3.5 else (3, None)
            )


def test_a_worker_with_other_code_of_the_same_release_is_refused(tmp_path, cluster):
    changed = shutil.copytree(Path(worker.__file__).parent.parent, tmp_path / "src/handrail")
    with (changed / "agent/budget.py").open("a") as file:
        file.write("# A later commit.\n")
    tasks, out = own_tasks(tmp_path, "a"), tmp_path / "out"
    with ScriptedServer("chat", solve) as server:
        arguments = eval_arguments(tasks, server, out, "--cluster", cluster[0])
        done = cli(*arguments, env=os.environ | {"PYTHONPATH": str(changed.parent)})
    assert (done.returncode, server.requests) == (3, [])
    assert f"a worker has Handrail {worker.CODE_VERSION}," in read_report(out)["reasons"]["a"]


@pytest.mark.exhaustive
def test_ctrl_c_reaches_the_workers_and_the_run_goes_on_here(tmp_path, cluster, nap):
    tasks, out = own_tasks(tmp_path, "a"), tmp_path / "out"
    with ScriptedServer("chat", [bash(FIX), bash(f"sleep {nap}"), bash("submit")]) as server:
        command = [*HANDRAIL, *eval_arguments(tasks, server, out, "--cluster", cluster[0])]
        driver = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        assert eventually(lambda: running(nap), 120)
        driver.send_signal(signal.SIGINT)
        assert driver.wait(60) == 1
        assert not running(nap)
        assert run_eval(tasks, server, out) == 0
    assert read_report(out)["resolved_ids"] == ["a"]
