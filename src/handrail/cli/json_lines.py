"""--json: a run's events and its result on standard output, and all prose on standard error."""

import contextlib
import json
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from typing import TextIO

from handrail.cli.terminal import Terminal
from handrail.errors import HandrailError
from handrail.messages import Delta
from handrail.runs.events import Event
from handrail.runs.result import Result, as_json
from handrail.runs.state import RunState
from handrail.serving.feed import Feed


class _JsonTerminal(Terminal):
    def __init__(self, output: TextIO) -> None:
        super().__init__()
        self._output = output
        self._lock = threading.Lock()
        self._feed = Feed(lambda event: self.write(asdict(event)))

    def write(self, line: dict[str, object]) -> None:
        with self._lock:
            print(json.dumps(line), file=self._output, flush=True)

    def see(self, event: Event, state: RunState) -> None:
        super().see(event, state)
        self._feed.see(event, state)

    def see_attempt(self, number: int, event: Event, state: RunState) -> None:
        self._feed.see_attempt(number, event, state)

    def stream(self, delta: Delta) -> None:
        super().stream(delta)
        self._feed.stream(delta)

    def note(self, line: str) -> None:
        super().note(line)
        self._feed.note(line)


@contextlib.contextmanager
def reporting(options: Namespace) -> Iterator[Terminal]:
    """Under --json, the last line is the result, or else the error that came before one."""
    if not options.json:
        yield Terminal()
        return
    terminal = _JsonTerminal(sys.stdout)
    error = None
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield terminal
    except HandrailError as raised:
        error = str(raised)
        raise
    finally:
        terminal.write(_last_line(terminal.result, terminal.draft_url, error))


def _last_line(
    result: Result | None, draft_url: str | None, error: str | None
) -> dict[str, object]:
    if not result:
        return {"type": "error", "error": error or "the command was stopped"}
    patch = result.patch.decode("utf-8", "surrogateescape")
    more = {"run": str(result.run), "patch": patch, "draft_url": draft_url, "error": error}
    return {"type": "result", **as_json(result), **more}
