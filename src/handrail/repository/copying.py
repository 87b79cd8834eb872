"""Copies the files of a user's folder."""

import contextlib
import math
import os
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from handrail.errors import SandboxError
from handrail.repository import programs
from handrail.repository.git import as_input

_FEWEST_IN_A_BATCH = 1000
_MOST_BATCHES = 8


def size_within(path: str, most_files: int, most_bytes: int) -> int | None:
    """The bytes in a file or folder, or None as soon as it is found to be over a limit."""
    waiting = [path]
    size = 0
    while waiting and most_files >= 0 and size <= most_bytes:
        entry = waiting.pop()
        with contextlib.suppress(OSError):
            size += os.lstat(entry).st_size
            if os.path.isdir(entry) and not os.path.islink(entry):
                inside = os.listdir(entry)
                most_files -= len(inside)
                waiting += (f"{entry}/{name}" for name in inside)
    return size if most_files >= 0 and size <= most_bytes else None


def copy_entries(
    origin: Path, tree: Path, files: list[str], others: list[str], masked: Collection[str]
) -> list[str]:
    """Copy `files`, and the files and folders in `others`.

    Returns the unreadable paths. A path in `masked` becomes an empty file.
    """
    expanded = list(_expand(origin, others))
    for name in [*files, *expanded]:
        if name in masked:
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).touch()
    size = max(_FEWEST_IN_A_BATCH, math.ceil(len(files) / min(os.cpu_count() or 1, _MOST_BATCHES)))
    # Folders stay in one batch with their files, since one may be read-only.
    batches = [*(files[start : start + size] for start in range(0, len(files), size)), expanded]
    batches = [[name for name in batch if name not in masked] for batch in batches]
    jobs = [partial(_copy_batch, origin, tree, batch) for batch in batches if batch]
    return [name for missing in programs.side_by_side(jobs) for name in missing]


def _copy_batch(origin: Path, tree: Path, entries: list[str]) -> list[str]:
    # tar is several times faster than a loop here, and leaves Python free to load the model's SDK.
    pipe = (
        'tar -c -b 128 -f - -C "$0" --no-recursion --null -T - | '
        'tar -x -b 128 -B -p -o -f - -C "$1"'
    )
    done = programs.run(
        ["sh", "-c", pipe, origin, tree],
        input=as_input([f"./{name}" for name in entries]),
        env={"PATH": os.environ["PATH"], "COPYFILE_DISABLE": "1"},
    )
    missing = [name for name in entries if done.stderr and not os.path.lexists(tree / name)]
    if done.returncode or any(os.access(origin / name, os.R_OK) for name in missing):
        cause = done.stderr.decode(errors="replace").partition("\n")[0]
        raise SandboxError(f"cannot copy {origin}: {cause}")
    return missing


def _expand(origin: Path, entries: list[str]) -> Iterator[str]:
    for name in entries:
        path = f"{origin}/{name}"
        if os.path.islink(path) or os.path.isfile(path):
            yield name
        elif os.path.isdir(path) and os.access(path, os.R_OK):
            yield name
            yield from _expand(origin, [f"{name}/{entry}" for entry in os.listdir(path)])


def relocate_virtualenv(origin: Path, tree: Path, name: str) -> None:
    """Point a copied virtualenv's scripts at the copy, or its pip would change the original."""
    old = os.fsencode(origin / name)
    new = os.fsencode(tree / name)
    for script in (tree / name).glob("bin/*"):
        if script.is_file() and not script.is_symlink() and script.stat().st_size < 20_000:
            script.write_bytes(script.read_bytes().replace(old, new))
