"""Records are streamed, and a file past a limit is refused."""

import json
import random
import subprocess

import pytest

from handrail import InputError
from handrail.evaluation import datasets, load_tasks, records
from tests.evaluation.support import GOLD, own_tasks, read_report, write_lines
from tests.scripting import HANDRAIL


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_value_may_be_cut_anywhere_between_reads(tmp_path, monkeypatch, encoding):
    choose, file = random.Random(0), tmp_path / "a.json"
    parts = [True, False, -1.5e-7, 'é\n"' * 9, "😀", [None, {"a": []}], float("-inf")]
    wanted = [{"k": choose.choices(parts, k=4)} for _ in range(30)]
    for size in range(1, 40):
        monkeypatch.setattr(records, "_CHUNK", size)
        for text in ("\n".join(map(json.dumps, wanted)), json.dumps(wanted, indent=20)):
            file.write_text(text, encoding)
            assert list(records.read_records(file)) == wanted
    file.write_text('{"a": 1}\n' * 50 + "{oops}\n", encoding)
    with pytest.raises(InputError, match="line 51 column 2"):
        list(records.read_records(file))


def grade_with_little_memory(tmp_path, guesses):
    tasks, out = own_tasks(tmp_path, "a"), tmp_path / "out"
    command = [*HANDRAIL, "grade", tasks, guesses, "--sandbox=host", f"--out={out}"]
    limited = ["sh", "-c", 'ulimit -d 250000; exec "$@"', "sh", *command]
    return subprocess.run(limited, capture_output=True, text=True)


def test_an_endless_file_is_refused(tmp_path):
    done = grade_with_little_memory(tmp_path, "/dev/zero")
    assert (done.returncode, "is not JSON" in done.stderr) == (2, True)


@pytest.mark.exhaustive
def test_predictions_need_not_fit_in_memory(tmp_path):
    strays = ({"instance_id": n, "model_patch": "x" * 10**6} for n in range(300))
    guesses = [*strays, {"instance_id": "a", "model_patch": GOLD}]
    done = grade_with_little_memory(tmp_path, write_lines(tmp_path / "p.jsonl", guesses))
    assert done.returncode == 0, done.stderr
    assert read_report(tmp_path / "out")["resolved_ids"] == ["a"]
    (tmp_path / "p.jsonl").write_text(json.dumps(guesses))
    done = grade_with_little_memory(tmp_path, tmp_path / "p.jsonl")
    assert (done.returncode, "give it as JSONL" in done.stderr) == (2, True)
    (tmp_path / "p.jsonl").unlink()


def test_too_many_bytes_of_patches_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "_MOST_PREDICTION_BYTES", 10)
    guesses = write_lines(tmp_path / "p.jsonl", [{"instance_id": "a", "model_patch": GOLD}])
    with pytest.raises(InputError, match="grade them in parts"):
        datasets.read_predictions(str(guesses), load_tasks(own_tasks(tmp_path, "a")))
