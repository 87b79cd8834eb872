"""What a report says of how it was made, and the figures that need no prices."""

import json

import pytest

from handrail import __version__
from handrail.cli import main
from handrail.messages import Usage
from tests.evaluation.support import own_tasks, read_report, run_eval, solve
from tests.scripting import bash, fix_with
from tests.servers import ScriptedServer


@pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])
def test_a_run_records_the_model_that_the_server_names(project, protocol):
    result, _ = fix_with([bash("submit", served="snapshot-7")], project, protocol)
    assert result.served_models == ["snapshot-7"]


def test_a_report_and_a_comparison_say_what_produced_them(tmp_path, capsys):
    def reply(body):
        name = f"snapshot-{'ISSUE-b' in json.dumps(body):d}"
        return solve(body, served=name, usage=Usage(input=1000, output=50))

    for out, issue in (("one", "ISSUE-b."), ("two", "ISSUE-b, reworded.")):
        tasks = own_tasks(tmp_path, "a", {"id": "b", "issue": issue})
        with ScriptedServer("chat", reply) as server:
            assert run_eval(tasks, server, tmp_path / out, "--sandbox=host") == 0
    one, two = (read_report(tmp_path / out)["provenance"] for out in ("one", "two"))
    assert one["served_models"] == ["snapshot-0", "snapshot-1"]
    assert one["handrail_versions"][0].startswith(f"{__version__}+") and one["dataset"] == "tasks"
    assert one["dataset_hash"] != two["dataset_hash"]
    capsys.readouterr()
    assert main(["compare", str(tmp_path / "one"), "--markdown"]) == 0
    printed = capsys.readouterr().out
    assert "| 2.0 | 2,100 | - |" in printed and "served by snapshot-0, snapshot-1" in printed
