"""What each format version stored still opens. The replies in these runs are scripted."""

import json
import tarfile
from pathlib import Path

import pytest

import handrail
from handrail.config.settings import load_settings
from handrail.evaluation import series
from handrail.runs import events
from tests.scripting import bash, cli, model_settings, sent
from tests.servers import ScriptedServer

MADE_IN = "/tmp/stored"
VERSIONS = range(1, max(events.FORMAT, series.FORMAT) + 1)


@pytest.fixture(params=VERSIONS)
def stored(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"format-{request.param}.tar.gz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    # Going on with a run needs its repository at the path that the log names.
    log = tmp_path / "run/events.jsonl"
    log.write_text(log.read_text().replace(MADE_IN, str(tmp_path)))
    return tmp_path


def printed(*arguments):
    done = cli(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_run_opens_whole(stored):
    run = stored / "run"
    assert printed("diff", run) == (run / "patch.diff").read_text()
    assert "+note" in printed("diff", run, "--at=3")
    found = json.loads(printed("analyze", run, "--json"))
    assert (found["steps"], found["edits"], found["bad_replies"]) == (4, 1, 1)
    assert found["cost"] == round(json.loads((run / "result.json").read_text())["cost"], 4)
    assert "Look first." in printed("export", run, "--format=atif")
    assert len(printed("export", run, "--format=sft").splitlines()) == 4
    printed("apply", run, "--repo", stored / "project")
    assert "a + b" in (stored / "project/calc.py").read_text()


@pytest.mark.parametrize("how", ["resume", "fork"])
def test_a_run_goes_on(stored, how):
    earlier = json.loads((stored / "run/result.json").read_text())
    with ScriptedServer(
        "messages", [bash("submit")], model=earlier["model"], check=False
    ) as server:
        settings = model_settings(server) | {"limits.steps": 9, "sandbox.kind": "host"}
        more = {"at": 4} if how == "fork" else {}
        result = getattr(handrail, how)(stored / "run", settings=settings, **more)
    assert "rm notes.txt" in sent(server)
    assert (result.stop_reason, result.steps, result.verified_after) == ("submitted", 5, True)
    assert result.files == ["calc.py"]
    assert earlier.keys() <= json.loads((result.run / "result.json").read_text()).keys()


def test_a_batch_opens_whole(stored):
    found = json.loads(printed("analyze", stored / "batch", "--json"))
    assert {run["task"]: run["resolved"] for run in found["by_run"]} == {
        "fixed": True,
        "left": False,
    }
    report = json.loads((stored / "batch/report.json").read_text())
    series.Series.read(stored / "batch").write_reports()
    assert report.items() <= json.loads((stored / "batch/report.json").read_text()).items()
    assert "50.0" in printed("compare", stored / "batch")


def test_settings_and_tasks_open(stored):
    settings = load_settings(stored / "preset.toml")
    assert (settings.interface.window, settings.model.prices.output) == (50, 10)
    assert handrail.Environment(stored / "tasks.jsonl").task_ids == ["fixed", "left"]


def unpacked(name, folder):
    """An archive of runs, with the paths in it moved to this folder."""
    with tarfile.open(Path(__file__).with_name(name)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    for file in [*folder.rglob("*.jsonl"), *folder.rglob("alternates")]:
        file.write_text(file.read_text().replace(MADE_IN, str(folder)))
    return folder
