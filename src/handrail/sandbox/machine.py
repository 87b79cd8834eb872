"""Chooses what a sandbox shows of this machine: its system and toolchains, but no credentials."""

import contextlib
import functools
import glob
import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Literal

from handrail.sandbox import toolchains
from handrail.secrets.files import find_credentials, holds_installed_packages, is_credentials_file

# An empty folder is writable. A private one is under a throwaway writable layer.
View = Literal["empty", "private", "read"]

SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /nix /gnu /snap /sys /var/lib/gems".split()
# The parts of the system where people, and not only its packages, put files.
SEARCHED = ["/etc", "/opt", "/usr/local"]
# A sandbox started by root could read these, since it owns them.
SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private")
_PACKAGED_PROGRAMS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
_TOO_WIDE = ("/tmp", "/run", "/var", "/var/tmp", "/proc", "/dev", "/usr/local")
_WINDOWS_DRIVE = re.compile(r"/mnt/[a-z]/")  # under WSL; slow to search, and of no use inside
_STORE_DEPTH = 2  # enough for a clone's .git/config or a virtualenv's pip.conf
_CERTIFICATES = "$PIP_CERT $SSL_CERT_FILE $REQUESTS_CA_BUNDLE $CURL_CA_BUNDLE $NODE_EXTRA_CA_CERTS"
_INSTALLED = frozenset("include lib lib64 libexec pkg pkgs share src test".split())
_PACKAGES = [
    "*-packages",
    *(f"{prefix}lib/python3*/*-packages" for prefix in ("", "*/", "versions/*/", "*/envs/*/")),
]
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


def system_folders() -> list[Path]:
    return [Path(name) for name in SYSTEM if os.path.exists(name)]


def unseen_link_target(link: Path) -> Path | None:
    """Where a link in the system first leads out of it, if it ends at a file."""
    path = link
    for _ in range(_MOST_LINKS):
        if not (path.is_symlink() and path.is_file()):
            break
        path = Path(os.path.normpath(path.parent / path.readlink()))
        if not any(path.is_relative_to(top) for top in SYSTEM):
            return path
    return None


def can_be_home(folder: Path) -> bool:
    """Whether an empty folder can stand here without hiding the system."""
    if any(folder.is_relative_to(top) for top in SEARCHED):
        return os.path.isdir(folder) and str(folder) not in SEARCHED and folder.resolve() == folder
    return folder != Path("/") and not any(folder.is_relative_to(top) for top in SYSTEM)


def toolchain_views(env: Mapping[str, str], project: Path, has_layers: bool) -> dict[Path, View]:
    """What to mount besides the system and the project. Outer folders come first."""
    home = Path(env["HOME"])
    too_wide = {home, *home.parents, home / ".local", *map(Path, [*SYSTEM, *_TOO_WIDE])}
    too_wide |= {path.resolve() for path in too_wide}
    wanted: dict[Path, View] = {}
    for path, view in _wanted(env, project, has_layers):
        real = Path(os.path.realpath(path))
        if {path, real} & too_wide or (path.is_relative_to(project) and not is_installation(real)):
            continue
        if view != "empty" and os.path.exists(real):
            wanted[path] = wanted[real] = view
        elif view != "read" and can_be_home(path) and not is_installation(real):
            wanted[path] = "empty"  # the tool may write there, as it could outside
    wanted[home] = "empty"
    return _without_needless(wanted, project)


def _wanted(env: Mapping[str, str], project: Path, has_layers: bool) -> Iterator[tuple[Path, View]]:
    """Yield each path with how to show it. If a path comes twice, the later one wins."""
    for folder in dict.fromkeys(toolchains.expand("$PATH", env)):
        is_of_windows = "WSL_DISTRO_NAME" in os.environ and _WINDOWS_DRIVE.match(str(folder))
        if str(folder) not in _PACKAGED_PROGRAMS and not is_of_windows:
            is_trusted = not folder.is_relative_to(project)
            yield from ((path, "read") for path in needed_by(folder, is_trusted))
    for tool in toolchains.TOOLCHAINS.values():
        yield from ((path, "read") for path in toolchains.expand(tool.programs, env))
        yield from ((path, "read") for path in toolchains.settings_files(tool, env))
    yield from ((path, "read") for path in toolchains.expand(_CERTIFICATES, env))
    for tool in toolchains.TOOLCHAINS.values():
        yield from ((path, "private") for path in toolchains.stores(tool, env))
        for path in toolchains.expand(tool.caches, env):
            yield path, "private" if has_layers else "empty"
    for name in toolchains.HOMES:
        yield from ((path, "empty") for path in toolchains.expand(f"${name}", env))


def _without_needless(wanted: Mapping[Path, View], project: Path) -> dict[Path, View]:
    system: dict[Path, View] = dict.fromkeys(system_folders(), "read")
    chosen: dict[Path, View] = {}
    for path in sorted(wanted):
        view = wanted[path]
        outer = next((p for p in path.parents if p in chosen or p in system), Path("/"))
        around = chosen.get(outer) or system.get(outer)
        if around in ("read", "private"):
            # A link in a folder that is shown leads to the real path, which has its own entry.
            unlinked = outer.resolve() / path.relative_to(outer)
            is_plain = os.path.isdir(path) and path.resolve() == unlinked and not outer.is_symlink()
            is_needed = is_plain and view not in ("read", around)
        else:
            is_needed = view != "empty" or around != "empty"
        if is_needed and not path.is_relative_to(project):
            chosen[path] = view
    return chosen


def installed_packages(names: Collection[str], views: Mapping[Path, View]) -> set[Path]:
    """The packages and modules with these names, in every Python that the sandbox would show."""
    if not names:
        return set()
    tops = [Path("/usr"), Path("/opt"), *(path for path, view in views.items() if view != "empty")]
    found: set[Path] = set()
    for folder in (each for top in tops for pattern in _PACKAGES for each in top.glob(pattern)):
        for name in names:
            compiled = folder.glob(f"__pycache__/{name.removesuffix('.py')}.*.pyc")
            found.update(filter(os.path.exists, [folder / name, *compiled]))
    # A link is followed in the sandbox too, so its target is what must be covered.
    real = {path.resolve() for path in found}
    return {path for path in real if any(map(path.is_relative_to, tops))}


def credentials_in_view(
    env: Mapping[str, str], views: Mapping[Path, View], covered: Collection[Path]
) -> list[Path]:
    """The credentials files that the sandbox would show, except those under `covered` folders."""
    depths = {Path(name): math.inf for name in SEARCHED if not os.path.islink(name)}
    tools = toolchains.TOOLCHAINS.values()
    stores = {os.path.realpath(store) for tool in tools for store in toolchains.stores(tool, env)}
    for path, view in views.items():
        if view == "read" or is_installation(path):
            depths[path] = math.inf
        elif view == "private" and os.path.realpath(path) in stores:
            depths[path] = _STORE_DEPTH
    elsewhere = {str(path) for path in (*views, *covered)}

    def is_skipped(top: Path, folder: str) -> bool:
        parent, _, name = folder.rpartition("/")
        return (
            folder in elsewhere
            or folder.count("/") - str(top).count("/") > depths[top]
            or (name in _INSTALLED and is_installation(Path(parent)))
        )

    found = [top for top in depths if is_credentials_file(top)]
    for top in depths:
        if not holds_installed_packages(str(top)):
            found += find_credentials(top, functools.partial(is_skipped, top))
    return [file for file in found if not any(map(file.is_relative_to, covered))]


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
