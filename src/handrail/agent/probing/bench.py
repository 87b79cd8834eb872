"""Runs scripts before and after a patch, and says which claims those runs bear out."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from handrail.checks.checker import Checker
from handrail.checks.evidence import Probe
from handrail.errors import Cancelled
from handrail.sandbox.output import where_saved
from handrail.site.site import Site

Kind = Literal["broke", "missed", "changed"]
SMALL = 2000  # characters, for a finding's script and for each of its outputs
_MOST_OUTPUT = 12_000
_MOST_SECONDS = 60
_CANNOT_START = (126, 127)  # the shell's statuses


@dataclass(frozen=True)
class Side:
    output: str
    status: int | None  # None where it was stopped

    def __str__(self) -> str:
        if self.status is None:
            return f"{self.output}\n[stopped before it finished]".lstrip("\n")
        return f"{self.output}\n[exit code {self.status}]".lstrip("\n")


@dataclass(frozen=True)
class Trial:
    script: str
    before: Side
    after: Side

    def __str__(self) -> str:
        if self.before == self.after:
            return f"The same before and after the patch:\n{self.after}"
        return f"Before the patch:\n{self.before}\n\nAfter the patch:\n{self.after}"

    def as_probe(self, kind: Kind, why: str) -> Probe:
        return Probe(kind, self.script, str(self.before), str(self.after), why)


def flaw(first: Trial, second: Trial | None = None) -> str | None:
    """Why these runs of a script can show nothing, or None if they can."""
    sides = (first.before, first.after)
    if any(side.status is None for side in sides):
        return "it did not finish"
    if first.after.status in _CANNOT_START and first.before.status in _CANNOT_START:
        return "its command could not start"
    if max(len(first.script), *(len(side.output) for side in sides)) > SMALL:
        return f"it or its output is over {SMALL:,} characters"
    if second and second != first:
        return "it gave another result when it was run again"
    return None


def contradiction(kind: Kind, trial: Trial) -> str | None:
    """Why the runs rule out a claim of this kind, or None if they allow it."""
    if kind == "changed":
        return "its result is the same on both sides" if trial.before == trial.after else None
    if not trial.after.status:
        return "it exits with 0 after the patch"
    if kind == "broke" and trial.before.status:
        return "it fails before the patch too"
    if kind == "missed" and not trial.before.status:
        return "it exits with 0 before the patch"
    return None


class Bench:
    """Scripts run only on the checker's clean site, from which no file is ever taken back."""

    def __init__(self, checker: Checker, tree: str, cancel: threading.Event) -> None:
        self.checker = checker
        self.tree = tree
        self.cancel = cancel
        self.seconds = min(_MOST_SECONDS, checker.settings.interface.timeout)

    def run(self, scripts: Sequence[str]) -> list[Trial]:
        """Each run starts from fresh files. Only build caches last, and only within this call."""
        if not scripts:
            return []
        baseline = self.checker.baseline
        with self.checker.clean_site(baseline, self.cancel) as site:
            site.redact.before_action("")  # the search for private secrets must end first
            # What is stored is redacted, and must be the very script that ran.
            scripts = [site.redact(script) for script in scripts]
            before = [self._run_on(site, baseline, script) for script in scripts]
            after = [self._run_on(site, self.tree, script) for script in scripts]
        return list(map(Trial, scripts, before, after))

    def _run_on(self, site: Site, tree: str, script: str) -> Side:
        site.reset(tree, keep_caches=True)
        done = site.run(f"(\n{script}\n)", self.seconds, _MOST_OUTPUT, cancel=self.cancel)
        if done.cancelled:
            raise Cancelled
        output = done.output.rstrip()
        if done.whole_output:  # the next reset removes that file
            output = output.replace(where_saved(site.offered_path(done.whole_output.name)), "")
        return Side(output, None if done.stopped else done.status)

    def run_again(self, probes: Sequence[Probe]) -> tuple[list[Probe], int]:
        """The findings that still hold on this tree, and how many scripts could not tell."""
        scripts = [probe.script for probe in probes]
        kept = []
        unclear = 0
        for probe, first, second in zip(probes, self.run(scripts), self.run(scripts), strict=True):
            if flaw(first, second):
                unclear += 1
            elif not contradiction(probe.kind, first):
                kept.append(replace(probe, before=str(first.before), after=str(first.after)))
            elif probe.kind != "changed" and first.after.status:
                unclear += 1
        return kept, unclear
