"""Sandboxes made with bubblewrap: on this machine's system, or on an unpacked image."""

import functools
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from abc import abstractmethod
from pathlib import Path
from typing import Literal

from handrail.config.sandbox import SandboxSettings
from handrail.errors import InputError
from handrail.sandbox import machine
from handrail.sandbox.cgroups import Cgroup
from handrail.sandbox.environment import image_environment, local_environment
from handrail.sandbox.launcher import Launcher, Layout, Mount

_MASK = "# Handrail hides this file, since it holds credentials.\n"
_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev")
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_RESOLVER = Path("/etc/resolv.conf")
_IMAGE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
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


@functools.cache
def why_unusable() -> str | None:
    """Why bubblewrap does not work on this machine, or None if it does."""
    if sys.platform != "linux":
        return "bubblewrap needs Linux"
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed (try: apt install bubblewrap)"
    probe = subprocess.run(
        ["bwrap", "--ro-bind", "/", "/", *_ISOLATION, "true"], capture_output=True, text=True
    )
    if not probe.returncode:
        return None
    problem = f"bubblewrap does not work here ({probe.stderr.strip()})"
    if "mount proc" in probe.stderr:
        # Showing the container's own /proc instead would show its other processes' arguments.
        return f"{problem}. Linux refuses that where parts of /proc are masked, as in a container"
    if _APPARMOR_SWITCH.exists() and _APPARMOR_SWITCH.read_text().strip() == "1":
        program = os.path.realpath(_program())
        profile = f'abi <abi/4.0>, profile bwrap "{program}" flags=(unconfined) {{ userns, }}'
        problem += (
            ". AppArmor denies it user namespaces. To allow them, run "
            f"`echo {shlex.quote(profile)} | sudo tee /etc/apparmor.d/bwrap` "
            "and then `sudo apparmor_parser -r /etc/apparmor.d/bwrap`"
        )
    return problem


def has_overlays(scratch: Path) -> bool:
    return working_method(_program(), scratch) is not None


@functools.cache
def _can_size_tmpfs(program: str) -> bool:
    return b"--size" in subprocess.run([program, "--help"], capture_output=True).stdout


def _program() -> str:
    return shutil.which("bwrap") or "bwrap"


class _Bubblewrap(Launcher):
    control = "/run/handrail"
    # The supervisor's folder is apart, so that it works on when a command has filled /run.
    memory_folders = ("/dev/shm", "/run", control)
    _as_root = False

    def __init__(self, settings: SandboxSettings, layout: Layout) -> None:
        super().__init__(settings, layout)
        self._cgroup = Cgroup(self.limits.memory, self.limits.processes)
        self._overlays: dict[str, Path] = {}
        if not has_overlays(layout.scratch):
            self.notes.append(
                "Overlays do not work here, so package stores and large ignored folders are "
                "read-only in the sandbox, and caches start empty."
            )

    def overlays(self) -> dict[str, Path]:
        return self._overlays

    @abstractmethod
    def _system(self, network: bool) -> tuple[list[str], list[Mount], dict[str, str]]:
        """The arguments, mounts and variables that make the system around the project."""

    def command(self, network: bool) -> tuple[list[str], dict[str, str]]:
        arguments, mounts, env = self._system(network)
        mounts.append(Mount(self.scratch_folder("tmp"), "/tmp", "write"))
        mounts.append(Mount(self.scratch_folder("var-tmp"), "/var/tmp", "write"))
        mounts += self.project_mounts()
        method = working_method(_program(), self.layout.scratch)
        overlays = Overlays(_program(), self.layout.scratch, method)
        argv = [*_ISOLATION, *self._memory_mounts(), *arguments]
        if network:
            argv.append("--share-net")
        # A mount hides what is below it, so the outer ones go first.
        for mount in sorted(mounts, key=lambda mount: len(Path(mount.target).parts)):
            if mount.access == "private" and overlays.can_cover(mount.source):
                argv += overlays.cover(mount.source, mount.target)
            else:
                bind = "--bind" if mount.access == "write" else "--ro-bind"
                argv += [bind, str(mount.source), mount.target]
        self._overlays = overlays.uppers
        self.writable |= {mount.source: mount.target for mount in mounts if mount.access == "write"}
        self.writable |= {upper: target for target, upper in overlays.uppers.items()}
        argv += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", self.root]
        return [*self._cgroup.prefix, *overlays.command(self._as_root), *argv], env

    def _memory_mounts(self) -> list[str]:
        arguments = []
        for folder in self.memory_folders:
            if _can_size_tmpfs(_program()):
                arguments += ["--size", str(self.limits.memory_folder)]
            arguments += ["--tmpfs", folder]
        return arguments

    def close(self) -> None:
        self._cgroup.close()


class LocalBubblewrap(_Bubblewrap):
    """This machine's system and toolchains, read-only, and nothing else of the user's."""

    def _system(self, network: bool) -> tuple[list[str], list[Mount], dict[str, str]]:
        env = local_environment(self.settings, self.layout, network)
        arguments = []
        mounts = []
        for folder in machine.system_folders():
            if folder.is_symlink():
                arguments += ["--symlink", os.readlink(folder), str(folder)]
            else:
                mounts.append(Mount(folder, str(folder)))
        for secret in filter(os.path.exists, machine.SECRETS):
            empty = self.scratch_folder("empty") if os.path.isdir(secret) else Path(os.devnull)
            mounts.append(Mount(empty, secret))
        if network and (target := machine.unseen_link_target(_RESOLVER)):
            mounts.append(Mount(_RESOLVER.resolve(), str(target)))
        if not machine.can_be_home(Path(env["HOME"])):
            env["HOME"] = "/home/handrail"
        views = machine.toolchain_views(env, self.layout.origin, has_overlays(self.layout.scratch))
        mounts.append(Mount(self.scratch_folder("home"), env["HOME"], "write"))
        for path, view in views.items():
            if view != "empty":
                mounts.append(Mount(path, str(path), view))
            elif path != Path(env["HOME"]):
                empty = self.scratch_folder(f"homes/{folder_name(str(path))}")
                mounts.append(Mount(empty, str(path), "write"))
        for copy in machine.installed_packages(self.settings.hide_packages, views):
            (blank := self.layout.scratch / "blank").touch()
            cover = self.scratch_folder("empty") if copy.is_dir() else blank
            mounts.append(Mount(cover, str(copy)))
        if self.settings.mask_env_files:
            covered = [Path(m.target) for m in self.project_mounts()] + [
                *map(Path, machine.SECRETS)
            ]
            (mask := self.layout.scratch / "mask").write_text(_MASK)
            hidden = machine.credentials_in_view(env, views, covered)
            mounts += (Mount(mask, str(file)) for file in hidden)
        return arguments, mounts, env


class RootFolder(_Bubblewrap):
    """An unpacked image, which is never changed."""

    _as_root = True

    def _system(self, network: bool) -> tuple[list[str], list[Mount], dict[str, str]]:
        image = Path(self.settings.kind.partition(":")[2]).expanduser().resolve()
        if not os.path.lexists(image / "bin"):
            raise InputError(f"{image} is not an unpacked image: it has no /bin")
        arguments = []
        mounts = []
        for entry in sorted(image.iterdir()):
            if entry.name in ("proc", "dev", "sys", "run", "tmp"):
                continue
            if entry.is_symlink():
                arguments += ["--symlink", os.readlink(entry), f"/{entry.name}"]
            elif entry.is_file() or (os.access(entry, os.R_OK) and any(entry.iterdir())):
                mounts.append(Mount(entry, f"/{entry.name}", "private"))
        if not any(mount.target == "/root" for mount in mounts):
            mounts.append(Mount(self.scratch_folder("home"), "/root", "write"))
        if not os.path.lexists(image / "var/tmp"):
            mounts = [mount for mount in mounts if mount.target != "/var"]
        if network and (image / "etc/resolv.conf").is_file():
            mounts.append(Mount(_RESOLVER, "/etc/resolv.conf"))
        env = {"PATH": _IMAGE_PATH, "HOME": "/root", "LANG": "C.UTF-8"}
        return arguments, mounts, env | image_environment(self.settings)


class Overlays:
    """The throwaway layers of one start of a sandbox, whose changes stay in `scratch` for the next.

    Bubblewrap can mount them itself only from version 0.11.
    """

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
