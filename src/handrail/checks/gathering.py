"""Gathers the evidence for a patch, on sites that it may move between trees."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from handrail.checks import choice
from handrail.checks.command import TestCommand
from handrail.checks.evidence import LISTS, Conclusion, Detail, Evidence
from handrail.checks.executor import Executor
from handrail.checks.findings import Finding, findings
from handrail.checks.memory import Memory
from handrail.checks.pairing import Comparison
from handrail.checks.progress import Progress
from handrail.checks.results import COMMAND, Outcome, TestResult
from handrail.checks.snapshot import Snapshot
from handrail.repository.test_paths import is_named_as_test, is_test
from handrail.sandbox.diagnosis import why_it_cannot_run
from handrail.sandbox.output import readable
from handrail.sandbox.shell import Execution
from handrail.sandbox.unreachable import ports_kept_out, server_advice
from handrail.site.site import Site

NO_TESTS = "no tests were found. Name the project's test command with --test CMD"
_NO_COMMAND = (
    "the project has tests, such as {}, but its files name no command for them. "
    "Name it with --test CMD"
)
_MORE_TIME = "Allow more with --check-time SECONDS"
_MOST_DETAILS = 20  # for each list
_MOST_OUTPUT = 3000
_RAN = (Outcome.PASSED, Outcome.FAILED)


class _Judged:
    """What one command has shown, and what keeps that from being the whole story."""

    def __init__(self, comparison: Comparison, site: Site, progress: Progress) -> None:
        self.comparison = comparison
        self.obstacle = _why_nothing_ran(comparison, site, progress)
        self.findings = [] if self.obstacle else findings(comparison.pairings)
        self.gap = self.obstacle or next(_gaps(comparison, self.findings, progress), None)
        shows_something = any(each.key in _VERDICTS for each in self.findings)
        if not (self.gap or shows_something):
            self.gap = next(_blind_spots(comparison), None)
        self.is_final = shows_something or not self.gap
        self.worth = (not self.obstacle, self.is_final, comparison.pairings.has_named_tests)


_VERDICTS: dict[str, Conclusion] = {
    "regressed": "regresses",
    "silenced": "silences",
    "rewritten": "rewrites",
    "fixed": "fixes",
}


def gather(
    sites: Sequence[Site],
    old_tree: str,
    new_tree: str,
    commands: Sequence[str],
    seconds: float,
    cancel: threading.Event | None,
    progress: Progress,
    began: float | None = None,
) -> Evidence:
    """The sites must be clean ones, at the old tree. The time counts from `began`, or from now."""
    began = began or time.monotonic()
    site = sites[0]
    old = Snapshot(site.store, old_tree)
    new = Snapshot(site.store, new_tree)
    changed = [change.path for change in site.store.changes(old_tree, new_tree)]
    is_confined = not site.settings.reaches_network
    suites = choice.choose(commands, [old, new], changed, choice.prober(site, cancel), is_confined)
    if not suites:
        example = next(filter(is_test, new.paths), None)
        cause = _NO_COMMAND.format(site.redact(example)) if example else NO_TESTS
        return Evidence(verdict="unknown", cause=cause)

    def judge(command: TestCommand, deadline: float) -> _Judged:
        progress.has_begun = True
        progress.tell(f"Checking with {command.text}")
        test_timeout = min(max(seconds / 8, 2), 120)
        executors = [Executor(each, command, test_timeout, cancel, progress) for each in sites]
        memory = Memory(site, command.text, old_tree)
        comparison = Comparison(command, executors, old, new, memory, progress)
        comparison.run(deadline)
        return _Judged(comparison, site, progress)

    judged = []
    for number, alternatives in enumerate(suites):
        now = time.monotonic()
        deadline = now + (began + seconds - now) / (len(suites) - number)
        tried = [judge(alternatives[0], deadline)]
        for command in alternatives[1:]:
            is_late = time.monotonic() > deadline - seconds / 10 or progress.wants_end.is_set()
            # A command that names no test is kept only if no runner's usual one does better.
            if is_late or all(tried[-1].worth) or (tried[-1].is_final and not command.runners):
                break
            tried.append(judge(command, deadline))
        judged.append(max(tried, key=lambda each: each.worth))
    return _evidence(judged, site.redact, round(time.monotonic() - began, 2))


def _evidence(judged: list[_Judged], redact: Callable[[str], str], seconds: float) -> Evidence:
    causes = [each.gap for each in judged if each.gap]
    if len(judged) > 1:
        causes = [f"`{each.comparison.command.text}`: {each.gap}" for each in judged if each.gap]
    comparisons = [each.comparison for each in judged if not each.obstacle]
    found = {finding.id: finding for each in judged for finding in each.findings}
    by_key = {key: [each for each in found.values() if each.key == key] for key in LISTS}
    lists: dict[str, Any] = {key: [redact(each.id) for each in by_key[key]] for key in LISTS}
    return Evidence(
        verdict=_conclusion(by_key, is_partial=bool(causes)),
        command=redact("; ".join(each.comparison.command.text for each in judged)),
        cause=redact(_plain("; ".join(causes))),
        details={
            redact(each.id): detail
            for key in LISTS
            for each in by_key[key][:_MOST_DETAILS]
            if (detail := _detail(each, redact))
        },
        tests_run=sum(map(_tests_run, comparisons)),
        left_out=[redact(unit) for comparison in comparisons for unit in _left_out(comparison)],
        notes=[redact(note) for comparison in comparisons for note in _notes(comparison)],
        seconds=seconds,
        **lists,
    )


def obstacle(site: Site, done: Execution) -> str | None:
    """Why a command cannot pass in this sandbox whatever the patch, and which flag would help."""
    cause = why_it_cannot_run(done, site.has_network)
    if cause or site.shares_network:
        return cause
    return ports_kept_out(done, site.settings.allow_ports)


def _conclusion(by_key: dict[str, list[Finding]], is_partial: bool) -> Conclusion:
    if by_key["regressed"]:
        return "regresses"
    if by_key["silenced"]:
        return "silences"
    if is_partial:
        return "unknown"
    if by_key["rewritten"]:
        return "rewrites"
    if by_key["fixed"] and not any(each.is_new for each in by_key["failing"]):
        return "fixes"
    return "unproven"


def _tests_run(comparison: Comparison) -> int:
    pairings = comparison.pairings
    ran = pairings.now.with_outcome(*_RAN)
    return len(ran) - (pairings.has_named_tests and pairings.command in ran)


def _lack_of_time(what: str, progress: Progress) -> str:
    if progress.wants_end.is_set():
        return f"the check was interrupted before {what}"
    return f"time ran out before {what}. {_MORE_TIME}"


def _why_nothing_ran(comparison: Comparison, site: Site, progress: Progress) -> str | None:
    pairings = comparison.pairings
    if foreign := next((results.foreign for results in pairings.every if results.foreign), None):
        return (
            f"{foreign}, so they say nothing of the patch. Install the project as editable with "
            "--setup CMD, or build it in the command, with --test CMD"
        )
    # A watched command passes even if it has run no test.
    ignored = {pairings.command} if comparison.is_watched else set()
    if any(each.with_outcome(Outcome.PASSED).keys() - ignored for each in pairings.every):
        return None
    runs = [run for executor in comparison.executors for run in executor.runs]
    for run in runs:
        failed = Execution(run.done.output, run.done.status or 1)
        cause = not run.stop and obstacle(site, failed)
        if not (cause or run.stop or site.shares_network):
            cause = server_advice(run.done, site.settings.allow_ports)
        if cause:
            return f"the tests cannot run: {cause.removesuffix('.')}"
    if any(
        each.with_outcome(Outcome.FAILED).keys() - {pairings.command} for each in pairings.every
    ):
        return None
    advice = "Install what is missing with --setup CMD, or name the right command with --test CMD"
    if unloadable := [each for results in pairings.every for each in results.unloadable.values()]:
        return f"no test could be loaded ({unloadable[0].message}). {advice}"
    if not runs or any(run.stop for run in runs):
        return _lack_of_time("any test had finished", progress)
    if failure := pairings.now.with_outcome(Outcome.FAILED).get(pairings.command):
        return f"the command fails with and without the patch ({failure.message}). {advice}"
    return "the command ran no test. Name the project's test command with --test CMD"


def _gaps(comparison: Comparison, found: list[Finding], progress: Progress) -> Iterator[str]:
    """What may hide a regression, or a silenced test."""
    pairings = comparison.pairings
    for results in pairings.every:
        if results.unreadable:
            yield results.unreadable
    if not (pairings.now.tests or pairings.now.rest or pairings.now.unloadable):
        yield _lack_of_time("any test had finished with the patch", progress)
    if progress.wants_end.is_set():
        yield _lack_of_time("it had run all that it would", progress)
    sides = {
        "with the patch": pairings.now,
        "without the patch": pairings.old_source,
        "in its old text": pairings.old_text,
    }
    named = comparison.changed_tests(*sides.values())
    fixed = {each.unit for each in found if each.key == "fixed"}
    changed = {*comparison.sides.tests, *comparison.sides.mixed}
    for unit, paths in comparison.units.items():
        if unit not in pairings.affected or (paths and changed.isdisjoint(paths)):
            continue
        ids = [id for id, own in named.items() if own == unit]
        for side, results in sides.items():
            has_its_tests = ids and all(results.has_run(id) for id in ids)
            end = results.of_unit(unit)
            if not (end or has_its_tests):
                yield _lack_of_time(f"{unit or 'the command'} had run {side}", progress)
            elif end and end.outcome == Outcome.NOT_RUN:
                is_the_bug = unit in fixed and results is not pairings.now
                if not is_the_bug:
                    yield f"a hang or a crash kept {unit} from running to its end {side}"
    listed = {each.id for each in found}
    for results in (pairings.now, pairings.old_text):
        for id, result in results.with_outcome(Outcome.FAILED, Outcome.HUNG).items():
            before = pairings.before.of(id, result.unit)
            if id in listed or before.outcome == Outcome.HUNG:
                continue
            if before.outcome == Outcome.NOT_RUN:
                yield _lack_of_time(f"the failure of {id} was compared with the start", progress)
            elif result.outcome == Outcome.HUNG:
                yield f"{id} was stopped, and may only be slow. {_MORE_TIME}"
        for unit, end in results.ended.items():
            if end.outcome != Outcome.ABSENT and not pairings.before.of_unit(unit):
                yield _lack_of_time(f"the failure of {unit} was compared with the start", progress)


def _blind_spots(comparison: Comparison) -> Iterator[str]:
    """Why it would mislead to say that the tests show nothing."""
    pairings = comparison.pairings
    now = pairings.now
    if not comparison.is_watched:
        return
    reported = pairings.units
    for unit, paths in comparison.command.units(comparison.new).items():
        named = [path for path in paths if is_named_as_test(path)]
        end = now.of_unit(unit)
        if not (named and end) or unit == COMMAND:
            continue
        is_changed = not set(named).isdisjoint(comparison.sides.tests)
        if is_changed and end.outcome == Outcome.UNLOADABLE:
            yield f"{unit} cannot be loaded ({end.message})"
        elif unit not in reported and end.outcome == Outcome.MISSING:
            yield f"the command fails before it gets to {unit} ({end.message})"
        elif unit not in reported and is_changed:
            yield f"the command runs no test of {unit}. Name one that does with --test CMD"


def _left_out(comparison: Comparison) -> Iterator[str]:
    now = comparison.pairings.now
    for unit, paths in comparison.units.items():
        end = now.of_unit(unit)
        has_tests = unit in now.found or any(map(is_named_as_test, paths))
        if unit and has_tests and (not end or end.outcome == Outcome.NOT_RUN):
            yield unit


def _notes(comparison: Comparison) -> Iterator[str]:
    pairings = comparison.pairings
    command = pairings.command
    events = (event for each in comparison.executors for run in each.runs for event in run.events)
    if linters := sorted({each.message for each in events if each.event == "linter_skipped"}):
        yield f"These steps of `{command}` were not run: {', '.join(linters)}."
    failures = [each.with_outcome(Outcome.FAILED).get(command) for each in pairings.every]
    if pairings.has_named_tests and failures[0] and failures[-1]:
        yield f"`{command}` fails outside its tests, as it did before: {failures[0].message[:200]}"
    if inline := {id.partition("::")[0] for id in pairings.tests()} & pairings.unpaired:
        yield (
            f"The tests inside {', '.join(sorted(inline)[:3])} changed with the source, so they "
            "cannot be paired: they can show a regression, but not a fix or a loosened test."
        )


def _detail(finding: Finding, redact: Callable[[str], str]) -> Detail | None:
    def shown(result: TestResult) -> str:
        return redact(_plain(result.output))[-_MOST_OUTPUT:]

    now, old_text, old_source, before = finding.results
    after = now
    if finding.key in ("silenced", "rewritten"):
        after = old_text
    earlier = old_source
    if finding.key in ("regressed", "failing"):
        earlier = before
    if line := after.message or earlier.message:
        return Detail(redact(_plain(line))[:300], shown(earlier), shown(after))
    return None


def _plain(text: str) -> str:
    """Without the colours that a project may have turned on."""
    return readable(text.encode("utf-8", "replace"))
