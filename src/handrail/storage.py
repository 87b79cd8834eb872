"""Where Handrail keeps files for the user, and how it writes them: privately, whole, and alone."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TextIO

import platformdirs

from handrail.errors import InputError

_CLAIM_TRIES = 10


def runs_folder() -> Path:
    return platformdirs.user_state_path("handrail") / "runs"


def journals_folder() -> Path:
    return platformdirs.user_state_path("handrail") / "journals"


def writes_folder() -> Path:
    """Holds the record of each write to a user's folder, for `apply --undo`."""
    return platformdirs.user_state_path("handrail") / "writes"


def links_folder() -> Path:
    """Holds a link to each run that was given a folder of its own with --out."""
    return platformdirs.user_state_path("handrail") / "links"


def trust_folder() -> Path:
    return platformdirs.user_state_path("handrail") / "trusted"


def hooks_folder() -> Path:
    """Holds how the folder stood at the start of each session that `handrail hook` has seen."""
    return platformdirs.user_state_path("handrail") / "hooks"


def results_folder() -> Path:
    """Holds what checks remember of the starting files. It may be deleted at any time."""
    return platformdirs.user_cache_path("handrail") / "results"


def spares_folder() -> Path:
    """Holds the untouched files of large projects' copies. It may be deleted at any time."""
    return platformdirs.user_cache_path("handrail") / "spares"


def make_private_folder(folder: Path) -> None:
    """Each missing folder of the path is made with mode 700. Those that exist are left alone."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def open_private(file: Path) -> TextIO:
    """A new text file with mode 600, in place of any that has this name."""
    make_private_folder(file.parent)
    file.unlink(missing_ok=True)
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    return open(descriptor, "w", encoding="utf-8", errors="replace")


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the file's place unless the block fails."""
    draft = file.with_name(f".{file.name[:40]}.{os.getpid()}.draft")
    try:
        yield draft
        draft.replace(file)
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def claim(file: IO[Any], if_in_use: str) -> None:
    """Lock an open file until it is closed, or close it and raise InputError with this message."""
    # A killed process's child holds its locks until that starts its own program.
    for _ in range(_CLAIM_TRIES):
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.05)
    file.close()
    raise InputError(if_in_use)
