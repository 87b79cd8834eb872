"""Keeps the runner of GitHub Actions from obeying what is printed.

It takes for a command any line that starts with "::" or holds "##[". Telling it to stop would not
be enough, since it reads standard output and standard error in no fixed order.
"""

import contextlib
import os
import re
import secrets
import stat
import sys
from typing import Any, TextIO

from handrail.printable import visible

_COMMAND = re.compile(r"(?:^|[\r\n])[^\S\r\n]*::|##\[")


def _escaped(text: str) -> str:
    """The escapes are JSON's, so that a line of JSON keeps its meaning."""
    return _COMMAND.sub(lambda found: f"{found[0][:-1]}\\u{ord(found[0][-1]):04x}", text)


class _Guarded:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._line = ""  # enough of the unfinished line to see a command that spans two writes

    def write(self, text: str) -> int:
        whole = _escaped(self._line + text)
        self._stream.write(whole[len(self._line) :])
        line = re.split(r"[\r\n]", whole)[-1].lstrip()
        self._line = line if len(line) <= 2 else f"x{line[-2:]}"
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _may_reach_runner(stream: TextIO) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return not stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    return True


def guard_output() -> None:
    """It lasts until the process ends, so that it covers a traceback too."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and not isinstance(stream, _Guarded) and _may_reach_runner(stream):
            setattr(sys, name, _Guarded(stream))


def as_text(text: str) -> str:
    """For text that is written to standard output as bytes."""
    return _escaped(text) if isinstance(sys.stdout, _Guarded) else text


def as_patch(patch: bytes) -> bytes:
    """A patch must stay exact, so the runner is paused, by two lines that `git apply` skips."""
    if not (isinstance(sys.stdout, _Guarded) and _COMMAND.search(patch.decode(errors="replace"))):
        return patch
    token = secrets.token_hex(16).encode()
    return b"::stop-commands::%s\n%s::%s::\n" % (token, patch, token)


def annotate(level: str, message: str, **properties: str) -> None:
    """Print a command of our own, past the guard. The runner undoes these escapes."""
    pairs = (f"{name}={_encoded(value, ':,')}" for name, value in properties.items())
    stream = sys.stdout._stream if isinstance(sys.stdout, _Guarded) else sys.stdout
    print(f"::{level} {','.join(pairs)}::{_encoded(message)}", file=stream, flush=True)


def _encoded(text: str, separators: str = "") -> str:
    return re.sub(f"[%\n{separators}]", lambda found: f"%{ord(found[0]):02X}", visible(text))
