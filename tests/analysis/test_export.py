import json
import os
import shutil
import subprocess

import pytest

from handrail.analysis.export import to_atif
from handrail.analysis.reading import read_transcript
from handrail.cli import main
from tests.analysis.samples import (
    ATTACK,
    OPEN,
    batch,
    data_of_page,
    own_log,
    runs_in,
    save,
    swe_agent,
)
from tests.analysis.test_reading import ATIF, MINI_STEPS, mini
from tests.scripting import bash, fix_with
from tests.servers import Raw
from tests.support import need

VALIDATE = """
import pathlib, sys
from harbor.models.trajectories import Trajectory
files = list(pathlib.Path(sys.argv[1]).rglob("*.json"))
print(len([Trajectory.model_validate_json(file.read_bytes()) for file in files]))
"""
# In pieces, so that no scanner takes them for real ones.
KEYS = ["sk-" + "ant-api03-a1B2" * 3, "ghp_" + "a1" * 18, "AKIA" + "A1" * 8, "hf_" + "aB" * 17]


@pytest.fixture
def export(capsys):
    def run(format, *arguments):
        assert main(["export", "--format", format, *map(str, arguments)]) == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return run


@pytest.fixture
def every_kind(tmp_path, real):
    folder = tmp_path / "in"
    files = [save(folder / f"{form}.traj.json", mini(form)) for form in MINI_STEPS]
    files += [save(folder / "other.json", ATIF), swe_agent(folder / "s.traj", [("cat x", ATTACK)])]
    files.append(save(folder / "unstarted.traj", {"trajectory": []}))
    return [real[0], own_log(folder / "session", [OPEN]), *files]


def steps_of(path):
    return [
        (
            (turn.thought, turn.reply.text, turn.reply.reasoning, turn.complaint),
            (turn.reply.usage, turn.reply.cost),
            [
                (a.call.name, a.call.arguments, a.output, a.exit_code, a.warnings, a.facts)
                for a in turn.actions
            ],
        )
        for turn in read_transcript(path).turns
    ]


def test_a_run_read_back_has_the_same_steps(tmp_path, every_kind, export):
    for original in every_kind:
        export("atif", original, "--out", tmp_path / "back.json")
        assert steps_of(tmp_path / "back.json") == steps_of(original)
        before, after = (runs_in(path)[0] for path in (original, tmp_path / "back.json"))
        for name in ("kinds", "rejected", "mends", "cost", "stop", "files", "title", "task"):
            assert getattr(before, name) == getattr(after, name), (original, name)


def test_harbor_validates_our_atif(tmp_path, every_kind, export):
    python = os.environ.get("HANDRAIL_TEST_HARBOR_PYTHON")
    need(python, "HANDRAIL_TEST_HARBOR_PYTHON, a Python that has harbor")
    export("atif", *every_kind, "--out", tmp_path / "out")
    done = subprocess.run(
        [python, "-c", VALIDATE, tmp_path / "out"], capture_output=True, text=True
    )
    assert done.stdout.strip() == str(len(every_kind)), done.stderr


def test_an_exported_batch_analyses_the_same(tmp_path, export, analyze):
    gold = batch(tmp_path / "in")
    export("atif", tmp_path / "in", "--out", tmp_path / "out")
    before, after = (analyze(tmp_path / side, "--dataset", gold) for side in ("in", "out"))
    assert before.pop("by_run") != after.pop("by_run")
    assert before == after


def test_a_name_cannot_lead_out_of_the_folder(tmp_path, export):
    own_log(tmp_path / "run", [OPEN], task_id="../../up")
    export("atif", tmp_path / "run", "--out", tmp_path / "a/b/out")
    assert [file.parent.name for file in tmp_path.rglob("*.atif.json")] == ["out"]


def said(message):
    content = message["content"] or ""
    calls = [(call["id"], call["function"]["name"]) for call in message.get("tool_calls", ())]
    more = message.get("tool_call_id"), message.get("reasoning_content")
    return message["role"], content, calls, more


def test_examples_hold_what_the_server_was_sent(real, export):
    folder, requests = real
    examples = export("sft", folder)
    del (requests := list(requests))[1]  # its reply had no action, and is not one to learn
    assert [example["metadata"]["step"] for example in examples] == [1, 2, 3, 4, 5, 6, 7]
    for example, request in zip(examples, requests, strict=True):
        assert list(map(said, example["messages"][:-1])) == list(map(said, request["messages"]))
        assert example["tools"] == request["tools"]
    assert "\n399\n" in json.dumps(examples[1]).replace("\\n", "\n")
    assert "\n399\n" not in json.dumps(examples[-1]).replace("\\n", "\n")  # masked by then
    assert examples[0]["messages"][-1]["reasoning_content"] == "Read it first."


def test_only_resolved_runs(tmp_path, export):
    batch(tmp_path)
    kept = [each["metadata"] for each in export("sft", tmp_path, "--resolved-only")]
    assert {(each["run"], each["exact"]) for each in kept} == {("one/a", False), ("two/b", False)}
    assert len(kept) == 8


def test_token_ids_pass_unless_they_would_spell_a_secret(project, export, monkeypatch):
    call = {
        "id": "c",
        "function": {"name": "bash", "arguments": '{"command": "echo hunter2-hunter2"}'},
    }
    choice = {
        "message": {"content": "Next.", "tool_calls": [call]},
        "token_ids": [5, 6],
        "logprobs": {"content": [{"logprob": -0.5}, {"logprob": -1.5}]},
    }
    answer = Raw({"choices": [choice], "prompt_token_ids": [1, 2]})
    run = fix_with([answer, bash("submit")], project)[0].run
    given = {"prompt_token_ids": [1, 2], "completion_token_ids": [5, 6], "logprobs": [-0.5, -1.5]}
    assert export("sft", run)[0].items() >= given.items()
    assert to_atif(run)["steps"][-2]["metrics"].items() >= given.items()
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2-hunter2")
    for format in ("sft", "atif"):
        text = json.dumps(export(format, run))
        assert "echo [redacted]" in text
        assert "hunter2" not in text
        assert "token_ids" not in text


@pytest.mark.parametrize(
    ("label", "secret"),
    [
        ("", "npm_" + "aB3dE6gH9" * 4),
        ("", "pypi-" + "AgEIcHlwaS5vcmc" + "aB3dE6gH9" * 7),
        ("", "sk_live_" + "aB3dE6gH9" * 3),
        ("aws_secret_access_key = ", "aB3dE6gH9/" * 4),
    ],
    ids=["npm", "pypi", "stripe", "aws"],
)
def test_no_part_of_a_secret_is_shared(tmp_path, export, label, secret):
    text = label + secret
    issue = f"{text:>{160 + len(secret) - 20}}".replace(" ", "x", 1)  # the title's end cuts it
    swe_agent(tmp_path / "runs/a.traj", [(f"echo {text}", text)], issue=issue, diff=f"+{text}\n")
    own_log(
        tmp_path / "runs/b",
        [("env", "p4ss-0f-0urs")],
        sandbox={"env": {"MY_TOKEN": "p4ss-0f-0urs"}},
    )
    assert main(["view", str(tmp_path / "runs"), "--html", str(tmp_path / "page.html")]) == 0
    shared = [json.dumps(export(format, tmp_path / "runs")) for format in ("atif", "sft")]
    for each in [*shared, data_of_page(tmp_path / "page.html")]:
        assert "[redacted]" in each
        assert secret[:16] not in each
        assert "p4ss-0f-0urs" not in each


@pytest.mark.parametrize(
    "command", ["view --html", "export --format=sft --out", "export --format=atif --out"]
)
def test_only_the_owner_can_read_what_is_written(tmp_path, command):
    name, *flags = command.split()
    swe_agent(tmp_path / "a.traj")
    (tmp_path / "old.json").touch(0o644)
    earlier = os.umask(0)
    try:
        for out in ("new/deep/out", "old.json"):
            assert main([name, str(tmp_path / "a.traj"), *flags, str(tmp_path / out)]) == 0
    finally:
        os.umask(earlier)
    for path in [*tmp_path.glob("new/**/*"), tmp_path / "new", tmp_path / "old.json"]:
        assert path.stat().st_mode & 0o777 == (0o700 if path.is_dir() else 0o600)


@pytest.mark.parametrize(
    "arguments",
    [
        "view one --dataset gold.json --html gold.json",
        "view one --dataset link.json --html gold.json",
        "view one --dataset gold.json --html link.json",
        "view one --results two/results.json --html two/results.json",
        "view run --html run/patch.diff",
        "view run --html run/checkpoints/HEAD",
        "export run --format=atif --out run/result.json",
        "export run --format=sft --out run/events.jsonl",
        "export one --results two/results.json --format=sft --out one/../two/results.json",
        "export one/a.traj two/results.json --format=sft --out two/results.json",
        "export one --format=atif --out one",
    ],
)
def test_no_output_replaces_an_input(tmp_path, monkeypatch, capsys, real, arguments):
    (tmp_path / "link.json").symlink_to(batch(tmp_path))
    save(tmp_path / "one/b.atif.json", ATIF)
    shutil.copytree(real[0], tmp_path / "run")
    monkeypatch.chdir(tmp_path)

    def files():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    before = files()
    assert main(arguments.split()) == 2
    assert "one of the files being read" in capsys.readouterr().err
    assert files() == before


@pytest.mark.parametrize("at_line_end", [True, False])
def test_a_log_that_was_cut_short_is_skipped_and_named(tmp_path, capsys, real, at_line_end):
    log = shutil.copytree(real[0], tmp_path / "runs/cut") / "events.jsonl"
    data = log.read_bytes()
    log.write_bytes(data[: data.rindex(b'{"type":"replied"') + (0 if at_line_end else 30)])
    named = f"{log} was cut short after step 6"
    assert main(["export", str(log), "--format=atif"]) == 2
    assert capsys.readouterr() == ("", f"handrail: {named}\n")
    own_log(tmp_path / "runs/whole", [OPEN])
    assert main(["export", str(tmp_path / "runs"), "--format=sft"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["metadata"]["run"].endswith("/whole")
    assert err.splitlines()[0] == f"Skipped: {named}"
    assert main(["analyze", str(log)]) == 0
    assert named in capsys.readouterr().err


def test_a_log_that_only_lacks_its_last_line_end_is_whole(tmp_path, export):
    log = own_log(tmp_path / "run", [OPEN]) / "events.jsonl"
    log.write_bytes(log.read_bytes().rstrip())
    assert export("atif", log)[0]["extra"]["handrail"]["stop_reason"] == "submitted"


def test_an_unfinished_run_is_exported_and_named(tmp_path, capsys):
    log = own_log(tmp_path / "run", [OPEN]) / "events.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    assert main(["export", str(log), "--format=atif"]) == 0
    out, err = capsys.readouterr()
    assert (len(json.loads(out)["steps"]), err) == (
        2,
        f"{log} is unfinished: it ends after step 1.\n",
    )
