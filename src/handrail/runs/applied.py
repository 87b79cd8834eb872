"""Records where a run's patch was applied, which the files no longer show once they change."""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import NamedTuple

_NAME = "applied.jsonl"


class Application(NamedTuple):
    place: str  # a folder, or a branch's full name
    head: str | None = None  # the commit that the place was at afterwards
    is_committed: bool = False  # that commit holds the patch
    is_undone: bool = False


def digest(patch: bytes) -> str:
    return hashlib.sha256(patch).hexdigest()


def record(run: Path, patch_digest: str, application: Application) -> None:
    with contextlib.suppress(OSError), (run / _NAME).open("a") as file:  # it may be read-only
        file.write(json.dumps([patch_digest, *application]) + "\n")


def applications(run: Path, patch: bytes) -> list[Application]:
    """The latest in each place, unless it was undone."""
    wanted = digest(patch)
    latest = {}
    with contextlib.suppress(OSError, ValueError):
        for patch_digest, *fields in map(json.loads, (run / _NAME).read_bytes().splitlines()):
            if patch_digest == wanted:
                application = Application(*fields)
                latest[application.place] = application
    return [application for application in latest.values() if not application.is_undone]
