"""Gathers the evidence for a patch, on a site that it may move between trees."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from handrail.checks.evidence import LISTS, Conclusion, Detail, Evidence
from handrail.checks.executor import Executor
from handrail.checks.findings import Finding, findings
from handrail.checks.pairing import Comparison
from handrail.checks.results import Outcome, TestResult
from handrail.checks.runners import choice
from handrail.checks.snapshot import Snapshot
from handrail.sandbox.diagnosis import why_it_cannot_run
from handrail.sandbox.output import readable
from handrail.sandbox.shell import Execution
from handrail.sandbox.unreachable import ports_kept_out, server_advice
from handrail.site.site import Site

NO_TESTS = "no tests were found. Name the project's test command with --test CMD"
_MOST_DETAILS = 20  # for each list
_MOST_OUTPUT = 3000
_RAN = (Outcome.PASSED, Outcome.FAILED)


def gather(
    site: Site,
    old_tree: str,
    new_tree: str,
    commands: Sequence[str],
    seconds: float,
    cancel: threading.Event | None = None,
    tell: Callable[[str], None] = lambda _: None,
    began: float | None = None,
) -> Evidence:
    """`site` must be a clean one, at the old tree. The time counts from `began`, or from now."""
    began = began or time.monotonic()
    old = Snapshot(site.store, old_tree)
    new = Snapshot(site.store, new_tree)
    changed = [change.path for change in site.store.changes(old_tree, new_tree)]
    probe = partial(choice.probe, site, cancel)
    if not (runners := choice.choose(commands, [old, new], changed, probe)):
        return Evidence(verdict="unknown", cause=NO_TESTS)
    comparisons = []
    causes = []
    notes = []
    for number, runner in enumerate(runners):
        tell(f"Checking with {runner.command}")
        executor = Executor(site, runner, min(max(seconds / 8, 2), 120), cancel)
        comparison = Comparison(runner, executor, old, new, tell)
        now = time.monotonic()
        comparison.run(now + (began + seconds - now) / (len(runners) - number))
        if cause := _why_unknown(comparison, executor, site):
            if len(runners) > 1:
                cause = f"`{runner.command}`: {cause}"
            causes.append(cause)
            continue
        comparisons.append(comparison)
        if steps := ", ".join(f"`{step}`" for step in dict.fromkeys(runner.skipped_steps(new))):
            notes.append(f"These steps of `{runner.command}` were not run: {steps}.")
    notes += [note for comparison in comparisons for note in _notes(comparison)]
    found = {each.id: each for comparison in comparisons for each in findings(comparison.pairings)}
    by_key = {key: [each for each in found.values() if each.key == key] for key in LISTS}
    redact = site.redact
    lists: dict[str, Any] = {key: [redact(each.id) for each in by_key[key]] for key in LISTS}
    return Evidence(
        verdict=_conclusion(by_key, is_partial=bool(causes)),
        command=redact("; ".join(runner.command for runner in runners)),
        cause=redact("; ".join(causes)),
        details={
            redact(each.id): detail
            for key in LISTS
            for each in by_key[key][:_MOST_DETAILS]
            if (detail := _detail(each, redact))
        },
        tests_run=sum(
            len(comparison.pairings.now.with_outcome(*_RAN)) for comparison in comparisons
        ),
        left_out=[redact(unit) for comparison in comparisons for unit in _left_out(comparison)],
        notes=[redact(note) for note in notes],
        seconds=round(time.monotonic() - began, 2),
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


def _why_unknown(comparison: Comparison, executor: Executor, site: Site) -> str | None:
    pairings = comparison.pairings
    every = (pairings.before, pairings.old_source, pairings.old_text, pairings.now)
    if foreign := next((results.foreign for results in every if results.foreign), None):
        return (
            f"{foreign}, so they say nothing of the patch. Install the project as editable with "
            "--setup CMD, or build it in the command, with --test CMD"
        )
    if any(results.with_outcome(Outcome.PASSED) for results in every):
        return None
    for done in executor.failures:
        cause = obstacle(site, done)
        if not (cause or site.shares_network):
            cause = server_advice(done, site.settings.allow_ports)
        if cause:
            return f"the tests cannot run: {cause.removesuffix('.')}"
    if any(results.with_outcome(Outcome.FAILED) for results in every):
        return None
    if unloadable := [each for results in every for each in results.unloadable.values()]:
        return (
            f"no test could be loaded ({unloadable[0].message}). Install what is missing with "
            "--setup CMD, or name the right command with --test CMD"
        )
    if _left_out(comparison):
        return "no test finished in time. Allow more with --check-time SECONDS"
    return "the command ran no test. Name the project's test command with --test CMD"


def _left_out(comparison: Comparison) -> list[str]:
    now = comparison.pairings.now
    over = now.finished | now.unloadable.keys()
    return [unit for unit in comparison.units if unit not in over]


def _notes(comparison: Comparison) -> list[str]:
    pairings = comparison.pairings
    notes = []
    listed = {each.id for each in findings(pairings)}
    unsure = pairings.now.with_outcome(Outcome.FAILED, Outcome.HUNG).keys() - listed
    if unsure:
        notes.append(
            f"There was no time to judge {len(unsure)} that failed or were stopped, such as "
            f"{min(unsure)}."
        )
    if inline := {id.partition("::")[0] for id in pairings.tests()} & set(pairings.sources):
        notes.append(
            f"The tests inside {', '.join(sorted(inline)[:3])} changed with the source, so they "
            "cannot be paired: they can show a regression, but not a fix or a loosened test."
        )
    return notes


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
