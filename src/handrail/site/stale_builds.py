"""Finds the project's own native libraries that were built before a patch changed their source."""

import posixpath
import shlex
from collections.abc import Iterable
from pathlib import PurePosixPath

from handrail.repository.folder import Folder
from handrail.site.dependencies import SIGNS_OF_AN_ENVIRONMENT, is_dependency
from handrail.site.site import Site

_SOURCES = tuple(".c .h .cc .hh .cpp .hpp .cxx .hxx .cu .cuh .pyx .pxd .pxi .rs .f .f90".split())
_LIBRARIES = ("*.so", "*.so.[0-9]*", "*.node", "*.pyd", "*.dylib")
# Installed packages, and the folders in which Cargo and CMake build dependencies.
_OTHERS_FOLDERS = ("node_modules", "site-packages", "dist-packages", "deps", "_deps")
_SECONDS = 120
_MOST_OUTPUT = 1 << 20


def is_native_source(path: str) -> bool:
    return path.lower().endswith(_SOURCES)


def stale_builds(site: Site, changed: Iterable[str]) -> list[str]:
    """The ignored native libraries that a command did not rebuild from the changed sources.

    Call it on a clean site, after the command. All paths are relative to the site's root.
    """
    if not (sources := [name for name in changed if is_native_source(name)]):
        return []
    if not (own := _own_libraries(site)):
        return []
    written = _written_after(site, sources[0])
    old = site.unrecorded(own - written)
    # Cargo rebuilds whatever it uses in its own folder, and writes a .d file when it does.
    targets = tuple(
        f"{folder}/"
        for name in written
        for folder in PurePosixPath(name).parents
        if name.endswith(".d") and folder.name == "target"
    )
    # A tool such as tox builds the same module in another place.
    rebuilt = {_module(name) for name in written if not name.endswith(".d")}
    stale = [name for name in old if _module(name) not in rebuilt and not name.startswith(targets)]
    if rebuilt & set(map(_module, own)):
        # An incremental build rightly skips the libraries that other sources make.
        return [name for name in stale if _module(name) in map(_module, sources)]
    return stale


def _own_libraries(site: Site) -> set[str]:
    skipped = _named(".git", *_OTHERS_FOLDERS)
    wanted = _named(*_LIBRARIES)
    signs = _named(*SIGNS_OF_AN_ENVIRONMENT)
    found = _find(site, f"{skipped} -prune -o {signs} -print -o -type f {wanted} -print")
    marks = {name for name in found if posixpath.basename(name) in SIGNS_OF_AN_ENVIRONMENT}
    environments = tuple(f"{posixpath.dirname(name)}/" for name in marks)
    return {
        name
        for name in found - marks
        if not name.startswith(environments)
        and not any(is_dependency(site.folder, str(up)) for up in PurePosixPath(name).parents[:-1])
    }


def _written_after(site: Site, source: str) -> set[str]:
    """The libraries and .d files that are newer than a source, or than the folder that lost it."""
    while source and not Folder(site.folder).stat(source):
        source = posixpath.dirname(source)
    # Installers keep or round a file's mtime, so use its ctime. BusyBox's find cannot.
    newer = "$(command find . -prune -cnewer . >/dev/null 2>&1 && echo -cnewer || echo -newer)"
    wanted = f"-type f {_named(*_LIBRARIES, '*.d')} {newer} {shlex.quote(f'./{source}')}"
    return _find(site, f"{_named('.git', 'node_modules')} -prune -o {wanted} -print")


def _find(site: Site, expression: str) -> set[str]:
    """Search inside the sandbox, since only it sees the mounted folders as the command did."""
    script = f"(cd {shlex.quote(site.root)} && command find . {expression}) 2>/dev/null || true"
    lines = site.run(script, _SECONDS, _MOST_OUTPUT, may_write=False).output.splitlines()
    return {line.removeprefix("./") for line in lines if line.startswith("./")}


def _named(*patterns: str) -> str:
    return rf"\( {' -o '.join(f'-name {shlex.quote(each)}' for each in patterns)} \)"


def _module(path: str) -> str:
    """The name that a source and its libraries share: `x` for x.c, libx.so and x.abi3.so."""
    return posixpath.basename(path).partition(".")[0].removeprefix("lib")
