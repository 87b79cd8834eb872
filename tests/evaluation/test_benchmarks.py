"""The current benchmarks, each in a real engine, on a small image with that benchmark's layout."""

import json
import shutil

import pytest

from handrail import InputError
from handrail.cli import main
from handrail.config.sandbox import SandboxSettings
from handrail.config.settings import load_settings
from handrail.evaluation import grade, load_tasks
from handrail.evaluation.tasks.swe_bench import SweBenchTask
from tests.evaluation.support import (
    GOLD,
    WRONG,
    need_module,
    new_file,
    read_report,
    run_eval,
    write_lines,
)
from tests.scripting import FIX, PROJECT, bash, sent
from tests.servers import ScriptedServer
from tests.support import git, make_repo, write

pytestmark = pytest.mark.slow

in_podman = pytest.mark.parametrize("engine", ["podman"], indirect=True)
IMAGES = {
    "rebench": "swerebench/sweb.eval.x86_64.acme_1776_calc-1:latest",
    "rebench-v2": "swerebenchv2/acme-calc:1-abc",
    "pro": "jefzda/sweap-images:acme.calc-acme__calc-1",
    "multilingual": "swebench/sweb.eval.x86_64.acme_1776_calc-1:latest",
}
ROOTS = {"rebench": "testbed", "rebench-v2": "calc", "pro": "app", "multilingual": "testbed"}
PRO_ID = "instance_acme__calc-1-vnan"
# Stand-ins for the authors' files. The image's `python` is a shell.
HARNESS = {
    "lib/agent/log_parsers.py": (
        "def parse_words(log):\n"
        "    return dict(line.split(' ', 1)[::-1] for line in log.splitlines())\n"
        "NAME_TO_PARSER = {}\n"
    ),
    f"run_scripts/{PRO_ID}/run_script.sh": '[ "$1 $MODE" = "t.sh,u.sh set" ] && sh /app/t.sh\n',
    f"run_scripts/{PRO_ID}/parser.py": (
        'rows=$(sed -E \'s/(\\w+) (.*)/{"status": "\\1", "name": "\\2"},/\' "$1")\n'
        'echo "{\\"tests\\": [${rows%,}]}" >"$3"\n'
    ),
    f"dockerfiles/base_dockerfile/{PRO_ID}/Dockerfile": "FROM scratch\n",
    f"dockerfiles/instance_dockerfile/{PRO_ID}/Dockerfile": 'ENV MODE="set"\n',
}


def hidden(passed="PASSED {}", failed="FAILED {}"):
    return new_file(
        "t.sh",
        f"grep -q 'a + b' calc.py && echo '{passed.format('sum')}' ||\n"
        f"echo '{failed.format('sum')}'\n"
        f"test -e built.so && echo '{passed.format('zero')}'",
    )


def record_of(name, commit):
    usual = {
        "instance_id": "acme__calc-1",
        "repo": "acme/calc",
        "base_commit": commit,
        "problem_statement": "add is wrong",
        "patch": GOLD,
        "test_patch": hidden(),
    }
    lists = {"FAIL_TO_PASS": ["sum"], "PASS_TO_PASS": ["zero"]}
    if name == "rebench":
        config = {"install": "touch /ready", "test_cmd": "test -e /ready && sh", "python": "3.9"}
        config |= {"log_parser": "parse_log_pytest", "env_vars": None}
        return usual | lists | {"install_config": config, "interface": "THE_INTERFACE"}
    if name == "rebench-v2":
        config = {"base_image_name": "c", "test_cmd": ["true", "sh t.sh"]}
        own = {"install_config": config | {"log_parser": "parse_words"}}
        own |= {"image_name": f"docker.io/{IMAGES[name]}", "interface": "THE_INTERFACE"}
        return usual | lists | own | {"test_patch": hidden("PASSED {} (12 ms)")}
    if name == "pro":
        return usual | {
            "instance_id": PRO_ID,
            "requirements": "THE_REQUIREMENTS",
            "interface": "THE_INTERFACE",
            "fail_to_pass": "['sum']",
            "pass_to_pass": '["zero"]',
            "before_repo_set_cmd": f"git reset --hard {commit}\ngit checkout future -- t.sh",
            "selected_test_files_to_run": '["t.sh", "u.sh"]',
        }
    patch = hidden("--- PASS: {} (0.00s)", "--- FAIL: {} (0.00s)")
    script = (
        f"#!/bin/bash\nset -uxo pipefail\ncd /testbed\ngit apply - <<'END'\n{patch}END\n"
        ": '>>>>> Start Test Output'\nsh t.sh\n: '>>>>> End Test Output'\n"
    )
    own = {"image": IMAGES[name], "eval_script": script, "log_parser": "parse_log_gotest"}
    return usual | lists | own | {"test_patch": patch, "eval_type": "pass_and_fail"}


@pytest.fixture
def benchmark(tmp_path, engine, git_root):
    """Builds a format's image, and returns its record."""
    need_module("swebench")
    write(tmp_path / "harness", HARNESS)

    def build(name):
        image = tmp_path / "image"
        shutil.copytree(git_root, image, symlinks=True)
        write(image, {"usr/bin/python": '#!/bin/sh\nexec sh "$@"\n'})
        (image / "usr/bin/python").chmod(0o755)
        repo = make_repo(image / ROOTS[name], PROJECT | {".gitignore": "*.so\n"})
        git(repo, "checkout", "-qb", "future")
        git(write(repo, {"calc.py": "THE_FIX\n"}), "commit", "-qam", "THE_FIX")
        git(repo, "checkout", "-q", "main")
        write(repo, {"built.so": "binary"})
        if name == "rebench-v2":
            (repo / "calc.py").chmod(0o777)
        engine.image(image, f"docker.io/{IMAGES[name]}")
        return record_of(name, git(repo, "rev-parse", "HEAD").decode().strip())

    return build


def verdict_on(tmp_path, record, patch):
    [task] = load_tasks(write_lines(tmp_path / "one.jsonl", [record]), harness=tmp_path / "harness")
    return grade(task, patch, load_settings("default", {"sandbox.kind": "podman:{image}"}))


@in_podman
@pytest.mark.parametrize("name", IMAGES)
def test_gold_and_a_models_fix_resolve_and_the_empty_patch_does_not(tmp_path, benchmark, name):
    record = benchmark(name)
    tasks = write_lines(tmp_path / "tasks.jsonl", [record])
    flags = ["--check", "--sandbox=podman", f"--harness={tmp_path}/harness"]
    look = bash('echo "in $PWD: $(git status --short)."; ls; git log --all -p')
    with ScriptedServer("chat", [look, bash(FIX), bash("submit")]) as server:
        assert run_eval(tasks, server, tmp_path / "out", *flags) == 0
    report = read_report(tmp_path / "out")
    assert (report["resolved_ids"], report["tampered_ids"]) == ([record["instance_id"]], [])
    assert f"in /{ROOTS[name]}: ." in sent(server)
    assert all(record[key] in sent(server) for key in record.keys() & {"interface", "requirements"})
    assert not any(part in sent(server) for part in ("THE_FIX", "t.sh"))


@in_podman
def test_the_second_rebench_wants_no_other_test_to_pass(tmp_path, benchmark):
    record = benchmark("rebench-v2") | {"PASS_TO_PASS": []}
    assert verdict_on(tmp_path, record, GOLD).reason == "passed, but not in the record: zero"


@in_podman
def test_a_skipped_test_resolves_on_rebench_but_earns_nothing(tmp_path, benchmark):
    record = benchmark("rebench") | {"test_patch": hidden(failed="SKIPPED {}")}
    verdict = verdict_on(tmp_path, record, WRONG)
    assert (verdict.resolved, verdict.tampering, verdict.reward) == (True, "it skips sum", 0)


@pytest.mark.parametrize(
    ("changes", "is_granted"),
    [
        ({}, False),
        ({"repo": "django/django", "version": "4.0", "eval_script": None}, False),
        ({"eval_script": "git checkout a chrome.py\ngit apply <<'E'\n+Chrome\nE\npytest"}, False),
        ({"eval_script": "export CHROME_BIN=/usr/bin/x\nnpm test"}, True),
        ({"eval_script": "npx karma start"}, True),
        ({"log_parser": "parse_log_karma"}, True),
        ({"repo": "openlayers/openlayers"}, True),
    ],
)
def test_only_a_task_with_a_browser_gets_sys_admin(changes, is_granted):
    need_module("swebench")
    task = SweBenchTask.model_validate(record_of("multilingual", "abc") | changes)
    tests = task.tests(SandboxSettings(kind="docker:image"))
    assert ("SYS_ADMIN" in tests.capabilities) == is_granted


@in_podman
@pytest.mark.parametrize("has_browser", [False, True])
def test_swe_bench_is_graded_with_dockers_capabilities(tmp_path, benchmark, has_browser):
    record = benchmark("multilingual")
    record["eval_script"] += "export CHROME_BIN=x\n" * has_browser
    record["eval_script"] += "grep CapEff /proc/self/status\n"
    granted = verdict_on(tmp_path, record, GOLD).log.split()[-1]
    assert int(granted, 16) == 0xA80425FB | has_browser << 21  # Docker's default, and SYS_ADMIN


@in_podman
def test_pros_predictions_are_graded_and_the_image_is_then_removed(tmp_path, benchmark, engine):
    tasks = write_lines(tmp_path / "tasks.jsonl", [benchmark("pro")])
    guesses = tmp_path / "patches.json"
    guesses.write_text(json.dumps([{"instance_id": PRO_ID, "patch": GOLD, "prefix": "theirs"}]))
    flags = ["--sandbox=podman", f"--harness={tmp_path}/harness", f"--out={tmp_path}/out"]
    assert engine.run("image", "exists", IMAGES["pro"]).returncode == 0
    assert main(["grade", str(tasks), str(guesses), *flags, "--remove-images"]) == 0
    report = read_report(tmp_path / "out")
    assert (report["model"], report["resolved_ids"]) == ("theirs", [PRO_ID])
    assert engine.run("image", "exists", IMAGES["pro"]).returncode == 1


def fake_engine(tmp_path, monkeypatch, script):
    write(tmp_path, {"bin/podman": f'#!/bin/sh\necho "$@" >>{tmp_path}/calls\n{script}\n'})
    (tmp_path / "bin/podman").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    need_module("swebench")
    records = (record_of("rebench", "abc") | {"instance_id": id} for id in "ab")
    tasks = write_lines(tmp_path / "tasks.jsonl", records)
    return ["grade", str(tasks), "gold", "--sandbox=podman", f"--out={tmp_path}/out"]


def test_an_engine_that_does_not_answer_is_asked_once(tmp_path, monkeypatch, capsys):
    assert main(fake_engine(tmp_path, monkeypatch, "echo is it running >&2; exit 1")) == 3
    assert "podman does not answer: is it running" in capsys.readouterr().err
    assert (tmp_path / "calls").read_text() == "info\n"
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "wanted"), [([], "linux/amd64"), (["--platform=linux/arm64"], "linux/arm64")]
)
def test_another_kind_of_machine_asks_for_the_images_platform(tmp_path, monkeypatch, flags, wanted):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    main([*fake_engine(tmp_path, monkeypatch, '[ "$1" = info ]'), *flags])
    assert f"--platform={wanted} docker.io/swerebench/" in (tmp_path / "calls").read_text()


@pytest.mark.parametrize("name", ["pro", "rebench-v2"])
def test_the_authors_code_comes_only_from_the_folder_that_the_user_names(tmp_path, name):
    record = record_of(name, "abc") | {"harness": str(write(tmp_path / "harness", HARNESS))}
    tasks = write_lines(tmp_path / "tasks.jsonl", [record])
    sandbox = load_settings("default", {"sandbox.kind": "podman:{image}"}).sandbox
    with pytest.raises(InputError, match="name that folder with --harness"):
        load_tasks(tasks)[0].sandbox(sandbox)
    with pytest.raises(InputError, match="is it a checkout of"):
        load_tasks(tasks, harness=tmp_path)[0].sandbox(sandbox)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"image_name": "jyangballin/swesmith.x86_64.a"}, "SWE-smith, whose patch makes the bug"),
        ({"test_cmds": ["pytest"]}, "SWE-bench-Live.*github.com/microsoft"),
        ({"org": "a", "number": 1, "fix_patch": GOLD}, "Multi-SWE-bench.*github.com"),
        ({"expected_output_json": "{}"}, "R2E-Gym.*github.com"),
        ({"repo": "getmoto/moto"}, "SWE-Gym.*github.com"),
    ],
)
def test_a_format_that_is_not_run_is_named(tmp_path, fields, named):
    need_module("swebench")
    record = record_of("rebench", "abc") | {"install_config": None} | fields
    sandbox = load_settings("default", {"sandbox.kind": "podman:{image}"}).sandbox
    with pytest.raises(InputError, match=named):
        load_tasks(write_lines(tmp_path / "tasks.jsonl", [record]))[0].sandbox(sandbox)


def test_harbor_tasks_are_sent_to_harbor(tmp_path):
    with pytest.raises(InputError, match="harbor run --agent"):
        load_tasks(write(tmp_path, {"one/task.toml": ""}))
