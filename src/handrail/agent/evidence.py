"""Gathers the evidence at `submit`, and hands a regression back to the model once."""

from collections.abc import Sequence
from dataclasses import replace

from handrail.checks import report
from handrail.checks.evidence import Evidence
from handrail.checks.gathering import NO_TESTS, gather
from handrail.checks.runners import choice
from handrail.checks.runners.command import OtherCommand
from handrail.checks.snapshot import Snapshot
from handrail.config.settings import Settings
from handrail.episode.episode import Episode
from handrail.errors import Cancelled, SetupFailed
from handrail.runs.events import Checked, Observed
from handrail.stop_reasons import StopReason

_NOT_ASKED = (
    "here the tests could touch something real, so they run only if you name their command, "
    "with --test CMD"
)
_OUT_OF_TIME = "the run reached its time limit during the tests. Allow more with --max-time SECONDS"
_SHARE_OF_TIME_LEFT = 0.9  # so that the tests end before the deadline would discard their results
_MOST_HAND_BACKS = 3
_WAYS_FORWARD = (
    "If your change should not affect these tests, mend the code. If the issue asks for this "
    "change of behaviour, update each test to expect it, so that it fails without your change. "
    "Then submit again. Submitting with the same findings hands the patch in as it is."
)


def review_evidence(episode: Episode, observed: Observed) -> Observed:
    """For a submission that would otherwise end the attempt."""
    state = episode.state
    verified = state.verifications[-1].tree if state.verifications else None
    tree = verified or episode.checkpoint()
    try:
        is_known = state.checked and state.checked.tree == tree
        evidence = state.checked.evidence if state.checked and is_known else _gather(episode, tree)
    except Cancelled:
        if not episode.listener.wants_stop.is_late:
            text = "[The user interrupted the tests. Submit again.]"
            return replace(observed, text=text, exit_code=1, ends=None)
        evidence = Evidence(verdict="unknown", cause=_OUT_OF_TIME)
    episode.record(Checked(tree=tree, evidence=evidence))
    is_news = evidence.blamed.difference(*state.handed_back)
    if not is_news or len(state.handed_back) >= _MOST_HAND_BACKS:
        return replace(observed, ends=StopReason.SUBMITTED)
    text = f"Not submitted yet. {report.for_model(evidence)}\n\n{_WAYS_FORWARD}"
    return replace(observed, text=text, exit_code=1, ends=None)


def commands_to_try(settings: Settings, files: Snapshot) -> list[Sequence[str]]:
    """The test commands that may run unasked, in order of preference. Empty means "work it out"."""
    agent, sandbox = settings.agent, settings.sandbox
    if agent.tests:
        return [agent.tests]
    tries: list[Sequence[str]] = []
    if not (sandbox.reaches_network or sandbox.in_place):
        tries.append(())
    # Of any other command, --verify has already said all that there is to know.
    if agent.verify and not isinstance(choice.for_command(agent.verify, files), OtherCommand):
        tries.append([agent.verify])
    return tries


def _gather(episode: Episode, tree: str) -> Evidence:
    settings, site, cancel = episode.settings, episode.site, episode.listener.cancel
    if tree == (baseline := site.start.baseline):
        return Evidence(verdict="unproven")
    files = Snapshot(site.store, tree)
    if not settings.agent.tests and not any(
        map(choice.may_have_tests, (files, Snapshot(site.store, baseline)))
    ):
        return Evidence(verdict="unknown", cause=NO_TESTS)
    evidence, seconds = Evidence(verdict="unknown", cause=_NOT_ASKED), settings.agent.check_time
    for commands in commands_to_try(settings, files):
        try:
            with site.clean(baseline, cancel) as clean:
                tell = episode.listener.status
                seconds = max(1, min(seconds, _SHARE_OF_TIME_LEFT * cancel.seconds_left))
                evidence = gather(clean, baseline, tree, commands, seconds, cancel, tell)
        except SetupFailed as error:
            return Evidence(verdict="unknown", cause=f"{error}. Mend --setup")
        if evidence.verdict != "unknown" or (seconds := seconds - evidence.seconds) < 1:
            break
    return evidence
