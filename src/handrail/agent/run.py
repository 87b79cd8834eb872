"""A run of our agent, from its first event to its result: its attempts, and how it stops."""

import errno
import os
import threading
from collections.abc import Sequence

from handrail.aci.command import Command
from handrail.agent import budget
from handrail.agent.loop import Agent, as_hint
from handrail.agent.opening import open_conversation
from handrail.agent.verification import check_starting_files
from handrail.episode.episode import Episode
from handrail.errors import (
    Cancelled,
    ContextOverflow,
    InputError,
    OutOfReplies,
    ProviderError,
    Refused,
    SandboxError,
    SetupFailed,
)
from handrail.models.base import Model
from handrail.models.meter import LimitReached
from handrail.runs.events import Abandoned
from handrail.runs.patches import PATCH_NAME
from handrail.runs.result import RESULT_NAME, Result
from handrail.stop_reasons import StopReason

_STOP_REASONS = (
    (KeyboardInterrupt, StopReason.INTERRUPTED),
    (Cancelled, StopReason.INTERRUPTED),
    (BrokenPipeError, StopReason.INTERRUPTED),  # whoever read our output has gone
    (OutOfReplies, StopReason.OUT_OF_REPLIES),
    (Refused, StopReason.REFUSED),
    (ContextOverflow, StopReason.CONTEXT_OVERFLOW),
    (ProviderError, StopReason.PROVIDER_ERROR),
    (SandboxError, StopReason.SANDBOX_ERROR),
    (InputError, StopReason.BAD_INPUT),
    (OSError, StopReason.SANDBOX_ERROR),
)
# The model's own failures, which a fresh start may avoid.
_WORTH_ANOTHER_ATTEMPT = (
    StopReason.VERIFY_FAILED,
    StopReason.REPETITION,
    StopReason.BAD_REPLIES,
    StopReason.CONTEXT_OVERFLOW,
)


class Run:
    def __init__(self, episode: Episode, model: Model, commands: Sequence[Command]) -> None:
        self._episode, self._model, self._commands = episode, model, commands
        self._settings, self._state = episode.settings, episode.state
        model.on_retry = episode.listener.note

    def finish(self, hint: str | None = None) -> Result:
        """Work until there is a reason to stop. The patch is saved however the run ends."""
        # Load the model's SDK while git and the sandbox start.
        threading.Thread(target=self._model.prepare).start()
        try:
            try:
                reason, detail = self._in_time(hint)
            except BaseException as error:
                reason, detail = explain(error)
                if reason == StopReason.CRASHED:
                    self._stop(reason, detail)
                    raise
            return self._stop(reason, detail)
        except (OSError, SandboxError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise SandboxError(
                f"the run could not be saved ({cause}). Its work is kept: fix the cause, then run "
                f"handrail resume {self._episode.folder}"
            ) from error
        finally:
            self._episode.release()
            self._model.close()

    def _in_time(self, hint: str | None) -> tuple[str, str]:
        self._model.meter = budget.meter(self._episode)
        with budget.deadline(self._episode):
            try:
                return self._attempts(hint)
            except LimitReached as error:
                self._episode.listener.note(f"Stopping, since {error}.")
                return error.reason, str(error)
            except Cancelled:
                if self._episode.listener.wants_stop.is_late:
                    return StopReason.TIME_LIMIT, ""
                raise

    def _attempts(self, hint: str | None) -> tuple[str, str]:
        episode, state, settings = self._episode, self._state, self._settings
        while True:
            try:
                reason = self._attempt(hint)
                detail = state.question if reason == StopReason.NEEDS_INPUT else ""
            except ContextOverflow as error:
                reason, detail = explain(error)
            if (
                reason not in _WORTH_ANOTHER_ATTEMPT
                or len(state.abandoned) + 1 >= settings.agent.attempts
                or state.rounds  # a new conversation would lack what the user has asked for since
                or budget.exhausted(state, settings.limits)
                or episode.listener.wants_stop.is_late
            ):
                return reason, detail
            episode.record(Abandoned(reason=reason, tree=episode.checkpoint()))
            episode.close_site()

    def _attempt(self, hint: str | None) -> str:
        episode, state, settings = self._episode, self._state, self._settings
        goes_on, old_root, is_follow_up = state.in_attempt, state.root, bool(state.follows)
        if not goes_on and episode.listener.wants_stop.is_set():
            raise Cancelled
        # Tell the hint first, so that the pending actions are skipped even if a later step fails.
        if goes_on and hint:
            episode.tell(as_hint(hint))
        elif state.acting:
            episode.skip_pending("the action before it was interrupted")
        elif state.ending:
            episode.skip_pending("the run has ended")
        reused = episode.open("in_place" if settings.sandbox.in_place else "copy", self._commands)
        # Opening the site proved that the store is sound, so these files can be written again.
        for stale in (RESULT_NAME, PATCH_NAME):
            (episode.folder / stale).unlink(missing_ok=True)
        for note in episode.site.take_notes():
            episode.listener.note(note)
        if settings.agent.verify and state.verified_before is None:
            check_starting_files(episode)
        if not goes_on:
            episode.record(open_conversation(state, settings, episode.computer, self._model.family))
            if hint:
                episode.tell(as_hint(hint))
        is_resumed = goes_on and state.step and not is_follow_up
        news = _resumption_news(reused, old_root, state.root) if is_resumed else ""
        return Agent(episode, self._model, news).run()

    def _stop(self, reason: str, detail: str) -> Result:
        return self._episode.stop(reason, detail, lambda: self._best_tree(reason))

    def _best_tree(self, reason: str) -> str | None:
        """The last attempt's files, unless it was cut short and an earlier one got further."""
        state = self._state
        if reason == StopReason.UNVERIFIED or state.follows:
            return state.final_tree
        if reason == StopReason.SUBMITTED:
            # A background job may have written since, but the patch is what was checked.
            if state.verifications:
                return state.verifications[-1].tree or state.tree
            return (
                state.checked.tree
                if state.checked and self._settings.agent.evidence
                else state.tree
            )
        attempts = [(each.reason, each.tree) for each in state.abandoned if not state.rounds]
        ranked = sorted(
            [*attempts, (reason, state.tree)],
            key=lambda each: (each[1] != state.baseline, each[0] == StopReason.VERIFY_FAILED),
        )
        return ranked[-1][1]


def _resumption_news(reused: bool, old_root: str, root: str) -> str:
    lost = "" if reused else ", as are /tmp and your changes to ignored files"
    news = (
        "The run was stopped and has been resumed, with your changes in place. Background "
        f"processes and shell variables are gone{lost}."
    )
    if root != old_root:
        news += f" The repository has moved from {old_root} to {root}."
    return news


def explain(error: BaseException) -> tuple[str, str]:
    if _is_full_disk(error):
        return StopReason.DISK_FULL, "the disk is full"
    reasons = (reason for kind, reason in _STOP_REASONS if isinstance(error, kind))
    return next(reasons, StopReason.CRASHED), str(error)


def _is_full_disk(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    # The git and tar that we run report it only in words. A set-up command may print anything.
    is_ours = isinstance(error, SandboxError) and not isinstance(error.__cause__, SetupFailed)
    return is_ours and any(os.strerror(n) in str(error) for n in (errno.ENOSPC, errno.EDQUOT))
