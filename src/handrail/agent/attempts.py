"""A run of several attempts, each a run of its own in `attempts/N`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

from handrail.agent import budget
from handrail.episode.episode import Episode
from handrail.episode.listener import Listener
from handrail.errors import Cancelled
from handrail.runs import events
from handrail.runs.folder import RunFolder
from handrail.runs.log import joined, was_adopted
from handrail.runs.result import Result
from handrail.runs.state import RunState
from handrail.site.tree import was_left_live
from handrail.stop_reasons import StopReason

# Starts the attempt of this number, or goes on with it.
RunAttempt = Callable[[int, Listener], Result]

# The model's own failures, which a fresh start may avoid.
WORTH_ANOTHER_ATTEMPT = (
    StopReason.VERIFY_FAILED,
    StopReason.REPETITION,
    StopReason.BAD_REPLIES,
    StopReason.CONTEXT_OVERFLOW,
)


class Attempts(ABC):
    """Runs attempts until a rule says that there are enough, and then selects one.

    The run's log is only appended to. Its last line names the winner, and holds the events that
    every command takes for the run's from then on.
    """

    def __init__(self, episode: Episode, run_attempt: RunAttempt, numbers: range) -> None:
        self._episode = episode
        self._run_attempt = run_attempt
        self._numbers = numbers
        self._settings = episode.settings
        self._listener = episode.listener

    def finish(self) -> Result:
        try:
            self._episode.run.drop_result()
            self._run_attempts()
            return self._select()
        except (KeyboardInterrupt, Cancelled):
            return self._stop(StopReason.INTERRUPTED, "")
        finally:
            self._episode.release()

    def _run_attempts(self) -> None:
        for number in self._numbers:
            result = self._attempt(number)
            if result.stop_reason == StopReason.INTERRUPTED or self._is_enough(number, result):
                return

    @abstractmethod
    def _attempt(self, number: int) -> Result: ...

    @abstractmethod
    def _is_enough(self, number: int, result: Result) -> bool:
        """The rule for stopping."""

    @abstractmethod
    def _select(self) -> Result: ...

    @abstractmethod
    def _stop(self, reason: str, detail: str) -> Result:
        """End the run so that it can be resumed."""

    def _adopt(self, winner: int, files: RunFolder, history: list[events.Event]) -> Result:
        run = self._episode.run
        run.copy_store_from(files)
        self._episode.record_silently(events.Adopted(winner=winner, history=tuple(history)))
        run.state = RunState(history)
        return Result.write(run)


class UntilVerified(Attempts):
    """`--attempts`: one after another, on one budget, until the check passes.

    Each attempt counts on from the steps, time and cost of the one before. The listener sees them
    as one run, and so does every command.
    """

    def __init__(self, episode: Episode, run_attempt: RunAttempt) -> None:
        run = episode.run
        first = len(run.state.abandoned) + 1
        if not (was_adopted(run.path) and run.attempts()):
            run.remove_attempts()
            if run.state.root:
                _make_first_attempt(run, first)
        last = max(first, episode.settings.agent.attempts)
        super().__init__(episode, run_attempt, range(first, last + 1))

    def _run_attempts(self) -> None:
        run = self._episode.run
        self._episode.record_silently(events.Adopted())
        run.drop_store()  # the latest attempt's has all that it had
        if was_left_live(run.work) and run.attempts():  # it may hold a killed run's latest work
            run.work.rename(run.attempts()[-1].work)
        super()._run_attempts()

    def _attempt(self, number: int) -> Result:
        if number > self._numbers.start:
            stopped = self._episode.run.attempt(number - 1).state.stopped
            assert stopped
            self._episode.show(events.Abandoned(reason=stopped.reason, tree=stopped.tree or ""))
        try:
            return self._run_attempt(number, self._listener)
        except Exception:
            attempts = self._episode.run.attempts()
            if attempts and attempts[-1].state.stopped:  # it crashed, and saved its work
                self._select()
            raise

    def _is_enough(self, number: int, result: Result) -> bool:
        state = RunFolder(result.run).state
        return (
            result.stop_reason not in WORTH_ANOTHER_ATTEMPT
            or bool(budget.exhausted(state, self._settings.limits))
            or self._listener.wants_stop.is_late
        )

    def _select(self) -> Result:
        stopped = self._episode.run.attempts()[-1].state.stopped
        assert stopped
        return self._end(stopped)

    def _stop(self, reason: str, detail: str) -> Result:
        attempts = self._episode.run.attempts()
        if not attempts:
            return self._episode.stop(reason, detail)
        tree = attempts[-1].state.final_tree
        return self._end(events.Stopped(reason=reason, detail=detail, tree=tree))

    def _end(self, stopped: events.Stopped) -> Result:
        """The run ends as its last attempt did, with the files of the one that got furthest."""
        run = self._episode.run
        history = joined(run.path)
        run.state = RunState(history)
        endings = [(each.reason, each.tree) for each in run.state.abandoned]
        endings.append((stopped.reason, stopped.tree or ""))
        winner = furthest(endings, run.state.baseline)
        tree = endings[winner - 1][1] or None
        stopped = replace(stopped, tree=tree, takes_back=tuple(run.taken_back(tree)))
        result = self._adopt(winner, run.attempts()[-1], [*history, stopped])
        self._listener.see(stopped, run.state)
        return result


def furthest(endings: list[tuple[str, str]], baseline: str | None) -> int:
    """The number of the best attempt, given the stop reason and the files of each."""
    if endings[-1][0] in (StopReason.SUBMITTED, StopReason.UNVERIFIED):
        return len(endings)
    ranks = [
        (tree not in (baseline, ""), reason == StopReason.VERIFY_FAILED, number)
        for number, (reason, tree) in enumerate(endings, 1)
    ]
    return max(ranks)[-1]


def _make_first_attempt(run: RunFolder, number: int) -> None:
    """Move on a conversation from the run's own log, as in a fork or a run of version 0.2."""
    started, *rest = run.history()
    assert isinstance(started, events.Started)
    folder = run.attempt(number).path
    with run.fork(folder, [replace(started, attempt=number), *rest]) as (_, log):
        log.close()
