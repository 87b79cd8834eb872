"""Probes a patch outside the agent's loop: for `check`, and for a run that has been submitted."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from handrail.agent import budget
from handrail.agent.issue import MOST_ISSUE_CHARACTERS, read_text_file
from handrail.agent.probing import in_run
from handrail.agent.probing.bench import Bench
from handrail.agent.probing.conversation import Prober, obstacle, with_probes
from handrail.checks import report
from handrail.checks.checker import Checker
from handrail.checks.evidence import Evidence
from handrail.checks.progress import Progress
from handrail.config.settings import Settings, validate
from handrail.episode.episode import Episode
from handrail.episode.listener import Cancel, Listener, StandardError
from handrail.errors import InputError
from handrail.forge.address import parse_address
from handrail.messages import tagged
from handrail.models.meter import Meter
from handrail.models.providers import connect
from handrail.repository.git import git, if_able
from handrail.repository.store import Store
from handrail.runs import events
from handrail.runs.folder import RunFolder
from handrail.runs.log import settings_from_log
from handrail.runs.result import Result
from handrail.site.project import Project
from handrail.site.site import open_site


class _Watcher(Listener):
    """Lets a check's progress show the probe, and end it."""

    def __init__(self, progress: Progress, seconds: float | None) -> None:
        super().__init__()
        self._progress = progress
        self.wants_stop = Cancel(seconds, sources=[progress.wants_end])

    def note(self, line: str) -> None:
        self._progress.tell(line)

    def status(self, line: str) -> None:
        self._progress.tell(line)


def find_issue(
    issue: str | os.PathLike[str] | None,
    run: RunFolder | None,
    patch: bytes | None,
    folder: Path,
    base: str | None,
) -> str:
    """The one that was given, or else the run's, or else the messages of the commits."""
    if issue:
        return _read_issue(issue)
    if run:
        return in_run.issue_of(run)
    messages = b""
    if patch and patch.startswith((b"From ", b"commit ")):
        messages = patch.partition(b"\ndiff --git ")[0]
    elif base and not patch:
        asked = ("log", "--no-show-signature", "--reverse", "--format=%B", "--end-of-options")
        messages = if_able(lambda: git(*asked, f"{base}..HEAD", "--", cwd=folder)) or b""
    return messages.decode("utf-8", "replace")[:MOST_ISSUE_CHARACTERS]


def _read_issue(issue: str | os.PathLike[str]) -> str:
    if not isinstance(issue, str):
        return read_text_file(issue)
    if address := parse_address(issue):
        from handrail.forge import issues, services

        return issues.fetch_issue(services.connect(address, None, StandardError().note)).text
    if len(issue) > MOST_ISSUE_CHARACTERS:
        raise InputError(f"the issue is over the limit of {MOST_ISSUE_CHARACTERS:,} characters")
    return issue


def for_check(
    settings: Settings, issue: str, progress: Progress
) -> Callable[[Checker, str, Evidence], Evidence]:
    """What adds the probes to a check's evidence. A missing key is raised now, before any test."""
    if not obstacle(settings):
        connect(settings.model).close()

    def probe(checker: Checker, tree: str, evidence: Evidence) -> Evidence:
        progress.has_begun = True
        listener = _Watcher(progress, settings.limits.seconds)
        prober = Prober(Bench(checker, tree, listener.cancel), Meter(settings.limits), listener)
        return with_probes(evidence, prober.probe(issue, evidence.command))

    return probe


def is_possible(result: Result) -> bool:
    return not obstacle(validate(RunFolder(result.run).state.settings, {}))


def after_run(folder: Path, listener: Listener) -> Result:
    """Probe the patch of a submitted run. The findings and their cost become the run's."""
    run = RunFolder.open(folder)
    with run.writing() as log:
        state = run.state
        start = state.start()
        checked = state.checked
        assert start and checked
        episode = Episode(run, log, settings_from_log(state.settings, {}), listener)
        episode.record(events.Waited(seconds=time.time() - state.last_time))

        def rewind(project: Project, store: Store, first: str) -> str:
            store.fetch(run.store, start.before_setup.tree)
            return start.before_setup.tree

        settings = episode.settings
        try:
            repo = Path(state.started.repo)
            with open_site(repo, settings, rewind=rewind, redact=episode.redact) as site:
                checker = Checker(site, settings)
                tree = checker.with_patch(run.patch())
                meter = budget.meter(episode)
                with budget.deadline(episode):
                    probed = in_run.probe(episode, checker, tree, meter, checked.evidence.command)
            episode.record(replace(probed, tree=checked.tree))
            episode.record(replace(checked, evidence=with_probes(checked.evidence, probed)))
        finally:
            result = Result.write(run)
            episode.release()
    return result


def as_hint(result: Result) -> str:
    """Hands the findings to the author, in a follow-up."""
    assert result.evidence
    findings = tagged("evidence", report.for_model(result.evidence))
    return f"See to these findings.\n\n{findings}\n\n{report.ways_forward(result.evidence)}"
