"""Finds the user's runs: the latest of a repository, or one by the start of its name."""

import contextlib
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from handrail.errors import InputError
from handrail.printable import listed
from handrail.private_files import make_private_folder
from handrail.runs.log import LOG_NAME, read_start
from handrail.state_folders import links_folder, runs_folder

_SHORTEST_NAME = 4
_OTHER_AGENTS = ("mcp", "session")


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


def forget(folder: Path) -> None:
    _link(folder).unlink(missing_ok=True)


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
            is_own = started.settings["model"]["name"] not in _OTHER_AGENTS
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
    path, text = Path(name).expanduser(), os.fspath(name)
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
