"""Reads a recorded run, whichever agent wrote it."""

import json
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from handrail.analysis.readers.atif import read_atif
from handrail.analysis.readers.mini import read_mini
from handrail.analysis.readers.own import read_own
from handrail.analysis.readers.swe_agent import read_swe_agent
from handrail.analysis.transcript import Transcript
from handrail.errors import InputError, trying_to

_MOST_BYTES = 256 << 20
_FORMATS = "Handrail, SWE-agent, mini-swe-agent or ATIF"


def read_transcript(path: Path) -> Transcript:
    with reading(path):
        if path.is_dir() or path.suffix.lower() == ".jsonl":
            return read_own(path)
        match data := read_json(path):
            case {"trajectory": list()}:
                transcript = read_swe_agent(data)
            case {"messages": list(), "info": dict()}:
                transcript = read_mini(data)
            case {"steps": list(), "agent": dict()}:
                transcript = read_atif(data)
            case _:
                raise InputError(f"{path} is not a run of {_FORMATS}")
    if transcript.agent in ("swe-agent", "mini-swe-agent") and not transcript.task_id:
        transcript.task_id = re.sub(r"(\.traj)?(\.json)?$", "", path.name)
    return transcript


def read_bytes(path: Path) -> bytes:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
        raise InputError(f"{path} is not a regular file")
    if re.search(r"\.(tar|tgz|gz|xz|bz2|zst|zip)$", path.name):
        raise InputError(f"{path} is an archive; unpack it first")
    if status.st_size > _MOST_BYTES:
        raise InputError(f"{path} is over 256 MB, the limit for a recorded run")
    return path.read_bytes()


def read_json(path: Path) -> Any:
    data = read_bytes(path)
    try:
        return json.loads(data)
    except ValueError as error:
        cause = f"is not JSON ({error})" if data else "is empty"
        raise InputError(f"{path} {cause}") from None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever goes wrong with a file's contents into one line that names it."""
    try:
        with trying_to(f"read {path}"):
            yield
    except KeyError as error:
        raise InputError(f"{path} is damaged: {error} is missing") from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise InputError(f"{path} is damaged: a part of it has the wrong shape") from None
