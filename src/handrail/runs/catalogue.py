"""The user's runs: finds them, says where each stands, and deletes those safe to lose."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from handrail.errors import HandrailError, InputError
from handrail.printable import listed
from handrail.runs.folder import RunFolder
from handrail.runs.log import LOG_NAME, is_being_written, read_start
from handrail.site.tree import was_left_live
from handrail.storage import links_folder, make_private_folder, runs_folder

_SHORTEST_NAME = 4
_DAY = 24 * 3600


@dataclass(frozen=True)
class KnownRun:
    folder: Path
    repo: Path
    issue: str
    is_own: bool  # our agent's, and not one that another agent drove
    written: float


def remember(folder: Path) -> None:
    """Let a run outside the usual folder be found too."""
    folder = folder.expanduser().resolve()
    with contextlib.suppress(OSError):  # then it can still be named by its path
        make_private_folder(links_folder())
        _link(folder).symlink_to(folder)


def _link(folder: Path) -> Path:
    return links_folder() / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]


def _folders() -> set[Path]:
    logs = (log for top in (runs_folder(), links_folder()) for log in top.glob(f"*/{LOG_NAME}"))
    return {log.parent.resolve() for log in logs}


def known_runs(repo: Path | None) -> list[KnownRun]:
    """Those on this folder or one inside it, or else all. The latest is first."""
    runs = []
    for folder in _folders():
        with contextlib.suppress(InputError, OSError):
            started = read_start(folder)
            is_own = not started.driver
            written = (folder / LOG_NAME).stat().st_mtime
            runs.append(KnownRun(folder, Path(started.repo), started.issue, is_own, written))
    runs.sort(key=lambda run: run.written, reverse=True)
    return [run for run in runs if not repo or run.repo.is_relative_to(repo)]


def latest(repo: Path) -> Path:
    if not (runs := [run for run in known_runs(repo) if run.is_own]):
        raise InputError(f"{repo} has no runs yet; name a RUN, or start one with handrail fix")
    return runs[0].folder


def find(name: str | os.PathLike[str]) -> Path:
    """A path that exists, or else the one run whose folder's name starts so, or else that path."""
    path = Path(name).expanduser()
    text = os.fspath(name)
    if os.path.lexists(path) or "/" in text:
        return path
    found = sorted(folder for folder in _folders() if folder.name.startswith(text))
    found = [folder for folder in found if folder.name == text] or found
    if len(found) > 1:
        names = listed([short_name(folder) for folder in found])
        raise InputError(f"{len(found)} runs have a name that starts with {text}: {names}")
    return found[0] if found else path


def short_name(folder: Path) -> str:
    """The shortest name by which `find` gives this run, or else its path."""
    others = {each.name for each in _folders() if each != folder}
    if folder.parent == runs_folder().resolve():
        for length in range(_SHORTEST_NAME, len(folder.name) + 1):
            name = folder.name[:length]
            if not (any(other.startswith(name) for other in others) or os.path.lexists(name)):
                return name
    return str(folder)


PatchStatus = Literal["none", "applied", "not applied"]


@dataclass(frozen=True)
class Overview:
    """A row of `handrail runs`."""

    folder: Path
    repo: Path
    issue: str
    written: float
    size: int
    is_live: bool
    outcome: str
    patch: PatchStatus
    verdict: str | None
    cost: float | None


def overview(folder: Path) -> Overview:
    run = RunFolder(folder)
    is_live = is_being_written(folder)
    written = run.log_file.stat().st_mtime
    is_whole = run.read_up_to_damage()
    state = run.state
    if not is_whole:
        outcome = "damaged"
    elif is_live:
        outcome = "live"
    elif state.stopped:
        outcome = state.stopped.reason
    else:
        outcome = "killed"
    return Overview(
        folder,
        Path(state.started.repo),
        state.started.issue,
        written,
        _size(folder),
        is_live,
        outcome,
        _patch_status(run) if is_whole else "not applied",
        state.evidence.verdict if state.evidence else None,
        run.spent().cost,
    )


def _patch_status(run: RunFolder) -> PatchStatus:
    is_undecided = run.attempts() and not run.state.baseline
    # Each of these may hold work that no patch has.
    if is_undecided or any(was_left_live(each.work) for each in (run, *run.attempts())):
        return "not applied"
    with contextlib.suppress(HandrailError, OSError):
        # A follow-up that changed nothing leaves the patch before it as the run's latest.
        patches = [run.saved_patch(), *reversed(run.earlier_patches())]
        latest = next((patch for patch in patches if patch.strip()), None)
        if not latest:
            return "none"
        if run.is_kept_elsewhere(latest):
            return "applied"
    return "not applied"


def _has_only_copy(shown: Overview) -> bool:
    """Whether deleting the run would lose a patch, or the work of the user's that one took back."""
    if shown.patch == "not applied":
        return True
    run = RunFolder(shown.folder)
    try:
        if run.state.stopped and run.state.stopped.takes_back:
            return True
        patches = run.earlier_patches()
        if not run.state.abandoned:  # under --attempts, the others failed the check
            patches += [attempt.saved_patch() for attempt in run.attempts()]
        return not all(run.is_kept_elsewhere(patch) for patch in set(patches) if patch.strip())
    except (HandrailError, OSError):
        return True


def _size(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):  # a live run's files come and go
                size += os.lstat(f"{parent}/{name}").st_size
    return size


def prunable(runs: Sequence[Overview], are_named: bool, days: int) -> list[Overview]:
    """`runs` has the latest first."""
    latest = {run.repo: run for run in reversed(runs)}.values()
    old = [run for run in runs if not run.is_live and run.written < time.time() - days * _DAY]
    if are_named:
        return old
    usual = [run for run in old if run.folder.parent == runs_folder().resolve()]
    return [run for run in usual if run not in latest and not _has_only_copy(run)]


def delete(shown: Overview) -> bool:
    """False if it has been resumed since it was shown."""
    run = RunFolder(shown.folder)
    with run.log_file.open("rb") as log:
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        if os.fstat(log.fileno()).st_mtime != shown.written:
            return False
        run.delete(was_killed=shown.outcome == "killed")
    with contextlib.suppress(OSError):
        run.path.rmdir()
    _link(run.path).unlink(missing_ok=True)
    return True
