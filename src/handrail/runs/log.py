"""Reads and appends events.jsonl."""

import errno
import fcntl
import functools
import json
import os
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from pydantic import TypeAdapter

from handrail.atomic import replacing
from handrail.errors import InputError
from handrail.runs.events import FORMAT, Event, Started

LOG_NAME = "events.jsonl"
_RESERVE_BYTES = 256 << 10


@functools.cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def folder_name(name: str) -> str:
    """The folder for the runs of a task, or of a configuration, with this name."""
    return re.sub(r"^\.|[^\w.-]", "_", name, flags=re.ASCII)


def log_path(run: Path) -> Path:
    return run if run.is_file() else run / LOG_NAME


def read_events(run: Path) -> Iterator[Event]:
    """The events of a run folder or of its log. A last line with no line end is dropped."""
    path, empty = log_path(run), True
    with _open(run) as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                break
            empty = False
            yield _parse(line, number, path)
    if empty:
        raise InputError(f"{run} is not a run: its log is empty")


def read_whole_log(run: Path) -> tuple[list[Event], bool]:
    """Every event, even a last one with no line end, and whether half a line follows them."""
    log: list[Event] = []
    path = log_path(run)
    with _open(run) as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip() or not log:
                    log.append(_parse(line, number, path))
            except InputError:
                if not log or line.endswith(b"\n"):
                    raise
                return log, True
    if not log:
        raise InputError(f"{run} is not a run: its log is empty")
    return log, False


def _open(run: Path) -> BinaryIO:
    try:
        return log_path(run).open("rb")
    except OSError as error:
        raise InputError(f"{run} is not a run: cannot read {LOG_NAME} ({error.strerror})") from None


def is_being_written(run: Path) -> bool:
    try:
        with log_path(run).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def read_start(run: Path) -> Started:
    first = next(read_events(run))
    assert isinstance(first, Started)
    return first


def _parse(line: bytes, number: int, path: Path) -> Event:
    try:
        data = json.loads(line)
        if number == 1 and data["format"] > FORMAT:
            raise InputError(f"{path} has format {data['format']}; upgrade Handrail to read it")
        event = _adapter().validate_python(data)
        if isinstance(event, Started) != (number == 1):
            raise ValueError
    except (ValueError, LookupError, TypeError):
        raise InputError(f"line {number} of {path} is not an event of a Handrail run") from None
    return event


def _fields(value: object) -> dict[str, object]:
    """A dataclass as JSON. A field that is None or () is omitted, and loads as its default."""
    return {name: each for name, each in vars(value).items() if each is not None and each != ()}


def _encode(event: Event) -> bytes:
    data = {"type": event.type} | _fields(event)
    return json.dumps(data, default=_fields, separators=(",", ":")).encode() + b"\n"


def replace_log(run: Path, log: Iterable[Event]) -> None:
    with replacing(run / LOG_NAME) as draft:
        draft.write_bytes(b"".join(map(_encode, log)))


class LogWriter:
    """The one writer of a run's log."""

    def __init__(self, run: Path) -> None:
        self._file = (run / LOG_NAME).open("a+b", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise InputError(f"{run} is in use by a run that is still going") from None
        self._size = self._whole_lines()
        self._lock = threading.Lock()
        # Room to record a reply that has been paid for, should the disk fill up.
        self._reserve = run / "reserve"
        self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))
        self.disk_full = False

    def _whole_lines(self) -> int:
        end = self._file.seek(0, os.SEEK_END)
        while end:
            start = max(0, end - 65536)
            if (newline := os.pread(self._file.fileno(), end - start, start).rfind(b"\n")) >= 0:
                return start + newline + 1
            end = start
        return 0

    def append(self, event: Event) -> None:
        line = _encode(event)
        with self._lock:
            try:
                self._write(line)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                self.disk_full = True
                self._reserve.unlink(missing_ok=True)
                self._write(line)

    def _write(self, line: bytes) -> None:
        if self._file.seek(0, os.SEEK_END) != self._size:
            self._file.truncate(self._size)  # a half-written last line
        written = 0
        while written < len(line):
            written += self._file.write(line[written:])
        self._size += written

    def clear(self) -> None:
        self._size = 0

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._reserve.unlink(missing_ok=True)
        self._file.close()
