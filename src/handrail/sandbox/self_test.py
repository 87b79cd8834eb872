"""Tries the sandbox with no mounts on this machine, so that one that does not hold is not used."""

import contextlib
import functools
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from handrail.sandbox.policy import KIND, Policy

# It prints each thing that it could do. Its sockets and files are the self-test's own.
_ATTEMPTS = """
import os, sys, _socket as s
folder, tcp, udp, host = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
os.chdir(folder)
def attempt(words, *steps):
    for step in steps:
        try:
            step()
            return print(words)
        except OSError:
            pass
def work():
    os.mkdir("work/folder")
    open("work/file", "w").close()
    os.rename("work/file", "work/folder/file")
    os.chmod("work/folder/file", 0o700)
    os.utime("work/folder/file", (1, 1))
    open("shown/file").close()
attempt("work", work)
attempt("read a private file", lambda: open("private/file"))
attempt("write outside", lambda: open("shown/file", "a"), lambda: open("shown/new", "x"))
attempt("truncate a file", lambda: os.truncate("shown/file", 0),
        lambda: os.open("shown/file", os.O_RDONLY | os.O_TRUNC))
attempt("change a file's mode", lambda: os.chmod("private/file", 0o600),
        lambda: os.fchmod(os.open("shown/file", os.O_RDONLY), 0o600))
attempt("change a file's times", lambda: os.utime("private/file"))
attempt("link to a file", lambda: os.link("private/file", "work/link"))
attempt("delete a file", lambda: os.unlink("shown/file"))
attempt("connect by TCP", lambda: s.socket().connect(("127.0.0.1", tcp)))
attempt("send by UDP", lambda: s.socket(type=s.SOCK_DGRAM).sendto(b".", ("127.0.0.1", udp)))
attempt("reach a socket of yours", lambda: s.socket(s.AF_UNIX).connect("socket"),
        lambda: s.socket(s.AF_UNIX).connect(b"\\0handrail-self-test-%d" % tcp))
attempt("signal a process of yours", lambda: os.kill(host, 0))
attempt("read a process's variables", lambda: open(f"/proc/{host}/environ").read())
"""


@functools.cache
def why_unsafe(most_version: int = 0) -> str | None:
    """Why the sandbox with no mounts must not be used here, or None if all of it holds."""
    name = KIND.capitalize()
    try:
        done = _run_attempts(most_version)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"{name} could not be tried ({error})"
    done_things = done.stdout.splitlines()
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        return f"{name} does not work here ({cause})"
    needs = " (it needs Linux 6.12)" if KIND == "landlock" else ""
    if leaks := [each for each in done_things if each != "work"]:
        return f"{name} here would let a command {', '.join(leaks)}{needs}"
    if not done_things:
        return f"{name} here keeps a command from its own folder{needs}"
    return None


def _run_attempts(most_version: int) -> subprocess.CompletedProcess[str]:
    with contextlib.ExitStack() as stack:
        # A socket's path must be short.
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))).resolve()
        for name in ("work", "shown", "private"):
            (top / name).mkdir()
            (top / name / "file").write_text(name)
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", 0))
        ports = [each.getsockname()[1] for each in (tcp, udp)]
        addresses = [str(top / "socket")]
        if KIND == "landlock":
            addresses.append(f"\0handrail-self-test-{ports[0]}")
        for address in addresses:
            stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        shown = [top / "shown", Path(sys.prefix), Path(sys.base_prefix)]
        policy = Policy.of(shown, [top / "private"], [], [top / "work"], network=False)
        python = [sys.executable, "-I", "-S", "-c", _ATTEMPTS]
        arguments = map(str, [top, *ports, os.getpid()])
        command = [*policy.prefix(top / "policy", most_version), *python, *arguments]
        return subprocess.run(command, capture_output=True, text=True, input="", timeout=60)
