"""Finds listening sockets, and opens ports of this machine's loopback to a sandbox."""

import contextlib
import re
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

from handrail.errors import InputError
from handrail.sandbox.processes import own_namespace

_RELAY = Path(__file__).with_name("relay.py")
# Rows of /proc/net/tcp and tcp6 in the state LISTEN, and of /proc/net/unix that accept connections.
_TCP = re.compile(r"(?m)^ *\d+: [0-9A-F]+:([0-9A-F]{4}) \S+ 0A(?: +\S+){5} +(\d+)")
_UNIX = re.compile(r"(?m)^[0-9a-f]+: \w+ \w+ 00010000 \w+ \w+ +(\d+) (.+)$")

Address = int | str  # a TCP port, or the path of a Unix socket


class OpenPorts:
    def __init__(self, ports: Collection[int], pid: int | None, log: Path) -> None:
        """`pid` is a process on this machine that is in the sandbox's network, if one is."""
        if pid is None:
            raise _refusal("it does not run on this machine's own kernel")
        with log.open("wb") as errors:
            self._relay = subprocess.Popen(
                [sys.executable, "-I", "-S", _RELAY, str(pid), *map(str, set(ports))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,  # away from the user's Ctrl-C
            )
        assert self._relay.stdout
        if not self._relay.stdout.readline():
            self.close()
            raise _refusal(log.read_text(errors="replace").strip())

    def close(self) -> None:
        self._relay.kill()
        self._relay.communicate()


def _refusal(cause: str) -> InputError:
    return InputError(
        f"--allow-port cannot enter the sandbox's network ({cause}). With a container it needs "
        "Linux, and either root or a rootless engine. Or run the server inside, with --service"
    )


def descendant_in_own_network(ancestor: int) -> int | None:
    """A process below `ancestor` whose network namespace is not ours."""
    import psutil  # it would slow every start

    children = psutil.Process(ancestor).children(recursive=True)
    return next((each.pid for each in children if own_namespace(each.pid, "net")), None)


def listening(tables: str) -> dict[int, Address]:
    """The address of each listening socket, by its inode."""
    found: dict[int, Address] = {int(inode): int(port, 16) for port, inode in _TCP.findall(tables)}
    return found | {int(inode): path for inode, path in _UNIX.findall(tables)}


def ports_of_this_machine() -> set[int]:
    """The TCP ports on which something listens here, outside any sandbox."""
    tables = ""
    for name in ("tcp", "tcp6"):
        with contextlib.suppress(OSError):
            tables += Path("/proc/net", name).read_text()
    return {port for port in listening(tables).values() if isinstance(port, int)}
