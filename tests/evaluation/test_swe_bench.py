"""SWE-bench records, old and new, by recipe and in small images of the tests' own."""

import hashlib
import os
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from handrail import InputError, SandboxError
from handrail.cli import main
from handrail.config.settings import load_settings
from handrail.evaluation import grade, load_tasks
from handrail.evaluation.task import prepare
from handrail.evaluation.tasks.swe_bench import Expected, judge_log, script_for_old_record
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
from tests.support import git, make_repo, shared, write

pytestmark = pytest.mark.slow

# Prints what `pytest -rA` would.
RUNNER = """\
import calc
print('PASSED' if calc.add(1, 2) == 3 else 'FAILED', 't.py::test_sum')
print('PASSED' if calc.add(0, 0) == 0 else 'FAILED', 't.py::test_zero')
"""
RECORD = {
    "instance_id": "pallets__flask-1",
    "repo": "pallets/flask",
    "version": "2.2",
    "problem_statement": "add is wrong",
    "patch": GOLD,
    "test_patch": new_file("t.py", RUNNER),
    "FAIL_TO_PASS": ["t.py::test_sum"],
    "PASS_TO_PASS": ["t.py::test_zero"],
}
OFFICIAL = "swebench/sweb.eval.x86_64.pallets_1776_flask-1:latest"
in_docker = pytest.mark.parametrize("engine", ["docker"], indirect=True)
PYTHON = "{}.{}".format(*sys.version_info)


@pytest.fixture(autouse=True)
def needs(bwrap):
    need_module("swebench")


@pytest.fixture
def image(tmp_path):
    """An image's files, whose repository holds the fix on a branch, and a build product."""
    testbed = make_repo(tmp_path / "image/testbed", PROJECT | {".gitignore": "*.so\nbuild/\n"})
    git(testbed, "checkout", "-qb", "future")
    git(write(testbed, {"calc.py": "THE_FIX\n"}), "commit", "-qam", "THE_FIX")
    git(testbed, "checkout", "-q", "main")
    write(testbed, {"built.so": "binary"} | {f"build/{n}.o": "" for n in range(250)})
    return testbed.parent


@pytest.fixture
def record(image):
    return RECORD | {"base_commit": git(image / "testbed", "rev-parse", "HEAD").decode().strip()}


@pytest.fixture
def installed(engine, image, git_root):
    """The engine, with the image under its official name and under the new record's."""
    shutil.copytree(git_root, image, symlinks=True, dirs_exist_ok=True)
    programs = 'pytest() { [ "$*" = "-rA t.sh" ] && sh "$2"; }; python() { :; }'
    write(image, {"root/.bashrc": f"{programs}; export -f pytest python\n"})
    if engine.name != "apptainer":
        engine.image(image, f"docker.io/{OFFICIAL}")
        engine.run("tag", f"docker.io/{OFFICIAL}", "docker.io/own/sweb.eval.1", check=True)
    return engine


def load(tmp_path, record, recipe=None):
    recipes = recipe and write_lines(
        tmp_path / "r.jsonl", [{"instance_id": RECORD["instance_id"]} | recipe]
    )
    return load_tasks(write_lines(tmp_path / "tasks.jsonl", [record]), recipes=recipes)[0]


def new_format(record, command="sh t.sh"):
    tests = "grep -q 'a + b' calc.py && echo PASSED t.py::test_sum || echo FAILED t.py::test_sum"
    patch = new_file(
        "t.sh", f"{tests}\ntest -e built.so && rm build/1.o && echo PASSED t.py::test_zero"
    )
    script = (
        f"#!/bin/bash\nset -uxo pipefail\ncd /testbed\ngit checkout {record['base_commit']} "
        f".gitignore\ngit apply - <<'END'\n{patch}END\n"
        f": '>>>>> Start Test Output'\n{command}\n: '>>>>> End Test Output'\n"
    )
    own = {"image": "own/sweb.eval.1", "eval_script": script, "log_parser": "parse_log_pytest"}
    return record | own | {"test_patch": patch, "eval_type": "pass_and_fail"}


@in_docker
def test_an_images_repository_keeps_its_build_and_loses_its_future(tmp_path, record, installed):
    site = prepare(load(tmp_path, record))
    assert (site.settings.sandbox.kind, site.settings.sandbox.workdir) == (
        f"docker:{OFFICIAL}",
        "/testbed",
    )
    assert not site.settings.sandbox.network
    assert (site.repo / "built.so").exists()
    assert git(site.repo, "status", "--short") == b""
    objects = git(site.repo, "cat-file", "--batch-all-objects", "--batch")
    assert b"a - b" in objects
    assert b"THE_FIX" not in objects + git(site.repo, "log", "--all", "--reflog")
    installed.run("rmi", OFFICIAL, check=True)
    assert prepare(load(tmp_path, record)).repo == site.repo


def test_an_unpacked_image_is_named_by_the_tasks_id(tmp_path, record, image):
    image.rename(tmp_path / record["instance_id"])
    settings = load_settings("default", {"sandbox.kind": f"rootfs:{tmp_path}/{{id}}"})
    site = prepare(load(tmp_path, record), settings)
    assert site.settings.sandbox.kind == f"rootfs:{tmp_path}/pallets__flask-1"
    assert git(site.repo, "branch", "--all") == b"* main\n"


def test_a_new_record_is_graded_by_its_own_script(tmp_path, record, installed, image):
    tasks = write_lines(tmp_path / "tasks.jsonl", [new_format(record)])
    out = tmp_path / "out"
    kind = installed.image(image) if installed.name == "apptainer" else installed.name
    assert main(["grade", str(tasks), "gold", "--check", f"--sandbox={kind}", f"--out={out}"]) == 0
    assert read_report(out)["resolved_ids"] == [record["instance_id"]]


def test_apptainer_is_given_the_images_address(tmp_path, record):
    wanted = load_settings("default", {"sandbox.kind": "apptainer:{image}"}).sandbox
    assert load(tmp_path, record).sandbox(wanted).kind == f"apptainer:docker://{OFFICIAL}"


@in_docker
def test_a_model_works_in_the_image_with_no_network_and_no_future(tmp_path, record, installed):
    tasks = write_lines(tmp_path / "tasks.jsonl", [new_format(record)])
    links = "echo links=$(grep -c : /proc/net/dev)."
    script = [bash(f"pwd; ls; git log --all --reflog -p; {links}"), bash(FIX), bash("submit")]
    with ScriptedServer("chat", script) as server:
        assert run_eval(tasks, server, tmp_path / "out", "--sandbox=docker") == 0
    assert read_report(tmp_path / "out")["resolved_ids"] == [record["instance_id"]]
    assert all(part in sent(server) for part in ("/testbed", "built.so", "return a - b"))
    assert not any(part in sent(server) for part in ("THE_FIX", "t.sh"))
    assert "links=1." in sent(server)


@in_docker
def test_grading_in_an_image_has_the_network(tmp_path, record, installed):
    task = load(tmp_path, new_format(record, "grep eth0 /proc/net/dev && sh t.sh"))
    assert grade(task, GOLD).resolved


@in_docker
def test_passes_printed_by_a_command_that_failed_do_not_count(tmp_path, record, installed):
    verdict = grade(load(tmp_path, new_format(record, "sh t.sh; false")), GOLD)
    assert (verdict.resolved, verdict.reason) == (False, "the tests gave no results")


@in_docker
def test_an_old_record_is_graded_by_its_projects_command(tmp_path, record, installed):
    task = load(tmp_path, record | {"test_patch": new_format(record)["test_patch"]})
    assert grade(task, GOLD).resolved
    assert grade(task, WRONG).reason == "failed: t.py::test_sum"


def test_what_cannot_be_run_or_graded_is_refused_at_once(tmp_path, record):
    for fields, kind, message in [
        ({}, "bwrap", "needs Docker, Podman or Apptainer.*--recipes"),
        ({"repo": "un/known"}, "docker:{image}", "nothing says how to test un/known"),
        ({"log_parser": "parse_nothing"}, "docker:{image}", "no log_parser named parse_nothing"),
    ]:
        with pytest.raises(InputError, match=message):
            prepare(
                load(tmp_path, record | fields), load_settings("default", {"sandbox.kind": kind})
            )
    assert not Path(os.environ["XDG_CACHE_HOME"]).exists()  # so nothing was built


def test_every_published_old_record_has_a_script():
    need_module("pyarrow")
    tasks = load_tasks(shared("data/swebench/verified.parquet"))
    scripts = {t.id: script_for_old_record(t.repo, t.version, t.test_patch) for t in tasks}
    assert "--parallel 1 auth_tests.test_validators\n" in scripts["django__django-11099"]
    assert (
        "pytest -rA astropy/modeling/tests/test_separable.py\n" in scripts["astropy__astropy-12907"]
    )


def test_a_recipe_from_git(tmp_path, record, image):
    recipe = {"git": str(image / "testbed"), "python": PYTHON, "test_command": "python t.py"}
    task = load(tmp_path, record | {"PASS_TO_PASS": ["t.py::test_zero", "[100%]"]}, recipe)
    assert grade(task, GOLD).reason == "failed: [100%]"
    task = load(tmp_path, record, recipe | {"pass_to_pass_missed_by_gold": ["[100%]"]})
    assert grade(task, GOLD).resolved
    assert grade(task, GOLD.replace("a + b", "3")).reason == "failed: t.py::test_zero"


@pytest.mark.exhaustive
def test_a_recipe_from_a_release_checks_its_hash(tmp_path, record, monkeypatch):
    backend = (
        "import os\n"
        "def prepare_metadata_for_build_wheel(folder, config_settings=None):\n"
        "    os.mkdir(f'{folder}/calc-1.0.dist-info')\n"
        "    with open(f'{folder}/calc-1.0.dist-info/METADATA', 'w') as file:\n"
        "        file.write('Metadata-Version: 2.1\\nName: calc\\nVersion: 1.0\\n')\n"
        "    return 'calc-1.0.dist-info'\n"
    )
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    source = write(
        tmp_path / "calc-1.0", PROJECT | {"pyproject.toml": project, "backend.py": backend}
    )
    with tarfile.open(release := tmp_path / "calc-1.0.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    recipe = {"package": "calc", "version": "1.0", "python": PYTHON, "test_command": "python t.py"}
    right = hashlib.sha256(release.read_bytes()).hexdigest()
    assert grade(load(tmp_path, record, recipe | {"sdist_sha256": right}), GOLD).resolved
    with pytest.raises(SandboxError, match="cannot download calc"):
        prepare(load(tmp_path, record, recipe | {"sdist_sha256": "0" * 64}))


@pytest.mark.parametrize(
    ("parser", "name", "log", "resolved"),
    [
        ("pytest", "test_a", "PASSED x.py::test_a", True),
        ("pytest", "test_a", "FAILED x.py::test_a\nPASSED y.py::test_a", False),
        ("django", "test_a (m.T)", "test_a (m.T)\nIt adds. ... ok", True),
        ("django", "It adds.", "test_a (m.T)\nIt adds. ... ok", True),
        ("django", "test_a (m.T)", "test_a (m.T)\nIt adds. ... FAIL", False),
    ],
)
def test_a_recipes_runner_may_name_tests_otherwise(parser, name, log, resolved):
    expected = Expected("a", "", "", f"parse_log_{parser}", "pass_and_fail", (name,), (), True)
    marked = f">>>>> Start Test Output\n{log}\n>>>>> End Test Output\n"
    assert judge_log(expected, marked).resolved == resolved


def test_a_broken_environment_is_not_the_patchs_failure():
    expected = Expected("a", "", "", "parse_log_pytest", "pass_and_fail", ("t",), (), False)
    with pytest.raises(SandboxError, match="network unreachable"):
        judge_log(expected, "Temporary failure in name resolution")


@pytest.mark.exhaustive
@in_docker
def test_the_official_harness_reads_our_predictions(tmp_path, record, installed):
    from swebench.harness.utils import get_predictions_from_file

    tasks = write_lines(tmp_path / "tasks.jsonl", [new_format(record)])
    assert main(["grade", str(tasks), "gold", f"--out={tmp_path}/out"]) == 0
    assert get_predictions_from_file(f"{tmp_path}/out/preds.jsonl", str(tasks), "test") == [
        {"instance_id": record["instance_id"], "model_name_or_path": "gold", "model_patch": GOLD}
    ]
