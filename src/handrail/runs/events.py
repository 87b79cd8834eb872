"""The lines of events.jsonl. Old logs must still load, so only add fields that have defaults."""

from dataclasses import dataclass, field
from time import time as now
from typing import Annotated, Any, Literal

from pydantic import Field

from handrail.checks.evidence import Evidence, Probe
from handrail.facts import Facts
from handrail.messages import Image, Message, Reply, Tool, ToolCall, Usage
from handrail.printable import title_of

FORMAT = 1
USER_SAYS = "The user says: "  # begins a `Told` that holds the user's own words


@dataclass(frozen=True, kw_only=True)
class _Event:
    time: float = field(default_factory=now)


@dataclass(frozen=True)
class Base:
    """The published commit on which a pull request is made."""

    branch: str
    commit: str
    # The path from the repository's top to the folder that is worked in: "" or "path/".
    prefix: str


@dataclass(frozen=True, kw_only=True)
class Prepared(_Event):
    """An attempt begins, with a new conversation."""

    type: Literal["prepared"] = "prepared"
    root: str  # where the model sees the repository
    messages: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()
    rule_files: tuple[str, ...] = ()  # the house rules that the messages hold


@dataclass(frozen=True, kw_only=True)
class Replied(_Event):
    """The model has replied.

    A reply with actions is step `step`. One without draws a `complaint`, and the model is asked
    again.
    """

    type: Literal["replied"] = "replied"
    step: int
    reply: Reply
    thought: str = ""
    actions: tuple[ToolCall, ...] = ()
    complaint: str | None = None


@dataclass(frozen=True, kw_only=True)
class Metered(_Event):
    """A request is on its way, and `bill` is what it counts as if the run is killed now.

    The next `Metered`, `Replied`, `Reviewed`, `Probing` or `Charged` replaces it.
    """

    type: Literal["metered"] = "metered"
    bill: Reply | None = None  # None once the request has ended and was not billed


@dataclass(frozen=True, kw_only=True)
class Charged(_Event):
    """A request was billed and gave no reply to use: it broke, was stopped, or was refused."""

    type: Literal["charged"] = "charged"
    reply: Reply


@dataclass(frozen=True, kw_only=True)
class Waited(_Event):
    """The run has waited for room in its batch's budget. That time is not the run's."""

    type: Literal["waited"] = "waited"
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Acting(_Event):
    """The next action is about to run. Until it is observed, its outcome is unknown."""

    type: Literal["acting"] = "acting"
    step: int
    action: ToolCall | None = None  # only for a live reader, since the log has it in the reply


@dataclass(frozen=True, kw_only=True)
class Observed(_Event):
    """The result of the next action. The model is shown `text`, then `footer`."""

    type: Literal["observed"] = "observed"
    step: int
    text: str
    footer: str = ""
    exit_code: int | None = None  # None where it did not run, or the outcome is unknown
    warnings: tuple[str, ...] = ()
    facts: Facts | None = None  # None where it did not run, and in the logs of version 0.1
    state: dict[str, Any] | None = None
    ends: str | None = None  # the stop reason, if this ends the attempt


@dataclass(frozen=True, kw_only=True)
class Checkpointed(_Event):
    """The files after a step, where they changed. It can be logged some steps late.

    The first, of step 0, is the baseline: patches and attempts start from it.
    """

    type: Literal["checkpointed"] = "checkpointed"
    step: int
    tree: str
    git: str | None = None  # the copy's .git folders; at step 0, before the set-up
    before_setup: str | None = None  # at step 0, the files before the set-up
    committed: dict[str, str] | None = None  # at step 0, HEAD's tree in each of the repositories


@dataclass(frozen=True, kw_only=True)
class Told(_Event):
    type: Literal["told"] = "told"
    text: str
    rules_of: tuple[str, ...] = ()  # the folders whose house rules these are
    rule_files: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Rewritten(_Event):
    """Changes what the model is sent from here on. Numbers count an attempt's messages from 0."""

    type: Literal["rewritten"] = "rewritten"
    replace: dict[int, str] = field(default_factory=dict)
    remove: tuple[int, ...] = ()
    settled: int = 0  # masking is done with the messages before this one
    drop_reasoning: bool = False


@dataclass(frozen=True, kw_only=True)
class Verified(_Event):
    type: Literal["verified"] = "verified"
    when: Literal["before", "after"]
    passed: bool
    output: str
    tree: str | None = None  # the files that were checked


@dataclass(frozen=True, kw_only=True)
class Earlier:
    """What an attempt takes over from those before it, with which it shares one budget."""

    steps: int
    replies: int
    seconds: float
    known_cost: float
    is_priced: bool
    usage: Usage
    estimated: bool
    start: Checkpointed | None = None
    check: Verified | None = None  # of the starting files


@dataclass(frozen=True, kw_only=True)
class Started(_Event):
    type: Literal["started"] = "started"
    format: int = FORMAT
    version: str
    issue: str
    repo: str
    settings: dict[str, Any]
    task_id: str | None = None  # in a benchmark
    issue_url: str | None = None
    images: tuple[Image, ...] = ()
    base: Base | None = None  # where the files came from, if not from `repo`
    is_vetted: bool = False  # a callback approves each action
    driver: str | None = None  # what made the calls, if not our own loop, such as "mcp"
    attempt: int | None = None  # its number, if this run is one of another's attempts
    earlier: Earlier | None = None

    @property
    def title(self) -> str:
        return title_of(self.issue) or f"Work through {self.driver or 'Handrail'}"


@dataclass(frozen=True, kw_only=True)
class Checked(_Event):
    """The evidence for a submitted patch."""

    type: Literal["checked"] = "checked"
    tree: str
    evidence: Evidence


@dataclass(frozen=True, kw_only=True)
class Probing(_Event):
    """A reply in the conversation that probes the patch."""

    type: Literal["probing"] = "probing"
    reply: Reply


@dataclass(frozen=True, kw_only=True)
class Probed(_Event):
    """That conversation has ended. The next `Checked` holds its findings too."""

    type: Literal["probed"] = "probed"
    tree: str
    probes: list[Probe] | None = None  # None where it came to no report
    gap: str = ""  # why there are none, or may be more
    note: str = ""  # what was tried, and at what cost


@dataclass(frozen=True, kw_only=True)
class Reviewed(_Event):
    """Under `agent.best_of`, the model has compared two attempts."""

    type: Literal["reviewed"] = "reviewed"
    pair: tuple[int, int]
    preferred: int | None = None  # None where it gave no answer
    reply: Reply


@dataclass(frozen=True)
class Attempt:
    number: int  # its folder is attempts/NUMBER
    model: str
    stop_reason: str
    verdict: str | None = None
    passed: int = 0  # of the other attempts' new tests
    tried: int = 0


@dataclass(frozen=True)
class Choice:
    attempts: tuple[Attempt, ...]
    winner: int | None = None  # None until they have all ended
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Chosen(_Event):
    """Where a run of several attempts stands. With a winner, the events before are the winner's."""

    type: Literal["chosen"] = "chosen"
    choice: Choice
    reviews: tuple[Reviewed, ...] = ()
    # What the other attempts and the reviews used. The cost is None where a price is unknown.
    cost: float | None = None
    usage: Usage
    estimated: bool = False


@dataclass(frozen=True, kw_only=True)
class Abandoned(_Event):
    """An attempt ended unverified, and another will follow."""

    type: Literal["abandoned"] = "abandoned"
    reason: str
    tree: str


@dataclass(frozen=True, kw_only=True)
class Resumed(_Event):
    type: Literal["resumed"] = "resumed"
    settings: dict[str, Any]
    forked_from: str | None = None
    is_follow_up: bool = False  # the work goes on from the checkout as it now is
    repo: str | None = None  # the checkout, from here on


@dataclass(frozen=True, kw_only=True)
class Restarted(_Event):
    """A follow-up has its files. From here on, the patch starts from `start`."""

    type: Literal["restarted"] = "restarted"
    start: Checkpointed
    tree: str  # with what the checkout lacked of the earlier patch
    is_in_checkout: bool  # the earlier patch, perhaps with the user's edits
    news: str  # for the model


@dataclass(frozen=True, kw_only=True)
class Moved(_Event):
    """The repository now stands at another path."""

    type: Literal["moved"] = "moved"
    root: str


@dataclass(frozen=True, kw_only=True)
class Stopped(_Event):
    type: Literal["stopped"] = "stopped"
    reason: str
    detail: str = ""
    tree: str | None = None  # the checkpoint that the patch leads to
    takes_back: tuple[str, ...] = ()  # files in which it undoes the user's uncommitted work


@dataclass(frozen=True, kw_only=True)
class Adopted(_Event):
    """The run names its winner, and readers take `history` in place of the lines before this.

    It is a copy, so that the log can travel without its attempts' folders, and one line, so that
    no kill leaves half of it. With no winner yet, the history is read from those folders.
    """

    type: Literal["adopted"] = "adopted"
    winner: int | None = None
    history: "tuple[Event, ...]" = ()


Event = Annotated[
    Started
    | Prepared
    | Replied
    | Metered
    | Charged
    | Waited
    | Acting
    | Observed
    | Checkpointed
    | Told
    | Rewritten
    | Verified
    | Checked
    | Probing
    | Probed
    | Reviewed
    | Chosen
    | Abandoned
    | Resumed
    | Restarted
    | Moved
    | Adopted
    | Stopped,
    Field(discriminator="type"),
]
