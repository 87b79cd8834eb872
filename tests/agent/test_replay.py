import tarfile

import pytest

import handrail
from handrail.analysis.reading import read_transcript
from tests.scripting import FIX, bash, events_of, fix_with, write_script
from tests.support import shared


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_recorded_root_is_mapped_to_ours(project, tmp_path, sandbox, preset):
    actions = [
        "open /a__b/calc.py",
        'cat "/a__b/calc.py"; echo /a__bc /x/a__b',
        FIX,
        "exit_cost",
    ]
    model = write_script(tmp_path / "run.traj", *actions, root="/a__b")
    result = handrail.fix("issue", project, model=model, preset=preset, sandbox=sandbox)
    assert (result.stop_reason, result.replayed) == ("out_of_replies", True)
    first, second, _ = events_of(result.run, "observed")
    assert first.exit_code == 0
    assert second.text.endswith("a - b\n/a__bc /x/a__b")
    assert result.files == ["calc.py"]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_our_own_runs_replay(project, preset):
    first, _ = fix_with([bash("ls", FIX), bash("submit")], project)
    again = handrail.fix(
        "issue", project, model=f"replay/{first.run}", preset=preset, sandbox="host"
    )
    assert (again.stop_reason, again.steps, again.patch) == ("submitted", 2, first.patch)


def test_both_versions_of_swe_agents_format_replay(tmp_path):
    with tarfile.open(shared("data/runs/sweagent-samples.tar.xz")) as archive:
        for member in archive:
            if member.name.endswith(".traj"):
                (tmp_path / member.name.split("/")[-1]).write_bytes(
                    archive.extractfile(member).read()
                )
    trajectories = [read_transcript(path) for path in tmp_path.rglob("*.traj")]
    assert len(trajectories) == 7
    assert all(each.root.startswith("/") for each in trajectories)
    assert all("submit" in each.steps[-1].actions[0].call.arguments for each in trajectories)
