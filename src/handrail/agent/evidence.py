"""Gathers the evidence at `submit`, and hands a regression back to the model once."""

from dataclasses import replace

from handrail.checks import choice, report
from handrail.checks.checker import commands_to_try
from handrail.checks.evidence import Evidence
from handrail.checks.gathering import NO_TESTS
from handrail.checks.progress import Progress
from handrail.checks.snapshot import Snapshot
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
    tree = None
    if state.verifications:
        tree = state.verifications[-1].tree
    tree = tree or episode.checkpoint()
    try:
        if state.checked and state.checked.tree == tree:
            evidence = state.checked.evidence
        else:
            evidence = _gather(episode, tree)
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


def _gather(episode: Episode, tree: str) -> Evidence:
    settings = episode.settings
    checker = episode.computer.checker
    cancel = episode.listener.cancel
    if tree == checker.baseline:
        return Evidence(verdict="unproven")
    new = Snapshot(checker.store, tree)
    may_have_tests = settings.agent.tests or choice.may_have_tests(new)
    if not (may_have_tests or choice.may_have_tests(Snapshot(checker.store, checker.baseline))):
        return Evidence(verdict="unknown", cause=NO_TESTS)
    evidence = Evidence(verdict="unknown", cause=_NOT_ASKED)
    seconds = settings.agent.check_time
    for commands in commands_to_try(settings):
        try:
            checker.prepare(cancel)
            seconds = max(1, min(seconds, _SHARE_OF_TIME_LEFT * cancel.seconds_left))
            progress = Progress(episode.listener.status)
            evidence = checker.evidence(tree, commands, seconds, cancel, progress)
        except SetupFailed as error:
            return Evidence(verdict="unknown", cause=f"{error}. Mend --setup")
        seconds -= evidence.seconds
        if evidence.verdict != "unknown" or seconds < 1:
            break
    return evidence
