"""What only the command line once had, and the object that cancels."""

import handrail
from handrail.runs import catalogue
from tests.scripting import FIX, events_of, write_script


def test_an_issue_file_brings_its_images_and_the_run_is_listed(project, tmp_path):
    (tmp_path / "linked.png").write_bytes(b"\x89PNG one")
    (tmp_path / "given.gif").write_bytes(b"GIF8 two")
    (tmp_path / "issue.md").write_text("add is wrong: ![](linked.png)")
    result = handrail.fix(
        tmp_path / "issue.md",
        project,
        images=[tmp_path / "given.gif"],
        model=write_script(tmp_path / "a.traj", FIX, "submit"),
        sandbox="host",
        out=tmp_path / "run",
        settings={"agent.evidence": False},
    )
    [started] = events_of(result.run, "started")
    assert [image.media_type for image in started.images] == ["image/gif", "image/png"]
    assert catalogue.latest(project) == result.run


def test_one_object_stops_runs_by_its_deadline_or_when_it_is_set(project, tmp_path):
    model = write_script(tmp_path / "a.traj", FIX, "submit")
    late = handrail.Cancel(0)
    stopped = handrail.Cancel()
    stopped.set()
    runs = [
        handrail.start("add is wrong", project, model=model, sandbox="host", cancel=cancel)
        for cancel in (late, stopped)
    ]
    assert [run.result().stop_reason for run in runs] == ["time_limit", "interrupted"]
