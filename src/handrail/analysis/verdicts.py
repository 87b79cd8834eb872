"""Finds out whether a run was resolved, from the files that graders leave beside it."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from handrail.analysis.readers.formats import read_bytes, read_json, reading
from handrail.errors import InputError
from handrail.runs.log import LOG_NAME, folder_name

# Of `handrail eval` (the first is written as it goes), SWE-bench and its leaderboard.
VERDICT_FILES = (
    "results.jsonl",
    "report.json",
    "results.json",
    "results/results.json",
    "per_instance_details.json",
)
HARBOR_TRAJECTORY = "agent/trajectory.json"  # in the folder of a trial
_TRIAL_DEPTH = 4
_STATUSES = ("resolved", "unresolved", "error", "stopped", "sound", "broken")
_CONTAINERS = ("runs", "trajs", "trajectories", "agent")


@dataclass
class Verdicts:
    by_task: dict[str, bool] = field(default_factory=dict)
    others: bool | None = None  # for a task that it does not name
    task: str | None = None  # where the file is about one run, which may not know its own task
    problem: str | None = None  # with a part of the file, which was left out
    tampered: set[str] = field(default_factory=set)  # tasks whose patch interferes with its tests

    def of(self, task: str | None) -> bool | None:
        return self.by_task.get(self.task or task or "", self.others)


def folders_up_to_batch(log: Path, task: str | None) -> Iterator[Path]:
    """The folders from a run's own up to its batch's, which is the last."""
    own = folder_name(task or "")
    trial = trial_folder(log)
    for folder in log.parents:
        yield folder
        is_run = log == folder / LOG_NAME or (trial and folder.is_relative_to(trial))
        if not is_run and folder.name not in (own, task, *_CONTAINERS):
            return


def trial_folder(log: Path) -> Path | None:
    """The Harbor trial that holds this file: in its `agent` folder, or among its artifacts."""
    if log.match(HARBOR_TRAJECTORY):
        return log.parents[1]
    return next(filter(_is_trial, log.parents[:_TRIAL_DEPTH]), None)


def _is_trial(folder: Path) -> bool:
    """A job's result.json may name its trials too, but it also counts them."""
    text = head_and_tail(folder / "result.json")
    return b'"trial_name"' in text and b'"n_total_trials"' not in text


def verdict_files(folder: Path) -> list[Path]:
    files = [folder / name for name in VERDICT_FILES]
    if (folder / HARBOR_TRAJECTORY).exists() or _is_trial(folder):
        files.append(folder / "result.json")
    # SWE-bench names its summary MODEL.RUN_ID.json.
    files += (
        each
        for each in sorted(folder.glob("*.*.json"))
        if not is_named_as_run(each.name) and b'"resolved_' in head_and_tail(each)
    )
    return [file for file in files if file.is_file()]


def head_and_tail(file: Path) -> bytes:
    """The first and last 4 KB of a file, which are enough to tell its format."""
    if not file.is_file():
        return b""
    with contextlib.suppress(OSError), file.open("rb") as stream:
        head = stream.read(4096)
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - 4096))
        return head + stream.read()
    return b""


def is_named_as_run(name: str) -> bool:
    return bool(re.search(r"\.(traj|traj\.json|atif\.json)$|(^|\.)trajectory[^/]*\.json$", name))


def read_verdicts(file: Path) -> Verdicts | None:
    """The verdicts in a file, or None if it holds something else."""
    with reading(file):
        if file.suffix.lower() == ".jsonl":
            return _from_lines(file)
        return _from_json(read_json(file), file)


def _from_lines(file: Path) -> Verdicts | None:
    """`handrail eval` appends a line for each result, so a task's last line counts."""
    try:
        lines = read_bytes(file).decode("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    statuses = {}
    tampering = {}
    unread = []
    problem = None
    for number, line in enumerate(lines, 1):
        try:
            row = json.loads(line) if line.strip() else None
        except ValueError:
            if number < len(lines):
                raise InputError(f"line {number} of {file} is not JSON") from None
            problem = f"the last line of {file} was cut short"
            break
        if isinstance(row, dict) and "id" in row and row.get("status") in _STATUSES:
            statuses[str(row["id"])] = row["status"]
            tampering[str(row["id"])] = row.get("tampering")
        elif row is not None:
            unread.append(number)
    if not statuses:
        return None
    if unread:
        problem = (
            f"{len(unread)} of the lines of {file}, from line {unread[0]}: each needs an id, "
            "and a status such as resolved or unresolved"
        )
    graded = {id: s == "resolved" for id, s in statuses.items() if s in ("resolved", "unresolved")}
    return Verdicts(graded, problem=problem, tampered=set(filter(tampering.get, tampering)))


def _from_json(data: Any, file: Path) -> Verdicts | None:
    match data:
        case {"resolved_ids": list(resolved)} | {"resolved": list(resolved)}:
            if not all(isinstance(id, str) for id in resolved):
                raise InputError(f"{file} lists something other than ids as resolved")
            failed = data.get("unresolved_ids", data.get("unresolved"))
            if not isinstance(failed, list):  # it lists only successes
                return Verdicts(dict.fromkeys(resolved, True), others=False)
            failed = [*failed, *data.get("empty_patch_ids", ())]
            by_task = dict.fromkeys(failed, False) | dict.fromkeys(resolved, True)
            return Verdicts(by_task, tampered=set(data.get("tampered_ids", ())))
        case {"task_name": str(task), "trial_name": _}:
            reward = ((data.get("verifier_result") or {}).get("rewards") or {}).get("reward")
            return Verdicts({} if reward is None else {task: reward >= 1}, task=task)
        case dict() if data and all(isinstance(v, dict) and "resolved" in v for v in data.values()):
            known = {id: each["resolved"] for id, each in data.items()}
            return Verdicts({id: each for id, each in known.items() if isinstance(each, bool)})
    return None
