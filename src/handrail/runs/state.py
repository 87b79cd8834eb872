"""Where a run stands after the events so far, and the conversation that the model is sent."""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from handrail.checks.evidence import Evidence
from handrail.messages import Message, Reply, Tool, ToolCall, Usage
from handrail.repository.checkouts import Checkout
from handrail.repository.locating import repository_top
from handrail.repository.uncommitted import committed_trees
from handrail.runs import events
from handrail.runs.events import Event, Observed, Prepared, Replied, Restarted, Rewritten, Told
from handrail.site.blueprint import Checkpoint, Start
from handrail.stop_reasons import StopReason


class History:
    def __init__(self) -> None:
        self._reset(())

    def _reset(self, opening: tuple[Message, ...]) -> None:
        self.messages = dict(enumerate(opening))  # by number; removed ones are absent
        self.settled = self._settled_before = self._count = len(opening)
        self.observations: list[int] = []
        self.originals: dict[int, str] = {}  # the texts that masking replaced, by message number
        self.rejections: list[range] = []  # each bad reply, with the complaint about it
        self._unanswered: list[ToolCall] = []

    def _add(self, message: Message) -> None:
        self.messages[self._count] = message
        self._count += 1

    def _answer(self, text: str, failed: bool) -> None:
        if self._unanswered:
            self._add(Message("tool", text, call_id=self._unanswered.pop(0).id, failed=failed))
        else:
            self._add(Message("user", text))

    def apply(self, event: Event) -> None:
        match event:
            case Prepared():
                self._reset(event.messages)
            case Replied(reply=reply):
                first = self._count
                self._add(Message("assistant", reply.text, reply.calls, reply.native))
                self._unanswered = list(reply.calls)
                if event.complaint:
                    for _ in range(max(1, len(reply.calls))):
                        self._answer(event.complaint, failed=True)
                    self.rejections.append(range(first, self._count))
            case Observed():
                self.observations.append(self._count)
                text = f"{event.text}\n{event.footer}" if event.footer else event.text
                self._answer(text, failed=event.exit_code != 0)
            case Told():
                self._add(Message("user", event.text))
            case Restarted():
                self._add(Message("user", event.news))
            case Rewritten():
                self._rewrite(event)

    def _rewrite(self, event: Rewritten) -> None:
        for number, text in event.replace.items():
            self.originals.setdefault(number, self.messages[number].text)
            self.messages[number] = replace(self.messages[number], text=text)
        for number in event.remove:
            del self.messages[number]
        if event.settled > self.settled:
            self._settled_before = self.settled
            self.settled = event.settled
        if event.drop_reasoning:
            for number, message in self.messages.items():
                if message.native:
                    self.messages[number] = replace(message, native=None)

    def request(self, cache_marks: bool = False) -> list[Message]:
        """The messages to send, with cache marks if they are wanted.

        One mark goes at the end, and one after the messages that later masking will not change. The
        previous such place is marked too. A provider looks only a little way back from a mark, and
        just after masking, the last valid cache entry is there.
        """
        if not cache_marks:
            return list(self.messages.values())
        marked = self.messages.copy()
        for end in (self._settled_before, self.settled, self._count):
            number = next((n for n in range(end - 1, -1, -1) if n in marked), None)
            if number is not None:
                marked[number] = replace(marked[number], cache_mark=True)
        return list(marked.values())


@dataclass(frozen=True)
class Round:
    """A part of a run that was submitted, and then followed up."""

    last_step: int
    baseline: str | None
    committed: Mapping[str, str]  # the user's commits when it began
    summary: str  # empty if it changed no file
    is_in_checkout: bool


@dataclass(frozen=True)
class Spent:
    """The sum of some requests' bills."""

    known_cost: float = 0.0  # US dollars, for those that have a price
    is_priced: bool = True
    usage: Usage = field(default_factory=Usage)
    estimated: bool = False  # some of the cost or the usage is an estimate

    @classmethod
    def on(cls, bill: Reply | events.Chosen) -> "Spent":
        return cls(bill.cost or 0.0, bill.cost is not None, bill.usage or Usage(), bill.estimated)

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(
            self.known_cost + other.known_cost,
            self.is_priced and other.is_priced,
            self.usage + other.usage,
            self.estimated or other.estimated,
        )

    @property
    def cost(self) -> float | None:
        return self.known_cost if self.is_priced else None

    @property
    def tokens(self) -> int:
        return self.usage.input + self.usage.output


class RunState:
    """What a run's events add up to. Only `apply` changes it, so a log gives the same again."""

    started: events.Started
    settings: dict[str, Any]

    def __init__(self, log: Iterable[Event] = ()) -> None:
        self.history = History()
        self.step = 0
        self.replies = 0  # counts only the current model's replies
        self.charged = Spent()  # for the replies, and the requests that gave none
        self.unsettled: Reply | None = None  # the bill of a request whose end is not logged
        self.served: set[str] = set()  # the models that the server named
        self.seconds = 0.0
        self.root = ""
        self.baseline: str | None = None
        self.first_checkpoint: events.Checkpointed | None = None
        self.tools: tuple[Tool, ...] = ()
        # Each tree, with the first step that had it.
        self.checkpoints: list[tuple[int, str]] = []
        self.verdicts: dict[str | None, bool] = {}  # of the check, by tree, over all attempts
        self.abandoned: list[events.Abandoned] = []
        self.rounds: list[Round] = []
        self._carried: str | None = None  # the files with which the latest follow-up began
        self.follows: str | None = None  # the submitted tree, while a follow-up lacks its files
        self.verified_before: bool | None = None
        self.check_before: events.Verified | None = None
        self.reviews: list[events.Reviewed] = []
        self.probed: events.Probed | None = None  # the latest
        self.chosen: events.Chosen | None = None
        self.forked_from: str | None = None
        self.stopped: events.Stopped | None = None
        self._has_same_settings = True  # as before the latest resumption
        self.was_submitted = False  # at any time, though it may have been followed up
        self.last_time = 0.0
        self.clock_start = 0.0  # when the run would have begun, had it never stopped
        self._new_attempt(in_attempt=False)
        for event in log:
            self.apply(event)

    def _new_attempt(self, in_attempt: bool) -> None:
        self.in_attempt = in_attempt
        self.pending: deque[ToolCall] = deque()  # actions not yet observed
        self.acting = False  # the first of them has begun
        self.computer: dict[str, Any] | None = None
        self.ending: str | None = None
        self.summary = ""  # the model's account, from its latest `submit`
        self.users_words = ""  # the latest, after the issue
        self.question = ""  # the latest that the model asked
        self.rules_given: set[str] = set()  # the folders whose house rules it has
        self.bad_replies = 0  # in a row
        self.prompt_tokens = 0  # of the last request
        # The latest actions, each with its output and exit code.
        self.recent: deque[tuple[str, str, int | None]] = deque(maxlen=40)
        self.verifications: list[events.Verified] = []  # of the submissions
        self.checked: events.Checked | None = None  # the latest
        self._is_check_untold = False
        self.handed_back: list[set[str]] = []  # the objections, each time that evidence went back
        self.is_probed = False  # since the user last asked for more
        self.git: str | None = None  # the copy's .git folders, or None if as at the start

    def apply(self, event: Event) -> None:
        self.history.apply(event)
        has_waited = self.ending == StopReason.NEEDS_INPUT
        if not (has_waited or isinstance(event, events.Started | events.Resumed)):
            self.seconds += max(0.0, event.time - self.last_time)
        if isinstance(event, events.Waited):
            self.seconds -= event.seconds
        self.last_time = event.time
        self.clock_start = event.time - self.seconds
        match event:
            case events.Started():
                self._started(event)
            case events.Prepared():
                self._new_attempt(in_attempt=True)
                self.probed = None
                self.root = event.root
                self.tools = event.tools
                if self.baseline:  # a later attempt starts again from the baseline
                    self.checkpoints.append((self.step + 1, self.baseline))
            case events.Replied():
                self._replied(event)
            case events.Metered():
                self.unsettled = event.bill
            case events.Charged() | events.Probing():
                self._charge(event.reply)
            case events.Acting():
                self.acting = True
            case events.Observed():
                action = self.pending.popleft()
                self.recent.append((action.arguments, event.text, event.exit_code))
                self.acting = False
                if event.facts:
                    self.summary = event.facts.summary or self.summary
                    self.question = event.facts.question or self.question
                self.computer = event.state or self.computer
                self.ending = self.ending or event.ends
                if self.checked and self._is_check_untold and event.exit_code:
                    self.handed_back.append(self.checked.evidence.objections)
                self._is_check_untold = False
            case events.Checkpointed():
                self.first_checkpoint = self.first_checkpoint or event
                self.baseline = self.first_checkpoint.tree
                self.git = event.git
                if event.tree != self.tree:
                    self.checkpoints.append((event.step, event.tree))
            case events.Told():  # the user has asked for more
                self.ending = None
                self.rules_given.update(event.rules_of)
                if event.text.startswith(events.USER_SAYS):
                    self.users_words = event.text.removeprefix(events.USER_SAYS)
            case events.Verified(when="before"):
                self.verified_before = event.passed
                self.check_before = event
            case events.Verified():
                self.verifications.append(event)
                self.verdicts[event.tree] = event.passed
            case events.Checked():
                self.checked = event
                self._is_check_untold = True
            case events.Probed():
                self.probed = event
                self.is_probed = True
            case events.Reviewed():
                self.reviews.append(event)
                self.unsettled = None
            case events.Chosen():
                self.chosen = event
            case events.Abandoned():
                self.abandoned.append(event)
                self.in_attempt = False
            case events.Resumed():
                self._resumed(event)
            case events.Restarted():
                self._restarted(event)
            case events.Moved():
                self._moved(event.root)
            case events.Stopped():
                self.stopped = event
                self.was_submitted |= event.reason == StopReason.SUBMITTED

    def _started(self, event: events.Started) -> None:
        self.started = event
        self.settings = event.settings
        if not (earlier := event.earlier):
            return
        self.step = earlier.steps
        self.replies = earlier.replies
        self.seconds = earlier.seconds
        self.charged = Spent(
            earlier.known_cost, earlier.is_priced, earlier.usage, earlier.estimated
        )
        if earlier.start:
            self.apply(replace(earlier.start, time=event.time))
        if earlier.check:
            self.apply(replace(earlier.check, time=event.time))

    def for_next_attempt(self) -> events.Earlier:
        return events.Earlier(
            steps=self.step,
            replies=self.replies,
            seconds=self.seconds,
            start=self.first_checkpoint,
            check=self.check_before,
            **vars(self.spent),
        )

    def _charge(self, reply: Reply) -> None:
        self.charged += Spent.on(reply)
        self.unsettled = None

    def _replied(self, event: events.Replied) -> None:
        reply = event.reply
        self.replies += 1
        self.served.update(filter(None, [event.reply.served]))
        self._charge(reply)
        if reply.usage and not reply.bad_call:
            self.prompt_tokens = reply.usage.input + reply.usage.output
        self.bad_replies = self.bad_replies + 1 if event.complaint else 0
        if not event.complaint:
            self.step = event.step
            self.pending = deque(event.actions)

    def _resumed(self, event: events.Resumed) -> None:
        if event.settings["model"]["name"] != self.settings["model"]["name"]:
            self.replies = 0
        self.started = replace(self.started, repo=event.repo or self.started.repo)
        if event.is_follow_up:
            self.follows = self.final_tree
        has_new_check = event.settings["agent"]["verify"] != self.settings["agent"]["verify"]
        if has_new_check:
            self.verified_before = self.check_before = None
            self.verdicts.clear()
        # A run that was killed after it submitted stays submitted. Resuming one that stopped
        # normally means that the user wants more work.
        has_ended = self.stopped and self.stopped.reason == self.ending
        if event.forked_from or has_ended or has_new_check:
            self.ending = None
            self.verifications = []
            self.is_probed = False
            self.recent.clear()
        self._has_same_settings = event.settings == self.settings
        self.settings = event.settings
        self.stopped = None
        self.bad_replies = 0
        self.forked_from = event.forked_from or self.forked_from

    def _restarted(self, event: events.Restarted) -> None:
        committed = (self.first_checkpoint and self.first_checkpoint.committed) or {}
        summary = self.account_of_changes
        ended = Round(self.step, self.baseline, committed, summary, event.is_in_checkout)
        self.rounds.append(ended)
        # If the follow-up only asks a question, the same files need not be checked again.
        checked = self.checked
        handed_back = self.handed_back
        is_same = event.start.tree == self.baseline and self._has_same_settings
        self.first_checkpoint = event.start
        self.baseline = event.start.tree
        self.checkpoints.append((self.step + 1, event.tree))
        self._carried = event.tree
        self.follows = self.verified_before = self.check_before = None
        kept = self.prompt_tokens, self.rules_given, self.users_words  # the conversation goes on
        self._new_attempt(in_attempt=True)
        self.prompt_tokens, self.rules_given, self.users_words = kept
        if is_same and checked and checked.tree == event.tree and not checked.evidence.cause:
            self.checked = checked
            self.handed_back = [set().union(*handed_back)] if handed_back else []

    def _moved(self, root: str) -> None:
        def move(value: object) -> object:
            is_path = isinstance(value, str) and f"{value}/".startswith(f"{self.root}/")
            return root + str(value)[len(self.root) :] if is_path else value

        self.computer = self.computer and {key: move(value) for key, value in self.computer.items()}
        self.root = root

    @property
    def spent(self) -> Spent:
        """What counts against this run's limits: every request that its own log holds."""
        bills = [review.reply for review in self.reviews]
        if self.unsettled:
            bills.append(self.unsettled)
        return sum(map(Spent.on, bills), self.charged)

    @property
    def best_of(self) -> int:
        return int(self.settings.get("agent", {}).get("best_of", 1))

    def start(self) -> Start | None:
        """The files that the run began with, once they are logged."""
        if not (first := self.first_checkpoint):
            return None
        committed = first.committed
        if committed is None:  # version 0.1 did not log the user's commits
            committed = _committed_now(Path(self.started.repo))
        return Start(first.tree, Checkpoint(first.before_setup or first.tree, first.git), committed)

    def way_to(self, tree: str | None) -> list[str]:
        """The checkpoints from the user's files to `tree`. A run on published files has none."""
        if not tree or self.started.base:
            return []
        trees = self.trees
        if tree in trees:  # those after it may belong to a later attempt
            trees = trees[: trees.index(tree)]
        return [*trees, tree]

    def tree_at(self, step: int) -> str | None:
        """The checkpoint of the files after a step."""
        return next((tree for first, tree in reversed(self.checkpoints) if first <= step), None)

    def baseline_at(self, step: int) -> str | None:
        """What the patch started from at a step."""
        return next((r.baseline for r in self.rounds if step <= r.last_step), self.baseline)

    @property
    def trees(self) -> list[str]:
        """The checkpoints since the latest follow-up began."""
        after = self.rounds[-1].last_step if self.rounds else -1
        return [tree for step, tree in self.checkpoints if step > after]

    @property
    def final_tree(self) -> str | None:
        """What the patch leads to, or would if the run stopped now."""
        return self.stopped.tree if self.stopped else self.follows or self.tree

    @property
    def account_of_changes(self) -> str:
        """The summary, unless this round only answered a question."""
        return self.summary if self.has_changed_files else ""

    @property
    def has_changed_files(self) -> bool:
        """In this round."""
        return self.final_tree != (self._carried or self.baseline)

    @property
    def evidence(self) -> Evidence | None:
        """None unless it was gathered for this very patch."""
        if self.checked and self.checked.tree == self.final_tree != self.baseline:
            return self.checked.evidence
        return None

    @property
    def tree(self) -> str | None:
        return self.checkpoints[-1][1] if self.checkpoints else None


def first_checkpoint(start: Start) -> events.Checkpointed:
    first = start.before_setup
    return events.Checkpointed(
        step=0,
        tree=start.baseline,
        git=first.git,
        before_setup=first.tree if first.tree != start.baseline else None,
        committed=dict(start.committed),
    )


def _committed_now(folder: Path) -> dict[str, str]:
    top = repository_top(folder)
    checkout = Checkout.at(top) if top else None
    if not (top and checkout):
        return {}
    return committed_trees({"": checkout}, "" if top == folder else f"{folder.relative_to(top)}/")
