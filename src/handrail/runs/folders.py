"""Makes and opens the folders of runs."""

import contextlib
import re
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

from handrail.errors import InputError
from handrail.repository.removal import empty_out, remove_tree
from handrail.runs import events
from handrail.runs.log import LOG_NAME, LogWriter, read_events
from handrail.state_folders import runs_folder

STORE_NAME = "checkpoints"
WORK_NAME = "work"
ATTEMPTS_NAME = "attempts"
PUBLISHED_NAME = "published"  # the forge's base commit, which a --pr run starts from
# All that a run puts in its folder, as patterns. The log comes last, since it marks a run.
OWN_NAMES = (
    *(STORE_NAME, WORK_NAME, ATTEMPTS_NAME, PUBLISHED_NAME, "patch.diff", "patch-[0-9]*.diff"),
    *("result.json", "applied.jsonl", "reserve", ".gitignore", LOG_NAME),
)


def existing_run(path: Path) -> Path:
    path = path.expanduser().resolve()
    next(read_events(path))
    return path.parent if path.is_file() else path


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[LogWriter]:
    """Opens the log, and leaves it open unless the block fails."""
    try:
        log = LogWriter(folder)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    try:
        yield log
    except BaseException:
        log.close()
        raise


@contextlib.contextmanager
def new_run(out: Path | None, repo: Path) -> Iterator[tuple[Path, LogWriter]]:
    try:
        if out is None:
            runs_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            project = re.sub(r"[^\w.-]+", "-", repo.name)[:40]
            name = f"{secrets.token_hex(4)}-{project}-{time.strftime('%Y%m%d-%H%M%S')}"
            (out := runs_folder() / name).mkdir(mode=0o700)
        folder = out.expanduser().resolve()
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot make the folder {out or runs_folder()}: {error.strerror}"
        ) from None
    if any(folder.iterdir()) and not _is_false_start(folder):
        advice = "resume it or " if _read(folder) else ""
        raise InputError(f"{folder} is not empty; {advice}choose another --out")
    with writing(folder) as log:
        with contextlib.suppress(PermissionError):  # a mounted folder may be someone else's
            folder.chmod(0o700)
        if _has_base(folder):
            remove_tree(folder / PUBLISHED_NAME)
        log.clear()
        remove_tree(folder / STORE_NAME)
        remove_tree(folder / ATTEMPTS_NAME)
        empty_out(folder / WORK_NAME)
        if folder.is_relative_to(repo):
            (folder / ".gitignore").write_text("*\n")
        yield folder, log


def _is_false_start(folder: Path) -> bool:
    """Whether the folder holds only a run that never got a reply, and so may be used again."""
    if not (log := _read(folder)):
        names = {entry.name for entry in folder.iterdir()} - {"reserve", ".gitignore"}
        return names == {LOG_NAME} and (folder / LOG_NAME).stat().st_size == 0
    if isinstance(log[-1], events.Stopped) and (folder / WORK_NAME).exists():
        return False  # a stopped run has removed its work/, so this one is the user's
    return not has_reply(folder)


def has_reply(folder: Path) -> bool:
    """Whether a run, or any of its attempts, has had a reply, which may have been paid for."""
    attempts = (folder / ATTEMPTS_NAME).glob("*")
    log = _read(folder)
    is_answered = any(isinstance(event, events.Replied | events.Charged) for event in log)
    bills = [event.bill for event in log if isinstance(event, events.Metered)]
    was_killed_in_request = bool(bills and bills[-1])
    return is_answered or was_killed_in_request or any(map(has_reply, attempts))


def _has_base(folder: Path) -> bool:
    return any(isinstance(event, events.Started) and event.base for event in _read(folder))


def _read(folder: Path) -> list[events.Event]:
    try:
        return list(read_events(folder))
    except InputError:
        return []
