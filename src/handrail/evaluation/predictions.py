"""Reads patches in the formats for predictions of SWE-bench and SWE-bench Pro."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from handrail.errors import InputError
from handrail.evaluation.datasets import parse
from handrail.evaluation.records import read_records
from handrail.evaluation.task import Task

_MOST_BYTES = 500 << 20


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
        if (size := size + len(patches[id])) > _MOST_BYTES:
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
    return parse(_Prediction, record)


def _encoded(patch: str) -> bytes:
    return patch.encode("utf-8", "surrogateescape")
