"""Finds what the programs on PATH need in order to run, and nothing else that lies near them."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

# A folder with one of these holds one toolchain and nothing else.
_SIGNS = (
    "pyvenv.cfg conda-meta shims Cellar lib/jvm.cfg pkg/tool bin/m2.conf lib/gradle-launcher-*"
).split()
_RELEASE = re.compile(r"\d+\.\d+")  # as in node-v22.1.0 or versions/3.12.4
# What toolchains put in a folder that they share with the user's own files, such as ~/.local.
_PARTS = (
    "lib/python3* lib/node_modules lib/ruby lib/perl5 lib/rustlib lib/gcc lib/clang lib/lib*.so*"
    " libexec/gcc include/python3* include/node include/c++ share/cmake* global/*/node_modules"
).split()
_MOST_LINKS = 20


def is_installation(folder: Path) -> bool:
    if os.path.exists(folder / ".git") and not os.path.exists(folder / "shims"):
        return False  # a project, though version managers are clones too
    is_release = _RELEASE.search(folder.name) and os.path.isdir(folder / "lib")
    return bool(is_release) or any(glob.glob(sign, root_dir=folder) for sign in _SIGNS)


def needed_by(programs: Path, is_trusted: bool) -> Iterator[Path]:
    """The paths that a folder on PATH needs.

    Links in an untrusted folder, such as a project's, are followed only to toolchains.
    """
    waiting = [programs]
    seen = {programs}
    if is_trusted:
        yield programs
    while waiting:
        folder = waiting.pop()
        yield from _around(folder)
        # Of another installation, only the interpreter matters: a virtualenv's is a link.
        for link in _links(folder, "*" if folder == programs else "python*"):
            for target in _targets(link):
                if is_trusted:
                    yield _package_folder(target) or target
                if target.parent not in seen:
                    seen.add(target.parent)
                    waiting.append(target.parent)


def _around(programs: Path) -> Iterator[Path]:
    for prefix in {programs.parent, Path(os.path.realpath(programs)).parent}:
        if is_installation(prefix):
            yield prefix
        else:
            for pattern in _PARTS:
                yield from (prefix / part for part in glob.glob(pattern, root_dir=prefix))


def _package_folder(program: Path) -> Path | None:
    return next((p for p in reversed(program.parents) if p.name == "node_modules"), None)


def _links(folder: Path, pattern: str) -> list[Path]:
    paths = (f"{folder}/{name}" for name in glob.glob(pattern, root_dir=folder))
    links = filter(os.path.islink, paths)
    return [Path(link) for link in links if os.path.isfile(link) and os.access(link, os.X_OK)]


def _targets(link: Path) -> Iterator[Path]:
    with contextlib.suppress(OSError):  # the last one is no link
        for _ in range(_MOST_LINKS):
            link = Path(os.path.normpath(link.parent / link.readlink()))
            yield link
