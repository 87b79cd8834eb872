"""A batch that release 0.1 left half done goes on with the same command, in any later release.

One of its tasks is finished, one was stopped after its edit, and one was not begun. The replies
were scripted.
"""

import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import handrail
from handrail.evaluation.tasks.own import OwnTask
from handrail.evaluation.tasks.swe_bench import SweBenchTask
from tests.evaluation.support import lines, read_report
from tests.scripting import bash, model_flags, sent
from tests.servers import ScriptedServer

COMMAND = ["eval", "tasks.jsonl", "--out=batch", "--check", "--workers=1", "--max-steps=9"]
SCRIPT = [bash("submit"), bash("sed -i 's/n . n/n + n/' main.py"), bash("submit")]
# What a later release might do: the file, and the text to add after a line of it.
ADDITIONS = [
    ("config/interface.py", "class InterfaceSettings(", "    novelty: bool = False"),
    ("config/sandbox.py", "class SandboxSettings(", "    novelty: tuple[int, ...] = (1,)"),
    ("config/presets/default.toml", "[interface]", "novelty = true"),
    ("config/presets/default.toml", "commands = [", '"next", "prev",'),
    ("config/presets/default.toml", 'system = """', "A new sentence."),
    ("evaluation/task.py", "    issue: Filled", "    novelty: int = 7"),
]


@pytest.fixture
def batch(tmp_path, bwrap):
    with tarfile.open(Path(__file__).with_name("format-1-unfinished-batch.tar.gz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    return tmp_path / "batch"


@pytest.fixture
def later_release(tmp_path, monkeypatch):
    package = shutil.copytree(Path(handrail.__file__).parent, tmp_path / "later/handrail")
    for name, line, addition in ADDITIONS:
        text = (package / name).read_text()
        end = text.index("\n", text.index(line)) + 1
        (package / name).write_text(f"{text[:end]}{addition}\n{text[end:]}")
    monkeypatch.setenv("PYTHONPATH", str(package.parent))


def go_on(batch, *flags):
    with ScriptedServer("chat", SCRIPT) as server:
        command = [sys.executable, "-m", "handrail", *COMMAND, *model_flags(server), *flags]
        done = subprocess.run(command, cwd=batch.parent, capture_output=True, text=True)
    return done, server


def assert_it_finishes(batch):
    done, server = go_on(batch)
    assert done.returncode == 0, done.stdout + done.stderr
    assert read_report(batch)["resolved_instances"] == len(server.requests) == 3
    assert "return n + n" in sent(server, 0)  # the stopped run went on from its edit
    [checks] = batch.glob("checks/*/results.jsonl")
    assert len(lines(checks)) == 3  # no task was checked again
    return server


def test_it_goes_on(batch):
    assert_it_finishes(batch)


def test_it_goes_on_as_it_began_after_settings_and_task_fields_are_added(batch, later_release):
    server = assert_it_finishes(batch)
    assert "A new sentence." not in sent(server)
    interface = lines(batch / "runs/Python_waiting/events.jsonl")[0]["settings"]["interface"]
    assert (interface["novelty"], "next" in interface["commands"]) == (False, False)
    assert go_on(batch)[0].returncode == 0


def test_a_new_setting_that_the_user_changes_is_refused(batch, later_release):
    done, server = go_on(batch, "--set=interface.novelty=true")
    assert (done.returncode, server.requests) == (2, [])
    assert "interface.novelty: false -> true" in done.stderr


def test_the_other_kinds_of_task_keep_their_fingerprints():
    own = {"id": "a", "issue": "b", "repo": "https://example.com/r", "test_command": "true"}
    assert OwnTask(**own, commit="0" * 40).fingerprint == "f6b98a18674b8fb7"
    swe = {"instance_id": "a", "problem_statement": "b", "repo": "o/r", "base_commit": "c"}
    recipe = {"instance_id": "a", "python": "3.9", "test_command": "pytest"}
    task = SweBenchTask(**swe, FAIL_TO_PASS=["t"], PASS_TO_PASS=[], recipe=recipe)
    assert task.fingerprint == "acdd57c005726051"
