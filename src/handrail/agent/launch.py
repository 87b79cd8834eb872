"""Starts a new run, resumes a stopped one, or forks one at a step."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from handrail import extras
from handrail.aci import catalogue
from handrail.aci.command import Command
from handrail.agent import budget
from handrail.agent.attempts import WORTH_ANOTHER_ATTEMPT, UntilVerified
from handrail.agent.issue import MOST_ISSUE_CHARACTERS
from handrail.agent.players import Human, Replay
from handrail.agent.run import Run
from handrail.config.model import REPLAY, ModelSettings
from handrail.config.settings import Settings, validate
from handrail.episode.episode import Episode, PublishedCheckout
from handrail.episode.listener import Listener
from handrail.errors import InputError
from handrail.messages import Image
from handrail.models.base import Model
from handrail.models.estimates import is_self_hosted
from handrail.models.providers import connect
from handrail.repository.locating import existing_folder
from handrail.runs import events
from handrail.runs.folder import RunFolder
from handrail.runs.log import settings_from_log, settings_to_log
from handrail.runs.result import Result
from handrail.runs.state import RunState
from handrail.sandbox.kinds import check_available
from handrail.secrets.credentials import NO_CREDENTIALS, Credentials
from handrail.stop_reasons import StopReason

_RAISE_WITH: dict[str, str] = {
    StopReason.COST_LIMIT: "--max-cost",
    StopReason.STEP_LIMIT: "--max-steps",
    StopReason.TOKEN_LIMIT: "--max-tokens",
    StopReason.TIME_LIMIT: "--max-time",
}
_FINAL = (
    *WORTH_ANOTHER_ATTEMPT,
    StopReason.SUBMITTED,
    StopReason.UNVERIFIED,
    StopReason.REFUSED,
    StopReason.OUT_OF_REPLIES,
)
_AFTER_A_CONFLICT = "Your patch conflicts with my edits. Make your change again on my version."
_OF_ANY_MODEL = ("temperature", "top_p", "max_output_tokens", "retries", "timeout")
_OF_THE_WHOLE_RUN = ("agent.best_of", "agent.models")


def start(
    issue: str,
    repo: Path,
    settings: Settings,
    out: Path | None,
    listener: Listener,
    task_id: str | None = None,
    *,
    commands: Sequence[Command] = (),
    issue_url: str | None = None,
    images: tuple[Image, ...] = (),
    published: PublishedCheckout | None = None,
) -> Result:
    if not issue.strip():
        raise InputError("the issue is empty")
    if len(issue) > MOST_ISSUE_CHARACTERS:
        raise InputError(f"the issue is over the limit of {MOST_ISSUE_CHARACTERS:,} characters")
    state = RunState()
    settings, model = _ready(settings, state, listener.credentials)
    episode = Episode.begin(
        repo, settings, out, listener, state, issue, task_id, issue_url, images, published
    )
    return _finish(episode, model, commands, {}, None)


def resume(
    folder: Path,
    overrides: Mapping[str, object],
    listener: Listener,
    hint: str | None = None,
    commands: Sequence[Command] = (),
    repo: Path | None = None,
    shown_by: Episode | None = None,
) -> Result:
    """`repo` names another checkout to go on in."""
    run = RunFolder.open(folder)
    with run.writing() as log:
        state = run.state
        reason = state.stopped.reason if state.stopped else None
        has_finished = reason == StopReason.SUBMITTED
        # These always start from the same files: a pull request, a task, and rival attempts.
        is_fixed = state.started.base or state.started.task_id or state.best_of > 1
        if has_finished and not (hint or is_fixed) and _has_conflict(run, repo):
            hint = _AFTER_A_CONFLICT
        if has_finished and not (hint and hint.strip()):
            log.close()
            listener.note("This run had already finished. To ask for more, add --hint TEXT.")
            return replace(Result.read(run), repo=str(repo or state.started.repo))
        if reason == StopReason.NEEDS_INPUT and not hint:
            raise InputError(f"answer the model with --hint TEXT. It asks: {state.question}")
        is_rebuilt = bool(repo and run.lost_part() and run.patch_file.is_file())
        if not is_rebuilt:
            _check_whole(run)
        settings = _changed(state, overrides)
        if settings.sandbox.in_place != state.settings["sandbox"]["in_place"]:
            raise InputError("sandbox.in_place cannot change in the middle of a run")
        _check_vetting(state, settings, listener)
        settings, model = _ready(settings, state, listener.credentials)
        # A run that was cut short at its limit still has its last action to do.
        if has_finished or reason in _RAISE_WITH:
            _check_budget(state, settings)
        episode = Episode(run, log, settings, listener)
        episode.shown_by = shown_by
        # Once a patch is applied, even an unfinished one, the work goes on from the user's files.
        starts_anew = is_rebuilt or (not is_fixed and (has_finished or run.is_applied()))
        if repo or starts_anew:
            repo = existing_folder(repo or state.started.repo)
        if repo and is_rebuilt:
            run.restore_base(repo)
        if starts_anew:
            run.keep_patch()
        _take_over(episode, None, starts_anew, repo)
    return _finish(episode, model, commands, overrides, hint, has_stopped=bool(reason))


def _has_conflict(run: RunFolder, repo: Path | None) -> bool:
    with contextlib.suppress(InputError):  # the patch is empty, or the folder has gone
        return run.conflicts_with(existing_folder(repo or run.state.started.repo))
    return False


def _finish(
    episode: Episode,
    model: Model,
    commands: Sequence[Command],
    overrides: Mapping[str, object],
    hint: str | None,
    has_stopped: bool = False,
) -> Result:
    """Carry the run to its end, as one conversation or as several attempts."""
    state = episode.state
    agent = episode.settings.agent
    attempt = partial(_attempt, episode, overrides, hint, commands, has_stopped)
    if agent.best_of > 1:
        from handrail.agent.best_of import BestOf  # it loads all that runs tests

        return BestOf(episode, model, attempt).finish()
    # After a follow-up, a new conversation would lack what the user has asked for since.
    is_followed_up = state.was_submitted or state.rounds or state.follows
    is_one_conversation = is_followed_up or state.started.attempt or state.chosen
    if is_one_conversation or (agent.attempts == 1 and not episode.run.attempts()):
        return Run(episode, model, commands).finish(hint)
    model.close()  # each attempt connects its own
    return UntilVerified(episode, attempt).finish()


def _attempt(
    parent: Episode,
    overrides: Mapping[str, object],
    hint: str | None,
    commands: Sequence[Command],
    has_stopped: bool,
    number: int,
    listener: Listener,
) -> Result:
    """Start one of the attempts, or go on with it. `has_stopped` is of the parent."""
    run = parent.run.attempt(number)
    shares_budget = parent.settings.agent.best_of == 1
    settings = parent.settings if shares_budget else _for_attempt(parent.settings, number)
    has_begun = any(each.path == run.path for each in parent.run.attempts())
    if not (has_begun and (shares_budget or run.has_reply())):
        state = RunState()
        settings, model = _ready(settings, state, listener.credentials)
        episode = parent.begin_attempt(number, settings, listener, state)
        return Run(episode, model, commands).finish(hint if shares_budget else None)
    reason = run.state.stopped.reason if run.state.stopped else None
    is_at_limit = reason in _RAISE_WITH and budget.still_exhausted(run.state, settings)
    # Under --attempts, the user who resumes a run that has stopped wants more of its last attempt.
    wants_more = shares_budget and (has_stopped or hint) and reason != StopReason.SUBMITTED
    if is_at_limit or (reason in _FINAL and not wants_more):
        return Result.read(run)
    own = {key: value for key, value in overrides.items() if key not in _OF_THE_WHOLE_RUN}
    if parent.settings.agent.models and not shares_budget:
        own = {key: value for key, value in own.items() if _suits_any_model(key)}
    repo = Path(parent.state.started.repo)
    return resume(run.path, own, listener, hint, commands, repo, parent if shares_budget else None)


def _for_attempt(settings: Settings, number: int) -> Settings:
    overrides: dict[str, object] = {"agent.best_of": 1, "agent.models": []}
    overrides["agent.interactive"] = False  # or each attempt would ask the same
    stored = settings.model_dump()
    if models := settings.agent.models:
        name = overrides["model.name"] = models[(number - 1) % len(models)]
        stored = _for_model(stored, overrides)
        stored["model"]["extra_body"] = settings.model.extra_body
        # Without the prices that the user gave, a paid gateway's other model would count as free.
        is_private = is_self_hosted(name.partition("/")[2], stored["model"].get("base_url"))
        if settings.model.prices and is_private:
            overrides["model.prices"] = settings.model.prices.model_dump()
    return validate(stored, overrides)


def _suits_any_model(key: str) -> bool:
    section, _, rest = key.partition(".")
    return section != "model" or rest.partition(".")[0] in (*_OF_ANY_MODEL, "extra_body")


def fork(
    parent: Path,
    at: int,
    overrides: Mapping[str, object],
    out: Path | None,
    listener: Listener,
    hint: str | None = None,
    commands: Sequence[Command] = (),
) -> Result:
    source = RunFolder.open(parent)
    inherited = source.events_through(at)
    state = RunState(inherited)
    _check_whole(source)
    overrides = {**overrides, "sandbox.in_place": False}
    settings, model = _ready(_changed(state, overrides), state, listener.credentials)
    _check_vetting(state, settings, listener)
    _check_budget(state, settings)
    with source.fork(out, inherited) as (run, log):
        run.state = state  # a replay reads this very object
        episode = Episode(run, log, settings, listener)
        _take_over(episode, parent=str(source.path))
    return _finish(episode, model, commands, {}, hint)


def _check_whole(run: RunFolder) -> None:
    if lost := run.lost_part():
        raise InputError(
            f"{run.path} lacks its {lost}, so it cannot go on as it was; use its patch.diff "
            "with handrail apply, or with handrail resume --repo DIR"
        )


def _changed(state: RunState, overrides: Mapping[str, object]) -> Settings:
    settings = settings_from_log(_for_model(state.settings, overrides), overrides)
    if settings.agent.best_of != state.best_of:
        raise InputError("agent.best_of cannot change in the middle of a run")
    if state.chosen and settings.agent.attempts > 1:
        raise InputError("--attempts cannot go on from a run of --best-of; fork it instead")
    if state.started.driver and not settings.model.name:
        raise InputError("another agent drove this run; name the model to go on with, with --model")
    return settings


def _for_model(settings: Mapping[str, Any], overrides: Mapping[str, object]) -> dict[str, Any]:
    stored = dict(settings)
    if overrides.get("model.name") not in (None, stored["model"]["name"]):
        # Another model must not get this one's prices, nor another server its key.
        kept = list(_OF_ANY_MODEL)
        names = (overrides["model.name"], stored["model"]["name"])
        providers = {str(name).partition("/")[0] for name in names}
        if len(providers) == 1 and "model.base_url" not in overrides:
            # Keep the server, so that code meant for a local one is not sent to the provider.
            kept += ["base_url", "api_key_env", "api", "extra_body"]
        stored["model"] = {key: stored["model"][key] for key in kept}
    return stored


def _check_vetting(state: RunState, settings: Settings, listener: Listener) -> None:
    if state.started.is_vetted and not (listener.vets_actions or settings.agent.confirm):
        raise InputError("this run's actions need approval; give approve= again, or use --confirm")


def _check_budget(state: RunState, settings: Settings) -> None:
    if reason := budget.still_exhausted(state, settings):
        limit = reason.replace("_", " ")
        raise InputError(f"the run has reached its {limit}; raise it with {_RAISE_WITH[reason]}")


def _take_over(
    episode: Episode, parent: str | None, is_follow_up: bool = False, repo: Path | None = None
) -> None:
    other_model = episode.settings.model.name != episode.state.settings["model"]["name"]
    stored = settings_to_log(episode.settings, episode.redact)
    path = str(repo) if repo else None
    episode.record(
        events.Resumed(settings=stored, forked_from=parent, is_follow_up=is_follow_up, repo=path)
    )
    if other_model:  # reasoning is signed for the model that wrote it
        episode.record(events.Rewritten(drop_reasoning=True))


def check_settings(settings: Settings) -> None:
    catalogue.choose(settings.interface)
    if settings.agent.attempts > 1 and not settings.agent.verify:
        raise InputError("--attempts needs --verify, to tell which attempt has worked")
    if settings.agent.best_of > 1 and (settings.agent.attempts > 1 or settings.sandbox.in_place):
        raise InputError("--best-of cannot go with --attempts or sandbox.in_place")
    if settings.agent.probe and not settings.agent.evidence:
        raise InputError("--probe is part of the evidence, so it needs agent.evidence=true")
    if settings.agent.retrieval_tokens:
        extras.require("bm25s", "bm25", "Retrieval")


def check(settings: Settings, given: Credentials = NO_CREDENTIALS) -> None:
    """Raise now what `start` would raise about the settings."""
    _ready(settings, RunState(), given)


def _ready(settings: Settings, state: RunState, given: Credentials) -> tuple[Settings, Model]:
    """Check the settings and connect the model.

    Paths are made absolute and the model's name is stored, so that a resumed run has the same.
    """
    check_settings(settings)
    if settings.agent.attempts > 1 and settings.sandbox.in_place:
        raise InputError("--attempts needs a private copy, so it cannot go with sandbox.in_place")
    if given.secrets and len({name.partition("/")[0] for name in settings.agent.models}) > 1:
        raise InputError("a key or headers for one run cannot go to models of several providers")
    if settings.agent.best_of > 1 and settings.agent.models and not settings.model.name:
        settings = settings.override({"model.name": settings.agent.models[-1]})
    model = choose_model(settings.model, state, given)
    for number in range(len(settings.agent.models) if settings.agent.best_of > 1 else 0):
        choose_model(_for_attempt(settings, number + 1).model, RunState(), given)
    check_available(settings.sandbox)
    kind, _, image = settings.sandbox.kind.partition(":")
    pinned: dict[str, object] = {
        "model.name": model.name,
        "interface.own_commands": [_absolute(file) for file in settings.interface.own_commands],
        "sandbox.mounts": [_absolute(folder) for folder in settings.sandbox.mounts],
    }
    if kind == "rootfs" or (kind == "apptainer" and os.path.exists(image)):
        pinned["sandbox.kind"] = f"{kind}:{_absolute(image)}"
    return settings.override(pinned), model


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def choose_model(
    settings: ModelSettings, state: RunState, given: Credentials = NO_CREDENTIALS
) -> Model:
    if settings.name == Human.name:
        return Human()
    if settings.name and settings.name.startswith(REPLAY):
        return Replay(settings.name, state)
    return connect(settings, given)
