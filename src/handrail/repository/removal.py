"""Removes what a run leaves behind."""

import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from handrail.repository.folder import locked


def remove_tree(folder: Path) -> None:
    """Remove a folder, even where the model or an overlay left parts of it read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, folders, _ in os.walk(folder):
        for name in folders:
            path = os.path.join(parent, name)
            if not os.path.islink(path) and os.lstat(path).st_uid == os.getuid():
                os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder, by its real path. Those that killed processes left are removed first."""
    # A lock on a folder may not reach another machine that shares it.
    prefix = f"handrail-{zlib.crc32(os.fsencode(os.uname().nodename)):08x}-"
    for other in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with suppress(OSError), locked(other, wait=False) as has_lock:
            if has_lock and not other.is_symlink() and other.stat().st_uid == os.geteuid():
                remove_tree(other)
    new = Path(tempfile.mkdtemp(prefix="new-")).resolve()
    with locked(new):
        # It takes its name only now, so that nobody finds it unlocked.
        folder = new.rename(new.with_name(prefix + new.name.removeprefix("new-")))
        try:
            yield folder
        finally:
            remove_tree(folder)


def empty_out(folder: Path) -> None:
    """Clear a folder in which the `tar` or `git` of a killed run may still be writing."""
    if folder.exists():
        aside = Path(tempfile.mkdtemp(dir=folder.parent))
        old = folder.rename(aside / aside.name)
        remove_tree(old)
        # Files written meanwhile may be left in it. They go when the folder is next removed.
        aside.rename(folder)
