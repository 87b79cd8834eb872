"""Runs a selection of tests on a site, so that no slow or hung test takes all of the time."""

import contextlib
import json
import shlex
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from handrail.checks.results import Outcome, Results, TestEvent, TestResult
from handrail.checks.runners.base import Runner, Selection
from handrail.checks.snapshot import Snapshot
from handrail.errors import Cancelled, ServiceFailed
from handrail.sandbox.shell import Execution
from handrail.site.site import Site
from handrail.site.stale_builds import stale_builds

_REPORTERS = Path(__file__).with_name("reporters")
_RESULTS = ".git/handrail-results"  # where the host can read it, and no test or linter looks
_MOST_OUTPUT = 6000
_FIRST_BATCH = 4  # units
_POLL_SECONDS = 0.25
_ENDINGS = ("passed", "failed", "skipped")


class Executor:
    """Runs one runner's tests on the clean site, in batches, and reads their results.

    One test may take `test_timeout` seconds, and a unit twice that while others are waiting.
    """

    def __init__(
        self, site: Site, runner: Runner, test_timeout: float, cancel: threading.Event | None
    ) -> None:
        self._site = site
        self._runner = runner
        self._cancel = cancel
        self._tree = ""
        self.test_timeout = test_timeout
        self.sources: tuple[str, ...] = ()
        self.is_small = False  # a small suite runs as one batch
        self._has_checked_builds = False
        self.failures: list[Execution] = []  # to tell why nothing could run
        self.executions: list[Execution] = []
        for name in runner.reporters:
            site.offer_file(f"reporters/{name}", (_REPORTERS / name).read_bytes())

    def move_to(self, tree: str, afresh: bool = False) -> None:
        """With `afresh`, what the tests left is cleared even if the site is at that tree."""
        if afresh or tree != self._tree:
            self._site.reset(tree, keep_caches=True)
            self._tree = tree
            self._runner.files = Snapshot(self._site.store, tree)

    def run(
        self, selection: Selection, deadline: float, test_timeout: float | None = None
    ) -> Results:
        """In batches, each sized by the speed of the one before."""
        results = Results()
        waiting = list(selection.units)
        is_whole = selection.is_whole
        broken_alone = 0
        size = _FIRST_BATCH
        if self.is_small or selection.only:
            size = len(waiting)
        while (waiting or is_whole) and time.monotonic() < deadline:
            began = time.monotonic()
            batch = waiting[:size]
            rest = waiting[size:]
            wanted = set(batch)
            done = tuple(id for id, each in results.tests.items() if each.unit in wanted)
            part = replace(selection, units=tuple(batch), is_whole=is_whole, skip=done)
            events, ending = self._run_once(
                part, deadline, test_timeout or self.test_timeout, bool(rest)
            )
            known = len(results.tests)
            results.add(events)
            if any(each.event == "done" for each in events):
                results.finished |= wanted
                if is_whole:
                    results.finished |= results.units
                speed = max(1, len(batch)) / (time.monotonic() - began)
                fitting = round(speed * (deadline - time.monotonic()))
                size = min(4 * size, max(_FIRST_BATCH, fitting))
                waiting = rest
            elif (
                self._runner.can_skip
                and len(results.tests) > known
                and _ended_itself(events, ending)
            ):
                over = results.finished | results.unloadable.keys()
                waiting = [unit for unit in waiting if unit not in over]
            elif culprit := _last_begun(events):
                waiting = [*self._after_interruption(culprit, ending, batch, results), *rest]
                if ending.stopped:  # its unit may have more slow tests, so the others go first
                    waiting.sort(key=lambda unit: unit == culprit.unit)
            elif ending.stopped:  # it has not even started in the time that was left
                break
            elif len(batch) > 1 and not is_whole:  # one of them may keep the runner from starting
                size = 1
            else:
                broken_alone += 1
                broken = batch
                if is_whole or (broken_alone > 1 and not results.tests):  # the runner is at fault
                    broken = waiting
                for unit in broken:
                    results.unloadable[unit] = _crash(Outcome.UNLOADABLE, unit, ending)
                waiting = waiting[len(broken) :]
            is_whole = False
        if selection.only:  # the others may have been left out
            complete = results.finished - results.unloadable.keys()
            for id in selection.only:
                unit = id.partition("::")[0]
                if self._runner.can_skip and unit in complete:
                    results.tests.setdefault(id, TestResult(Outcome.ABSENT, unit))
            results.finished = set()
        return results

    def _after_interruption(
        self, culprit: TestEvent, ending: Execution, batch: list[str], results: Results
    ) -> list[str]:
        """Record what stopped a run. Returns the units to go on with."""
        is_settled = results.of(culprit.id, culprit.unit).outcome != Outcome.NOT_RUN
        dropped = set()
        if not self._runner.can_skip:
            dropped = {culprit.unit}
        if culprit.event == "loading":
            dropped = {culprit.unit}
            if not ending.stopped:
                results.unloadable[culprit.unit] = _crash(Outcome.UNLOADABLE, culprit.unit, ending)
        elif is_settled or (
            ending.stopped and not ending.status
        ):  # the unit as a whole took too long
            dropped = {culprit.unit}
        elif ending.stopped:
            message = "it did not finish, and was stopped"
            results.tests[culprit.id] = TestResult(Outcome.HUNG, culprit.unit, message)
        else:
            results.tests[culprit.id] = _crash(Outcome.FAILED, culprit.unit, ending)
        if culprit.unit not in batch:  # it could not be left out of another try
            return []
        over = dropped | results.finished | results.unloadable.keys()
        return [unit for unit in batch if unit not in over]

    def _run_once(
        self, selection: Selection, deadline: float, test_timeout: float, others_wait: bool
    ) -> tuple[list[TestEvent], Execution]:
        """If it was stopped, the status is 0 unless a test hung."""
        site = self._site
        selection = replace(selection, sources=self.sources)
        with contextlib.suppress(OSError):
            site.top_folder.remove(_RESULTS)
        variables = {
            "HANDRAIL_RESULTS": f"{site.top}/{_RESULTS}",
            "HANDRAIL_REPORTERS": site.offered_path("reporters"),
            "HANDRAIL_SELECTION": site.offer_file(
                "selection", json.dumps(asdict(selection)).encode()
            ),
        }
        # Each move removes the compiled files that it makes stale, so the others can be kept. On
        # the host, some would be written into the user's own environment.
        if site.settings.kind != "host":
            variables["PYTHONDONTWRITEBYTECODE"] = ""
        exports = shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())])
        script = f"(cd {shlex.quote(site.root)}; {exports}\n{self._runner.script(selection)}\n)"
        watch = _Watch(self, test_timeout, others_wait, set(selection.units), self._cancel)
        try:
            site.start_services(self._cancel)
            done = site.run(
                script, max(0.1, deadline - time.monotonic()), _MOST_OUTPUT, cancel=watch
            )
        except ServiceFailed as error:
            done = Execution(str(error), 1)
        if site.is_closing or (self._cancel and self._cancel.is_set()):
            raise Cancelled
        self.executions.append(done)
        if done.stopped:
            done = replace(done, status=int(watch.saw_hang))
        elif done.status:
            self.failures.append(done)
        return [*self.read_events(), *self._stale_builds(done)], done

    def _stale_builds(self, done: Execution) -> list[TestEvent]:
        """The first run that ends shows whether the command rebuilds native libraries."""
        if done.stopped or self._has_checked_builds:
            return []
        self._has_checked_builds = True
        return [
            TestEvent(event="foreign", message=f"the tests used an earlier build of {name}")
            for name in stale_builds(self._site, self.sources)[:1]
        ]

    def read_events(self) -> list[TestEvent]:
        with contextlib.suppress(OSError):
            if file := self._site.top_folder.read(_RESULTS, 256 << 20):
                return list(self._runner.events(file.data))
        return []


class _Watch(threading.Event):
    """Is set once a test has hung, or a unit has kept others waiting too long."""

    def __init__(
        self,
        executor: Executor,
        test_timeout: float,
        others_wait: bool,
        units: set[str],
        cancel: threading.Event | None,
    ) -> None:
        super().__init__()
        self._executor = executor
        self._test_timeout = test_timeout
        self._cancel = cancel
        self._others_wait = others_wait
        self._units = units
        self._looked = self._progressed = self._unit_began = time.monotonic()
        self._count = 0
        self._unit = ""
        self.saw_hang = False

    def is_set(self) -> bool:
        if self._cancel and self._cancel.is_set():
            return True
        now = time.monotonic()
        if now - self._looked < _POLL_SECONDS + self._count / 5000:
            return False
        events = self._executor.read_events()
        self._looked = now
        if len(events) != self._count:
            self._count = len(events)
            self._progressed = now
        if not (latest := _last_begun(events)):  # it may be building
            return False
        if latest.unit != self._unit:
            self._unit = latest.unit
            self._unit_began = now
        is_running = latest.event == "started" and not any(
            each.id == latest.id and each.event in _ENDINGS for each in events[-100:]
        )
        self.saw_hang = is_running and now - self._progressed > self._test_timeout
        finished = {each.unit for each in events if each.event == "unit_done"}
        others_wait = self._others_wait or bool(self._units - finished - {latest.unit})
        return self.saw_hang or (others_wait and now - self._unit_began > 2 * self._test_timeout)


def _last_begun(events: Iterable[TestEvent]) -> TestEvent | None:
    """The test that is still running, or else the last test or unit that began."""
    running: dict[str, TestEvent] = {}
    last = None
    for each in events:
        if each.event in ("started", "loading"):
            last = each
        if each.event == "started":
            running[each.id] = each
        elif each.event in _ENDINGS:
            running.pop(each.id, None)
    return next(iter(running.values()), last)


def _ended_itself(events: Sequence[TestEvent], ending: Execution) -> bool:
    """Whether the runner stopped early with no test running, as Go's does after a panic."""
    last = _last_begun(events)
    ended = {each.id for each in events if each.event in _ENDINGS}
    return not ending.stopped and last is not None and last.id in ended


def _crash(outcome: Outcome, unit: str, ending: Execution) -> TestResult:
    lines = [line.strip() for line in ending.output.splitlines() if line.strip()]
    message = f"the runner exited early, with status {ending.status}"
    if errors := [line for line in lines if "error" in line.lower() or "not found" in line]:
        message = errors[-1].removeprefix("E ").strip()
    return TestResult(outcome, unit, message, ending.output)
