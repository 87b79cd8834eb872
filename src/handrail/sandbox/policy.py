"""What a sandbox with no mounts may reach. It is rendered for Landlock or for Seatbelt."""

import contextlib
import json
import os
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from handrail.sandbox import machine

KIND = "seatbelt" if sys.platform == "darwin" else "landlock"
_SYSTEM = {
    "landlock": "/proc /etc/resolv.conf",
    "seatbelt": "/System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes"
    " /Library/Apple /Library/Developer /Library/Frameworks /Library/Java /Applications/Xcode.app"
    " /Library/Preferences/com.apple.dt.Xcode.plist /private/var/db/dyld /private/var/db/timezone"
    " /private/var/db/xcode_select_link /private/var/select /etc/resolv.conf",
}
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_PROFILE = """(version 1)
(deny default)
(allow process-exec process-fork file-read-metadata file-map-executable ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-regex #"^(hw|machdep|vm|sysctl)\\.|^kern\\.(os|max|arg|host|version|usrstack|boottime|ngroups|secure_kernel|sysv)"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read-data (literal "/"))
(allow file-read* file-write-data (subpath "/dev/fd"))
"""  # noqa: E501
_NETWORK = """(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.SystemConfiguration.configd"))
"""  # noqa: E501


@dataclass(frozen=True)
class Policy:
    """All paths are real ones. Whatever is not named is closed."""

    read: list[str]  # each with all that lies below it
    listed: list[str]  # folders whose names alone can be read
    write: list[str]
    network: bool

    @classmethod
    def of(
        cls,
        shown: Iterable[Path],
        private: Collection[Path],
        hidden: Collection[Path],
        write: Iterable[Path],
        network: bool,
    ) -> "Policy":
        """The system and the `shown` paths can be read, but not the `hidden` ones inside them.

        The `private` folders are closed too, except for what is shown inside them.
        """
        system = [*machine.system_folders(), *map(Path, _SYSTEM[KIND].split())]
        closed = _real(private)
        holes = closed | _real(hidden)
        tops = _real([*system, *shown]) - holes
        read = [path for top in sorted(tops) for path in _around(top, holes)]
        # Landlock would let the names below such a folder be read as well.
        above = {folder for hole in holes for folder in hole.parents}
        above -= {folder for hole in closed for folder in hole.parents}
        listed = sorted(each for each in above if not tops.isdisjoint([each, *each.parents]))
        return cls(_texts(read), _texts(listed), _texts(sorted(_real(write))), network)

    def prefix(self, file: Path, most_version: int = 0) -> list[str]:
        """The arguments that run a command under it. The sandbox must not be able to write `file`.

        With `most_version`, Landlock is used only as a kernel with that version could use it.
        """
        if KIND == "seatbelt":
            file.write_bytes(os.fsencode(self.profile()))
            return ["/usr/bin/sandbox-exec", "-f", str(file)]
        more = {"list": self.listed, "devices": _DEVICES, "most_version": most_version}
        file.write_text(json.dumps(vars(self) | more))
        return [sys.executable, "-I", "-S", str(Path(__file__).with_name("landlock.py")), str(file)]

    def profile(self) -> str:
        """For Seatbelt."""
        rules = [
            ("file-read*", "subpath", self.read),
            ("file-read-data", "literal", self.listed),
            ("file-read* file-write-data", "literal", _DEVICES),
            ("file-read* file-write* network-bind network-outbound", "subpath", self.write),
        ]
        lines = [
            f"(allow {operations} ({test} {_quoted(path)}))\n"
            for operations, test, paths in rules
            for path in paths
        ]
        return "".join([_PROFILE, *lines, _NETWORK if self.network else ""])


def _around(top: Path, holes: Collection[Path]) -> Iterator[Path]:
    """Paths that cover `top` without the holes, since Landlock can only allow."""
    inside = [hole for hole in holes if hole.is_relative_to(top)]
    if not inside:
        yield top
    elif top not in inside:
        with contextlib.suppress(OSError):
            for entry in sorted(top.iterdir()):
                if not entry.is_symlink():  # its target is judged for itself
                    yield from _around(entry, inside)


def _real(paths: Iterable[Path]) -> set[Path]:
    return {Path(os.path.realpath(path)) for path in paths}


def _texts(paths: Iterable[Path]) -> list[str]:
    return list(map(str, paths))


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))
