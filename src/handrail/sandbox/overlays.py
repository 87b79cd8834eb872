"""Throwaway writable layers for bubblewrap, which can mount them itself only from version 0.11."""

import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Literal

Method = Literal["native", "nested"]

# Relative paths keep commas and colons out of the mount's options.
_MOUNT_THEN_RUN = """mount=$1; shift
while [ "$1" != -- ]; do
    (cd "$1" && "$mount" -n -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,userxattr \
        overlay merged) || exit
    shift
done
shift; exec "$@"
"""


class Overlays:
    """The layers of one start of a sandbox. Their changes are kept in `scratch` for the next."""

    def __init__(self, bwrap: str, scratch: Path, method: Method | None) -> None:
        self._bwrap = bwrap
        self._scratch = scratch
        self._method = method
        self.uppers: dict[str, Path] = {}  # where the changes are, by the path inside

    def can_cover(self, source: Path) -> bool:
        if not self._method or not source.is_dir():
            return False
        # Linux refuses a folder that holds the changes, or has another mount inside it.
        real = source.resolve()
        inner = (self._scratch.resolve(), *self._mount_points)
        return not any(f"{path}".startswith(f"{real}/") for path in inner)

    @functools.cached_property
    def _mount_points(self) -> list[str]:
        lines = os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")[:-1]
        escaped = (line.split(" ")[4] for line in lines)
        return [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), p) for p in escaped]

    def cover(self, source: Path, target: str) -> list[str]:
        """Bubblewrap's arguments to show `source` at `target`, under a layer."""
        folder = self._scratch / "overlays" / folder_name(target)
        for name in ("upper", "work", "merged"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        upper = self.uppers[target] = folder / "upper"
        if self._method == "native":
            work = folder / "work"
            return ["--overlay-src", str(source), "--overlay", str(upper), str(work), target]
        (folder / "lower").unlink(missing_ok=True)
        (folder / "lower").symlink_to(source)
        return ["--bind", str(folder / "merged"), target]

    def command(self, as_root: bool = False) -> list[str]:
        """How to start bubblewrap, once every layer has been named.

        An old one runs inside another, which mounts the layers. Nothing of the project runs in
        the outer one. `unshare` would not do, since Ubuntu grants namespaces program by program.
        """
        if self._method != "nested" or not self.uppers:
            return [self._bwrap, *(_as_user(0, 0) if as_root else ())]
        outer = [self._bwrap, *_as_user(0, 0), "--cap-add", "ALL", "--dev-bind", "/", "/"]
        mount = shutil.which("mount", path=os.defpath) or shutil.which("mount") or "/bin/mount"
        folders = [str(upper.parent) for upper in self.uppers.values()]
        inner = [self._bwrap, *(_as_user(0, 0) if as_root else _as_user(os.getuid(), os.getgid()))]
        return [*outer, "/bin/sh", "-c", _MOUNT_THEN_RUN, "sh", mount, *folders, "--", *inner]


def folder_name(target: str) -> str:
    """A short name for the scratch folder that belongs to a path inside."""
    return hashlib.sha256(os.fsencode(target)).hexdigest()[:16]


def _as_user(user: int, group: int) -> list[str]:
    return ["--unshare-user", "--uid", str(user), "--gid", str(group)]


@functools.cache
def working_method(bwrap: str, scratch: Path) -> Method | None:
    """How overlays can be mounted here, or None if they cannot.

    Both methods need Linux 5.11, and a file system at `scratch` that can hold the changes.
    """
    for method in ("native", "nested"):
        with tempfile.TemporaryDirectory(dir=scratch) as probe:
            (lower := Path(probe, "lower")).mkdir()
            overlays = Overlays(bwrap, Path(probe), method)
            layer = overlays.cover(lower, str(lower))
            command = [*overlays.command(), "--unshare-all", "--ro-bind", "/", "/", *layer, "true"]
            if subprocess.run(command, capture_output=True).returncode == 0:
                return method
    return None
