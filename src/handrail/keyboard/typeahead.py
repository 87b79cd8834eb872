"""Collects what is typed while no question is open.

Left in the terminal, it would answer the next question, or the user's shell would run it.
"""

import atexit
import contextlib
import functools
import os
import re
import select
import signal
import sys
import termios
import threading
import time
from collections.abc import Iterator

from handrail.printable import visible

# Input that comes sooner than this after other input belongs to the same paste.
PASTE_GAP_SECONDS = 0.15
_LONGEST_PASTE_SECONDS = 10
_POLL_SECONDS = 0.05
_KEY_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.)")
_END_BRACKETED_PASTE = b"\x1b[?2004l"
_MARK_PASTES = "\x1b[?2004h"
_PASTE_BEGINS = b"\x1b[200~"
_PASTE_ENDS = b"\x1b[201~"
_ERASE_LINE = "\r\x1b[K"
_FLAGS = 3  # the places of the local flags and the control characters in a terminal's attributes
_CHARACTERS = 6


def has_terminal() -> bool:
    """Whether we are in the foreground of a terminal, where a person can answer."""
    for stream in (sys.stdin, sys.stderr, sys.stdout):
        with contextlib.suppress(OSError, ValueError):
            return os.tcgetpgrp(stream.fileno()) == os.getpgrp()
    return False


class Keyboard:
    """The terminal's input. Once this exists, nothing typed is left there when the process ends."""

    def __init__(self) -> None:
        self.descriptor = os.open("/dev/tty", os.O_RDWR)
        self.lock = threading.RLock()  # held by whoever is reading
        self.history: list[str] = []  # answers, and text that was not sent
        self.is_asking = False
        self._input = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
        self._typed = bytearray()
        self._last_typed = 0.0
        self._draft = (0, "")  # how many bytes had been typed, and what they came to
        self._footer = ""
        self._usual_mode = termios.tcgetattr(self.descriptor)
        atexit.register(self.show_unsent)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, self._end_by_signal)

    def _end_by_signal(self, number: int, _: object) -> None:
        self.show_unsent()
        with contextlib.suppress(OSError, termios.error):
            if self._is_ours():
                termios.tcsetattr(self.descriptor, termios.TCSANOW, self._usual_mode)
                if self.is_asking:
                    os.write(self.descriptor, _END_BRACKETED_PASTE + b"\n")
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    def _is_ours(self) -> bool:
        """A job in the background is stopped if it reads the terminal or changes its mode."""
        try:
            return os.tcgetpgrp(self.descriptor) == os.getpgrp()
        except OSError:
            return False

    @contextlib.contextmanager
    def unbuffered(self, echoes: bool = True) -> Iterator[None]:
        """A terminal otherwise holds back half a line, cuts a long one, and drops all at Ctrl-C."""
        before = None
        with contextlib.suppress(termios.error):
            mode = termios.tcgetattr(self.descriptor)
            if self._is_ours() and mode[_FLAGS] & termios.ICANON:
                before = termios.tcgetattr(self.descriptor)
                mode[_FLAGS] = mode[_FLAGS] & ~termios.ICANON | termios.NOFLSH
                if not echoes:
                    mode[_FLAGS] &= ~termios.ECHO
                mode[_CHARACTERS][termios.VMIN] = 1
                mode[_CHARACTERS][termios.VTIME] = 0
                termios.tcsetattr(self.descriptor, termios.TCSANOW, mode)
        try:
            yield
        finally:
            if before and self._is_ours():
                with contextlib.suppress(termios.error):
                    termios.tcsetattr(self.descriptor, termios.TCSANOW, before)

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Read as the user types, since Ctrl-C cannot pass a long paste that waits to be read."""
        is_over = threading.Event()

        def follow() -> None:
            while not is_over.wait(_POLL_SECONDS):
                self.collect()

        with self.unbuffered():
            threading.Thread(target=follow, daemon=True).start()
            try:
                yield
            finally:
                is_over.set()

    def collect(self) -> None:
        with self.lock:
            while self._read(0):
                pass

    def _read(self, seconds: float) -> bool:
        """Returns whether anything came within that time."""
        with contextlib.suppress(OSError):
            is_ready = self._is_ours() and select.select([self._input], [], [], seconds)[0]
            if is_ready and (data := os.read(self._input, 1 << 16)):
                self.keep(data)
                return True
        return False

    def keep(self, data: bytes) -> None:
        self._typed += data
        self._last_typed = time.monotonic()

    def _has_paused_at(self, *endings: bytes) -> bool:
        """Whether the last key is one of these, and is no part of a paste or of a longer key."""
        is_in_paste = self._typed.count(_PASTE_BEGINS) > self._typed.count(_PASTE_ENDS)
        is_quiet = time.monotonic() > self._last_typed + PASTE_GAP_SECONDS
        return is_quiet and not is_in_paste and self._typed.endswith(endings)

    def take_escape(self) -> bool:
        if is_pressed := self._has_paused_at(b"\x1b"):
            self._typed.pop()
            self._draft = (-1, "")
        return is_pressed

    def take_entered(self) -> str:
        """What has been typed, once Enter has ended it."""
        if not self._has_paused_at(b"\r", b"\n"):
            return ""
        if text := self.draft().strip():
            self.history.append(text)
        self._clear()
        return text

    def draft(self) -> str:
        if self._draft[0] != len(self._typed):
            self._draft = (len(self._typed), _as_edited(self._typed.decode(errors="replace")))
        return self._draft[1]

    def _clear(self) -> None:
        self._typed.clear()
        self._draft = (0, "")

    def show_footer(self, line: str) -> None:
        """Draw it in place of the last one. While there is one, the terminal marks pastes."""
        if line != self._footer and self._is_ours():
            self._footer = line
            self.write(
                _ERASE_LINE + (_MARK_PASTES + line if line else _END_BRACKETED_PASTE.decode())
            )

    @contextlib.contextmanager
    def above_footer(self) -> Iterator[None]:
        """For writing whole lines. The footer is drawn again at its next turn."""
        with self.lock:
            if self._footer:
                self._footer = " "  # unlike any line, and still to be ended
                self.write(_ERASE_LINE)
            yield

    def show_unsent(self) -> None:
        """Empty the terminal's input, and tell the user what was in it."""
        deadline = time.monotonic() + _LONGEST_PASTE_SECONDS
        with self.lock, self.unbuffered():
            self.show_footer("")
            while time.monotonic() < deadline:
                if not self._read(max(0, self._last_typed + PASTE_GAP_SECONDS - time.monotonic())):
                    break
            text = self.draft().strip()
            self._clear()
        if text:
            self.history.append(text)
            lines = "".join(f"  {line}\n" for line in visible(text).split("\n"))
            self.write(f"\nYou typed this while no question was open, so it was not used:\n{lines}")

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError), open(self.descriptor, "wb", closefd=False) as terminal:
            terminal.write(text.encode(errors="replace"))


def _as_edited(typed: str) -> str:
    kept: list[str] = []
    for character in _KEY_SEQUENCE.sub("", typed).replace("\r\n", "\n").replace("\r", "\n"):
        if character == "\x15":  # Ctrl-U
            kept.clear()
        elif character == "\x17":  # Ctrl-W
            kept = list(re.sub(r"\S* *\Z", "", "".join(kept), count=1))
        elif character in "\b\x7f":
            del kept[-1:]
        elif character != "\x1b":
            kept.append(character)
    return "".join(kept).lstrip()


@functools.cache
def keyboard() -> Keyboard | None:
    """None with no terminal."""
    try:
        return Keyboard()
    except (OSError, termios.error):
        return None


def own_keyboard() -> Keyboard | None:
    """A pager at the end of a pipe reads the same terminal, and has the keys until we ask."""
    keys = keyboard() if has_terminal() else None  # even so, it empties the input at the end
    return keys if sys.stdout.isatty() else None


def collecting() -> contextlib.AbstractContextManager[None]:
    """For a time in which nothing takes the user's text."""
    keys = own_keyboard()
    return keys.collecting() if keys else contextlib.nullcontext()
