"""Reads tasks from a data set or a file, chooses among them, and reads predictions for them."""

import difflib
import os
import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from handrail.errors import InputError
from handrail.evaluation.recipes import Recipe
from handrail.evaluation.records import hub_files, read_records
from handrail.evaluation.task import Task
from handrail.evaluation.tasks.harnessed import HarnessedTask
from handrail.evaluation.tasks.humanevalfix import HumanEvalFixTask
from handrail.evaluation.tasks.own import OwnTask
from handrail.evaluation.tasks.swe_bench import SweBenchTask
from handrail.evaluation.tasks.swe_bench_pro import ProTask
from handrail.evaluation.tasks.swe_rebench import RebenchTask, RebenchV2Task

_NAMED = {
    "full": ("SWE-bench/SWE-bench", None),
    "lite": ("SWE-bench/SWE-bench_Lite", None),
    "verified": ("SWE-bench/SWE-bench_Verified", None),
    "multilingual": ("SWE-bench/SWE-bench_Multilingual", None),
    "pro": ("ScaleAI/SWE-bench_Pro", None),
    "rebench": ("nebius/SWE-rebench-leaderboard", None),
    "humanevalfix-python": ("bigcode/humanevalpack", "python"),
    "humanevalfix-js": ("bigcode/humanevalpack", "js"),
    "humanevalfix-java": ("bigcode/humanevalpack", "java"),
}
_FILE_SUFFIXES = (".json", ".jsonl", ".parquet")
_Parsed = TypeVar("_Parsed", bound=BaseModel)

# By a field that only they have: the format, and the repository that runs it.
_NOT_RUN = {
    "test_cmds": ("SWE-bench-Live", "microsoft/SWE-bench-Live"),
    "fix_patch": ("Multi-SWE-bench", "multi-swe-bench/multi-swe-bench"),
    "expected_output_json": ("R2E-Gym", "R2E-Gym/R2E-Gym"),
}
_HARBOR = "`harbor run --agent handrail.harbor:Handrail`"

_MOST_PREDICTION_BYTES = 500 << 20


def load_tasks(
    dataset: str | os.PathLike[str],
    *,
    split: str = "test",
    recipes: str | os.PathLike[str] | None = None,
    harness: str | os.PathLike[str] | None = None,
) -> list[Task]:
    """`dataset` is a file or a name on the Hub. With `recipes`, only the tasks that have one.

    `harness` is a checkout of the authors' repository, for a benchmark that needs it.
    """
    checkout = Path(harness).expanduser().resolve() if harness else None
    known = _read_recipes(Path(recipes).expanduser()) if recipes else None
    tasks: dict[str, Task] = {}
    for file in _files(os.fspath(dataset), split):
        for number, record in enumerate(read_records(file), 1):
            record.pop("recipe", None)  # only the user's own is built on this machine
            if known is not None:
                if (recipe := known.get(str(record.get("instance_id")))) is None:
                    continue
                record["recipe"] = recipe
            try:
                task = _task(record, file, checkout)
                if task.id in tasks:
                    raise InputError(f"an earlier one has its id, {task.id}")
            except InputError as error:
                raise InputError(f"record {number} of {file}: {error}") from None
            tasks[task.id] = task
    if not tasks:
        which = f" that {recipes} names" if recipes else ""
        raise InputError(f"{dataset} holds no tasks{which}")
    return list(tasks.values())


def _files(dataset: str, split: str) -> list[Path]:
    path = Path(os.path.expanduser(dataset))
    if dataset.lower() in _NAMED and not path.is_file():
        repository, subset = _NAMED[dataset.lower()]
        return hub_files(repository, split, subset)
    if os.path.exists(path) or path.suffix.lower() in _FILE_SUFFIXES:
        _refuse_harbor_tasks(path)
        return [path]
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", dataset):
        return hub_files(dataset, split, None)
    raise InputError(f"{dataset} is not a file, an OWNER/NAME on the Hub, or {', '.join(_NAMED)}")


def _task(record: dict[str, Any], file: Path, harness: Path | None) -> Task:
    kind = _kind_of(record)
    if issubclass(kind, HarnessedTask):
        record["harness"] = harness  # never the record's own, since we run what is there
    task = _parse(kind, record)
    return task.pinned(file) if isinstance(task, OwnTask) else task


def _read_recipes(file: Path) -> dict[str, Recipe]:
    recipes = {}
    for number, record in enumerate(read_records(file), 1):
        try:
            recipe = _parse(Recipe, record)
            if recipe.package and not recipe.version:
                raise InputError("package needs version too")
        except InputError as error:
            raise InputError(f"record {number} of {file}: {error}") from None
        recipes[recipe.instance_id] = recipe
    return recipes


def _parse(kind: type[_Parsed], record: dict[str, Any]) -> _Parsed:
    try:
        return kind.model_validate(record)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    key = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        nearest = difflib.get_close_matches(key, kind.model_fields, 1, 0)[0]
        raise InputError(f"unknown field {key}; the nearest known one is {nearest}")
    if problem["type"] == "missing":
        raise InputError(f"{'.'.join(map(str, problem['loc']))} is missing")
    if isinstance(problem["input"], str) and not problem["input"].strip():
        raise InputError(f"{key} is empty")
    raise InputError(f"bad value for {key} ({problem['input']!r:.60}): {problem['msg']}")


def select(
    tasks: Sequence[Task],
    only: Sequence[str] = (),
    pattern: str | None = None,
    seed: int | None = None,
    part: str | None = None,
) -> list[Task]:
    """By id, then by a regular expression, then shuffled, then sliced as START:STOP[:STEP]."""
    ids = {task.id for task in tasks}
    for unknown in (name for name in only if name not in ids):
        nearest = difflib.get_close_matches(unknown, ids, 1, 0)[0]
        raise InputError(f"there is no task {unknown}; the nearest is {nearest}")
    wanted = set(only) or ids
    try:
        search = re.compile(pattern or "").search
    except re.error as error:
        raise InputError(f"--filter is not a regular expression: {error}") from None
    chosen = [task for task in tasks if task.id in wanted and search(task.id)]
    if seed is not None:
        chosen.sort(key=lambda task: task.id)  # so that the order of the file plays no part
        random.Random(seed).shuffle(chosen)
    if part:
        if not re.fullmatch(r"(-?\d+)?:(-?\d+)?(:-?[1-9]\d*)?", part):
            raise InputError(f"--slice takes START:STOP, such as 0:20, and got {part!r}")
        chosen = chosen[slice(*(int(bound) if bound else None for bound in part.split(":")))]
    if not chosen:
        raise InputError("no task is left after --only, --filter and --slice")
    return chosen


def _kind_of(record: dict[str, Any]) -> type[Task]:
    """Tells a record's format from its fields, and refuses those that Handrail does not run."""
    _refuse_others(record)
    if "buggy_solution" in record:
        if not re.match(r"(Python|JavaScript|Java)/", str(record.get("task_id"))):
            raise InputError("task_id must begin with Python/, JavaScript/ or Java/")
        return HumanEvalFixTask
    if "selected_test_files_to_run" in record:
        return ProTask
    if config := record.get("install_config"):
        is_second = "base_image_name" in str(config) or "swerebenchv2/" in _image(record)
        return RebenchV2Task if is_second else RebenchTask
    if record.keys() & {"FAIL_TO_PASS", "problem_statement"}:
        return SweBenchTask
    if "issue" in record or "repo" in record:
        return OwnTask
    if "test_command" in record:
        raise InputError("it is a recipe; name the data set, and give this file with --recipes")
    raise InputError(
        "it is not a task of SWE-bench or HumanEvalFix, nor one with id, repo, issue and "
        "test_command"
    )


def _image(record: dict[str, Any]) -> str:
    return str(record.get("image_name", ""))


def _refuse_others(record: dict[str, Any]) -> None:
    if "swesmith" in _image(record):
        raise InputError(
            "it is a task of SWE-smith, whose patch makes the bug, and which Handrail does not "
            "run; use the harness of github.com/SWE-bench/SWE-smith"
        )
    says_how = record.keys() & {"recipe", "eval_script", "test_command"}
    for field, (name, authors) in _NOT_RUN.items():
        if field in record and not says_how:
            raise InputError(
                f"it is a task of {name}, which Handrail does not run; use the harness of "
                f"github.com/{authors}, or {_HARBOR} if Harbor has the data set"
            )


def _refuse_harbor_tasks(path: Path) -> None:
    if path.name == "task.toml" or any(path.glob("task.toml")) or any(path.glob("*/task.toml")):
        raise InputError(f"{path} holds Harbor tasks; run them with {_HARBOR}")


class _Prediction(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    instance_id: str
    model_name_or_path: str = "unnamed"
    model_patch: str = ""


def read_predictions(source: str, tasks: Sequence[Task]) -> tuple[str, dict[str, bytes]]:
    """Their maker's name, and the patches by task. `source` is a file, or "gold"."""
    if source == "gold" and not os.path.isfile(source):
        if not (gold := {task.id: _encoded(task.gold) for task in tasks if task.gold is not None}):
            raise InputError("no task has a gold patch")
        return source, gold
    file = Path(source).expanduser()
    name = ""
    size = 0
    ids = {task.id for task in tasks}
    patches = dict[str, bytes]()
    for number, record in enumerate(read_records(file), 1):
        try:
            prediction = _prediction(record)
            if (id := prediction.instance_id) in patches:
                raise InputError(f"{id} has an earlier prediction; keep one")
            patch = _encoded(prediction.model_patch)
        except (InputError, UnicodeEncodeError) as error:
            raise InputError(f"record {number} of {file}: {error}") from None
        patches[id] = patch if id in ids else b""
        name = prediction.model_name_or_path
        if (size := size + len(patches[id])) > _MOST_PREDICTION_BYTES:
            raise InputError(f"the patches in {file} are over 500 MB; grade them in parts")
    if not ids & patches.keys():
        raise InputError(f"{file} has no prediction for any task of the data set")
    return name, patches


def _prediction(record: dict[str, Any]) -> _Prediction:
    if "prefix" in record:  # SWE-bench Pro's names
        theirs = {"model_patch": record.pop("patch", ""), "model_name_or_path": record["prefix"]}
        record = theirs | record
    # A null patch is an empty one, but a patch under another name must not be.
    others = [key for key in record if re.search(r"(?i)patch|diff|prediction", key)]
    if others and "model_patch" not in record:
        raise InputError(f"model_patch is missing; is {others[0]} meant to be it?")
    return _parse(_Prediction, record)


def _encoded(patch: str) -> bytes:
    return patch.encode("utf-8", "surrogateescape")
