"""Folders that are built once, and then shared by every run on this machine."""

import fcntl
import subprocess
from collections.abc import Callable
from pathlib import Path

import platformdirs

from handrail.errors import SandboxError
from handrail.evaluation.fingerprints import digest
from handrail.repository.removal import remove_tree
from handrail.runs.log import folder_name
from handrail.secrets.excerpts import excerpt

_BUILD_SECONDS = 3600


def cached(name: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills. It is built where it stays, as a virtualenv must be."""
    home = platformdirs.user_cache_path("handrail").resolve()
    entry = home / "environments" / f"{folder_name(name)[:80]}-{digest(key)}"
    folder = entry / "content"
    ready = entry / "ready"
    try:
        home.mkdir(parents=True, exist_ok=True)
        if home.stat().st_mode & 0o077:  # it holds copies of private repositories
            home.chmod(0o700)
        if ready.exists() and folder.exists():
            return folder
        entry.mkdir(parents=True, exist_ok=True)
        with (entry / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (ready.exists() and folder.exists()):
                ready.unlink(missing_ok=True)
                remove_tree(folder)
                folder.mkdir()
                build(folder)
                ready.touch()
    except OSError as error:
        raise SandboxError(f"cannot build {name}: {error}") from error
    return folder


def discard(folder: Path, if_built_after: float) -> None:
    """Removes a folder of `cached`. An older one may be in another batch's use."""
    if (ready := folder.with_name("ready")).stat().st_mtime > if_built_after:
        ready.unlink()
        remove_tree(folder.parent)


def run_program(what: str, *command: str | Path, output: int = subprocess.PIPE) -> None:
    """Runs one step of a build. `output` is a file descriptor for its standard output."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            timeout=_BUILD_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SandboxError(f"cannot {what}: it took over an hour") from None
    if done.returncode:
        said = (done.stderr or done.stdout or b"").decode(errors="replace").strip().splitlines()
        end = " | ".join(said[-3:])
        raise SandboxError(f"cannot {what}: {excerpt(end, max(0, len(end) - 600), len(end))}")
