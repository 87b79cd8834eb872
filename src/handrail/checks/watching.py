"""Runs a test command once on a site, and follows what its runners report."""

import contextlib
import json
import re
import shlex
import threading
import time
import uuid
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from handrail.checks.command import TestCommand
from handrail.checks.progress import Progress
from handrail.checks.results import ENDINGS, TestEvent, numbered_by_session
from handrail.checks.runners import all_runners
from handrail.checks.runners.base import Runner, Selection
from handrail.checks.runners.cmake import ctest_events
from handrail.checks.runners.junit import junit_events
from handrail.checks.runners.tap import tap_events
from handrail.checks.snapshot import Snapshot
from handrail.errors import Cancelled, ServiceFailed
from handrail.sandbox.output import readable
from handrail.sandbox.shell import Execution
from handrail.site.site import Site

_REPORTERS = Path(__file__).with_name("reporters")
_RESULTS = ".git/handrail-results"  # where the host can read it, and no test or linter looks
_MOST_OUTPUT = 6000
_MOST_REPORT_BYTES = 256 << 20
_POLL_SECONDS = 0.25
# Tests get what CI would give them, and not what the model's shell has. Both sides hash alike.
_VARIABLES = {"CI": "true", "TERM": "xterm", "PYTHONHASHSEED": "0", "DJANGO_TEST_PROCESSES": "1"}
_UNSET = ("NO_COLOR", "PAGER", "GIT_PAGER")

Stop = Literal["", "time", "hang", "slow unit", "enough"]


@dataclass(frozen=True)
class Deadline:
    """On the monotonic clock. A run that would have to start all over gets until `last`."""

    usual: float
    last: float


@dataclass(frozen=True)
class CommandRun:
    events: list[TestEvent]
    done: Execution  # with the end of the output
    log: str  # all of the output
    stop: Stop  # why it did not end by itself
    lines: bytes = b""  # the rows that coverage.py reads

    @property
    def is_watched(self) -> bool:
        """Whether a runner took the selection. Otherwise the command has run whole."""
        return any(each.event == "began" for each in self.events)

    @property
    def can_skip(self) -> bool:
        return any(each.can_skip for each in self.events)

    @property
    def repeats_units(self) -> bool:
        """Whether the command has come to some unit in more than one session."""
        visits = {(e.unit, e.session) for e in self.events if e.event in ("found", "loading")}
        return len(visits) > len({unit for unit, _ in visits})

    @property
    def has_crashed(self) -> bool:
        """Whether a runner began, and did not come to its end."""
        kinds = [each.event for each in self.events]
        return kinds.count("began") > kinds.count("done")


def offer_reporters(site: Site) -> None:
    for path in _REPORTERS.rglob("*.*"):
        if "__pycache__" not in path.parts:
            site.offer_file(f"reporters/{path.relative_to(_REPORTERS)}", path.read_bytes())


class Watch(threading.Event):
    """One run. As an event, it is set once the command should be stopped.

    One test may take `test_timeout` seconds, and a unit twice that while others are waiting.
    """

    def __init__(
        self,
        site: Site,
        files: Snapshot,
        selection: Selection,
        deadline: Deadline,
        test_timeout: float,
        others_wait: bool,
        progress: Progress,
        cancel: threading.Event | None,
    ) -> None:
        super().__init__()
        self._site = site
        self._files = files
        self._selection = selection
        self._deadline = deadline
        self._test_timeout = test_timeout
        self._others_wait = others_wait
        self._progress = progress
        self._cancel = cancel
        self._folder = f"{_RESULTS}/{uuid.uuid4().hex[:8]}"
        self._looked = self._progressed = self._unit_began = time.monotonic()
        self._event_count = 0
        self._can_resume = False
        self._unit: str | None = None
        self._stop: Stop = ""

    def run(self, command: TestCommand, skips_linters: bool) -> CommandRun:
        site = self._site
        seconds = max(0.1, self._deadline.last - time.monotonic())
        try:
            site.start_services(self._cancel)
            script = self._script(command, skips_linters)
            done = site.run(script, seconds, _MOST_OUTPUT, cancel=self)
        except ServiceFailed as error:
            done = Execution(str(error), 1)
        if site.is_closing or (self._cancel and self._cancel.is_set()):
            raise Cancelled
        log = site.redact(readable(self._read(".log"))) + done.output
        run = CommandRun(
            events=self._read_events(),
            done=replace(done, output=log[-_MOST_OUTPUT:]),
            log=log,
            stop=self._stop or "time" if done.stopped else "",
            lines=self._read(".lines"),
        )
        if not (run.is_watched or run.stop):
            documents = self._read(".xml").split(b"\0\0\0")
            run.events.extend(
                list(junit_events(documents)) or list(ctest_events(log)) or tap_events(log)
            )
        self._count(run.events)
        return run

    def _script(self, command: TestCommand, skips_linters: bool) -> str:
        site = self._site
        selection = self._selection
        own = {*site.settings.env, *site.settings.pass_env}
        variables = {name: value for name, value in _VARIABLES.items() if name not in own} | {
            "HANDRAIL_RESULTS": f"{site.top}/{self._folder}",
            "HANDRAIL_REPORTERS": site.offered_path("reporters"),
            "HANDRAIL_SELECTION": site.offer_file(
                "selection", json.dumps(asdict(selection)).encode()
            ),
            "HANDRAIL_LINES": f"{site.top}/{self._folder}.lines" if selection.lines else "",
            "HANDRAIL_SKIPS_LINTERS": "1" if skips_linters else "",
        }
        # Each move removes the compiled files that it makes stale, so the others can be kept. On
        # the host, some would be written into the user's own environment.
        if site.settings.kind != "host":
            variables["PYTHONDONTWRITEBYTECODE"] = ""
        text = command.text
        for runner in command.runners:
            text = runner.narrowed(text, selection, self._files)
        lines = [
            f"(cd {shlex.quote(site.root)}",
            shlex.join(["unset", *(name for name in _UNSET if name not in own)]),
            shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())]),
            '. "$HANDRAIL_REPORTERS/run.sh"',
            *(runner.watch(selection, self._files) for runner in all_runners()),
            shlex.join(["watched", text, *re.findall(r"(?<=[\s=])/[^\s'\"]*\.xml\b", text)]),
            ")",
        ]

        return "\n".join(lines)

    def _read(self, ending: str) -> bytes:
        with contextlib.suppress(OSError):
            if file := self._site.top_folder.read(self._folder + ending, _MOST_REPORT_BYTES):
                return file.data
        return b""

    def _read_events(self) -> list[TestEvent]:
        events = list(Runner().events(self._read("/events"), self._files))
        for runner in all_runners():
            if runner.report and (report := self._read(f"/{runner.report}")):
                events += runner.events(report, self._files)
        return numbered_by_session(events)

    def _count(self, events: list[TestEvent]) -> set[str]:
        ended = {each.id for each in events if each.event in ENDINGS}
        self._progress.count(self._folder, len(ended))
        return ended

    def is_set(self) -> bool:
        if self._cancel and self._cancel.is_set():
            return True
        now = time.monotonic()
        if self._progress.wants_end.is_set() or (self._can_resume and now > self._deadline.usual):
            self._stop = self._stop or "time"
        elif not self._stop and now - self._looked > _POLL_SECONDS + self._event_count / 2000:
            self._look(now)
        return bool(self._stop)

    def _look(self, now: float) -> None:
        events = [each for each in self._read_events() if each.event != "linter_skipped"]
        if len(events) != self._event_count:
            self._progressed = now
        self._event_count = len(events)
        self._looked = now
        ended = self._count(events)
        over = {each.unit for each in events if each.event in ("unit_done", "unloadable")}
        has_more = self._selection.is_whole or not over.issuperset(self._selection.units)
        can_skip = any(each.can_skip for each in events)
        is_gain = bool(ended) if can_skip else not over.isdisjoint(self._selection.units)
        self._can_resume = is_gain and has_more
        latest = next((e for e in reversed(events) if e.event in ("started", "loading")), None)
        if not latest:  # it may be building
            return
        if latest.unit != self._unit:
            self._unit = latest.unit
            self._unit_began = now
        waiting = {each.unit for each in events if each.event == "found"} - over - {latest.unit}
        is_slow = latest.unit not in over and now - self._unit_began > 2 * self._test_timeout
        has_answer = self._selection.only and ended.issuperset(self._selection.only)
        running = unfinished(events)
        if running and running.event == "started" and now - self._progressed > self._test_timeout:
            self._stop = "hang"
        elif is_slow and (self._others_wait or waiting):
            self._stop = "slow unit"
        elif has_answer and now - self._progressed > 2 * _POLL_SECONDS:  # other steps follow
            self._stop = "enough"


def unfinished(events: Iterable[TestEvent]) -> TestEvent | None:
    """The test that is still running, or else the unit that is still loading."""
    running: dict[str, TestEvent] = {}
    loading: dict[str, TestEvent] = {}
    for each in events:
        if each.event == "started":
            running[each.id] = each
        elif each.event in ENDINGS:
            running.pop(each.id, None)
        elif each.event == "loading":
            loading[each.unit] = each
        elif each.event in ("loaded", "unloadable", "unit_done"):
            loading.pop(each.unit, None)
    return next(iter([*running.values(), *loading.values()]), None)
