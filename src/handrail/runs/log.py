"""Reads and appends events.jsonl, whose settings hold no secret."""

import contextlib
import errno
import fcntl
import functools
import json
import os
import re
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import TypeAdapter

from handrail.config.settings import Settings, flatten, load_settings, validate
from handrail.errors import InputError
from handrail.runs import events
from handrail.runs.events import FORMAT, Event, Started
from handrail.secrets.redaction import MARK, JsonRedactor, Redactor
from handrail.storage import claim

LOG_NAME = "events.jsonl"
ATTEMPTS_NAME = "attempts"
# Up to version 0.2, these were logged as the model's name.
_OLD_DRIVERS = ("mcp", "session", "workspace", "environment")
_RESERVE_BYTES = 256 << 10


@functools.cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def folder_name(name: str) -> str:
    """The folder for the runs of a task, or of a configuration, with this name."""
    return re.sub(r"^\.|[^\w.-]", "_", name, flags=re.ASCII)


def log_path(run: Path) -> Path:
    return run if run.is_file() else run / LOG_NAME


def attempt_folders(run: Path) -> list[Path]:
    """Those of the run's attempts that have logged their start, in order."""
    found = []
    for folder in (run / ATTEMPTS_NAME).glob("*"):
        with contextlib.suppress(ValueError, OSError), (folder / LOG_NAME).open("rb") as file:
            if file.readline().endswith(b"\n"):
                found.append((int(folder.name), folder))
    return [folder for _, folder in sorted(found)]


def read_events(run: Path) -> Iterator[Event]:
    """The history of a run, given its folder or its log. Damage is raised where it is reached."""
    lines: list[Event] = []
    try:
        for event in _read_lines(run):
            lines.append(event)
    except InputError:
        yield from _history(lines, run)
        raise
    yield from _history(lines, run)


def _history(lines: list[Event], run: Path) -> list[Event]:
    history: list[Event] = []
    is_undecided = False
    for event in lines:
        if not isinstance(event, events.Adopted):
            history.append(event)
            continue
        is_undecided = not event.winner
        history = list(event.history) or history
    if is_undecided:
        return joined(log_path(run).parent) or history
    return history


def was_adopted(run: Path) -> bool:
    """Whether the run's history comes from its attempts."""
    return any(isinstance(event, events.Adopted) for event in _read_lines(run))


def joined(run: Path) -> list[Event]:
    """The attempts that share a budget, as one run that has not yet stopped."""
    history: list[Event] = []
    settings = None
    for folder in attempt_folders(run):
        started, *rest = _read_lines(folder)
        assert isinstance(started, Started)
        if not history:
            history.append(replace(started, attempt=None))
        elif isinstance(end := history[-1], events.Stopped):
            history[-1] = events.Abandoned(time=end.time, reason=end.reason, tree=end.tree or "")
            pause = max(0, started.time - end.time)
            history.append(events.Waited(time=started.time, seconds=pause))
            if started.settings != settings:
                history.append(events.Resumed(time=started.time, settings=started.settings))
        history += rest
        settings = [e.settings for e in history if isinstance(e, Started | events.Resumed)][-1]
    if history and isinstance(history[-1], events.Stopped):
        history.pop()
    return history


def _read_lines(run: Path) -> Iterator[Event]:
    """The lines of the log itself. A last line with no line end is dropped."""
    path = log_path(run)
    empty = True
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
                return _history(log, run), True
    if not log:
        raise InputError(f"{run} is not a run: its log is empty")
    return _history(log, run), False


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
    first = next(_read_lines(run))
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
    if isinstance(event, Started) and event.settings.get("model", {}).get("name") in _OLD_DRIVERS:
        model = event.settings["model"]
        settings = event.settings | {"model": model | {"name": None}}
        return replace(event, driver=model["name"], settings=settings)
    return event


def _fields(value: object) -> dict[str, object]:
    """A dataclass as JSON. A field that is None or () is omitted, and loads as its default."""
    return {name: each for name, each in vars(value).items() if each is not None and each != ()}


def _encode(event: Event) -> bytes:
    data = {"type": event.type} | _fields(event)
    return json.dumps(data, default=_fields, separators=(",", ":")).encode() + b"\n"


class LogWriter:
    """The one writer of a run's log."""

    def __init__(self, run: Path) -> None:
        self._file = (run / LOG_NAME).open("a+b", buffering=0)
        claim(self._file, f"{run} is in use by a run that is still going")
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


def settings_to_log(settings: Settings, redact: Redactor) -> dict[str, Any]:
    stored = settings.model_dump(mode="json")
    redact_all = JsonRedactor(redact)
    for section in ("model", "sandbox", "agent"):
        stored[section] = redact_all(stored[section])
    # A short password is recognised only beside its name.
    for name, value in settings.sandbox.env.items():
        stored["sandbox"]["env"][name] = redact(f"{name}={value}").partition("=")[2]
    return stored


def settings_from_log(stored: Mapping[str, Any], overrides: Mapping[str, object]) -> Settings:
    """Rebuild a run's settings.

    A redacted value must be supplied again, by `overrides`, the user's file or a variable.
    """
    settings = validate(stored, overrides)
    values = flatten(settings.model_dump(exclude={"prompts"}))
    if not (redacted := [key for key, value in values.items() if MARK in str(value)]):
        return settings
    known = flatten(load_settings().model_dump())
    known = {f"sandbox.env.{name}": value for name, value in os.environ.items()} | known
    for key in redacted:
        if not known.get(key):
            raise InputError(
                f"{key} holds a secret, so it was not stored; give it again with --set"
            )
    return settings.override({key: known[key] for key in redacted})
