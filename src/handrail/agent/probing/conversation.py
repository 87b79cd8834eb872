"""The probing conversation. It shares no message with the one that wrote the patch."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from handrail.agent.probing import prompt
from handrail.agent.probing.bench import Bench, Kind, Trial, contradiction, flaw
from handrail.agent.replies import interpret
from handrail.checks.evidence import Evidence, Probe
from handrail.config.model import REPLAY
from handrail.config.settings import Settings
from handrail.episode.listener import Listener
from handrail.errors import Cancelled, HandrailError, Refused
from handrail.messages import Message, Reply, ToolCall, arguments_of
from handrail.models.meter import LimitReached, Meter
from handrail.models.providers import connect
from handrail.printable import plural
from handrail.runs.events import Probed, Replied
from handrail.runs.result import money
from handrail.runs.state import Spent

_MOST_REPLIES = prompt.MOST_STEPS + 3  # for the report, and for mending it
_CLAIM = re.compile(
    r"(?im)^[-*`\d. ]*(broke|missed|changed)[*` ]+(?:script )?#?(\d{1,4})[*`]*:(.+)"
)
_NO_FINDINGS = re.compile(r"(?i)\bno findings?\b")


class Claim(NamedTuple):
    kind: Kind
    number: int
    why: str


def read_claims(text: str) -> list[Claim] | None:
    """None if the text is no report."""
    claims = {
        int(number): Claim(cast(Kind, kind.lower()), int(number), why.strip("*` ")[:400])
        for kind, number, why in _CLAIM.findall(text)
    }
    if claims or _NO_FINDINGS.search(text):
        return list(claims.values())[: prompt.MOST_FINDINGS]
    return None


def obstacle(settings: Settings) -> str | None:
    """Why no probe can run with these settings, or None."""
    if settings.sandbox.kind == "host":
        return "a model's scripts run only in a sandbox, and there is none"
    if settings.sandbox.reaches_network:
        return "a model's scripts run only offline, and this sandbox has --network or --allow-port"
    name = settings.model.name or ""
    if name == "human" or name.startswith(REPLAY):
        return "it needs a model, and not a person or a replay"
    return None


def with_probes(evidence: Evidence, probed: Probed) -> Evidence:
    unmeasured = {key: why for key, why in evidence.unmeasured.items() if key != "probes"}
    if probed.gap:
        unmeasured["probes"] = probed.gap
    notes = [note for note in evidence.notes if note != probed.note]
    if probed.note:
        notes.append(probed.note)
    return replace(evidence, probes=probed.probes, unmeasured=unmeasured, notes=notes)


class Prober:
    def __init__(
        self,
        bench: Bench,
        meter: Meter,
        listener: Listener,
        log: Callable[[Reply], None] = lambda reply: None,
    ) -> None:
        """`log` gets each reply, with its bill, before anything is done about it."""
        self._bench = bench
        self._meter = meter
        self._listener = listener
        self._log = log
        self._settings = bench.checker.settings
        self._redact = bench.checker.site.redact
        self._tools = (prompt.TOOL,) if self._settings.agent.replies == "tools" else ()
        self._messages: list[Message] = []
        self._steps = 0
        self._trials: list[Trial] = []
        self._found: dict[int, Probe] | None = None  # by script; None until there is a report
        self._dropped: set[int] = set()
        self._spent = Spent()

    def probe(self, issue: str, test_command: str) -> Probed:
        """However it ends, this returns what was confirmed, and says what cut it short."""
        tree = self._bench.tree
        if reason := obstacle(self._settings):
            return Probed(tree=tree, gap=reason)
        cost_before = self._meter.cost
        try:
            self._messages = prompt.opening(self._bench, issue, test_command, bool(self._tools))
            gap = self._converse()
        except Cancelled:
            gap = "it reached the time limit" if self._listener.cancel.is_late else "it was stopped"
        except LimitReached as error:
            gap = f"it reached the {error.reason.replace('_', ' ')}, since {error}"
        except HandrailError as error:
            gap = f"it failed: {self._redact(str(error))}"
        probes = None if self._found is None else list(self._found.values())
        if not self._trials:
            probes = None
            gap = gap or "the model ran no script"
        cost = self._meter.cost - cost_before if self._spent.is_priced else None
        note = f"Probing tried {plural(len(self._trials), 'script')}"
        note += f" ({money(cost, self._spent.estimated)})."
        if self._dropped:
            note += f" Dropped: {plural(len(self._dropped), 'claim')} that no run bore out."
        return Probed(tree=tree, probes=probes, gap=gap, note=note)

    def _converse(self) -> str:
        """Returns why there is no report, or nothing."""
        model = connect(self._settings.model, self._listener.credentials)
        model.meter = self._meter
        model.should_stop = self._bench.cancel.is_set
        model.on_retry = self._listener.note
        with contextlib.closing(model):
            for _ in range(_MOST_REPLIES):
                self._listener.status(f"Probing the patch, step {self._steps + 1}")
                last = replace(self._messages[-1], cache_mark=self._settings.agent.cache_marks)
                reply = model.complete([*self._messages[:-1], last], self._tools)
                self._spent += Spent.on(reply)
                self._log(reply)
                if reply.refusal:
                    raise Refused(f"the provider refused to go on: {reply.refusal}")
                self._messages.append(Message("assistant", reply.text, reply.calls, reply.native))
                if self._answer(interpret(reply, self._steps + 1, self._tools)):
                    return ""
        return "the model gave no report" if self._found is None else ""

    def _answer(self, replied: Replied) -> bool:
        """Returns whether the conversation is over."""
        reply = replied.reply
        if replied.actions:
            self._say(reply, self._run(replied.actions))
            return False
        claims = None if reply.cut_off or reply.bad_call else read_claims(reply.text)
        if claims is None:
            self._say(reply, [f"That held no whole script or report. {prompt.HOW_TO_REPORT}"])
            return False
        was_corrected = self._found is not None
        complaints = self._confirm(claims)
        if was_corrected or not complaints:
            return True
        advice = f"{self._steps_left()} Then report again, or say that you have no more findings."
        self._say(reply, ["\n".join([*complaints, advice])])
        return False

    def _say(self, reply: Reply, answers: Sequence[str]) -> None:
        if len(answers) != len(reply.calls):
            answers = ["\n\n".join(answers)] * max(1, len(reply.calls))
        if not reply.calls:
            self._messages.append(Message("user", answers[0]))
        for call, text in zip(reply.calls, answers, strict=False):
            self._messages.append(Message("tool", text, call_id=call.id))

    def _steps_left(self) -> str:
        if left := prompt.MOST_STEPS - self._steps:
            return f"Replies left for scripts: {left}."
        return "No more scripts will be run."

    def _run(self, calls: Sequence[ToolCall]) -> list[str]:
        if self._steps == prompt.MOST_STEPS:
            return [f"{self._steps_left()} {prompt.HOW_TO_REPORT}"]
        self._steps += 1
        refusals = [self._refusal(call, position) for position, call in enumerate(calls)]
        allowed = [call for call, refusal in zip(calls, refusals, strict=True) if not refusal]
        trials = self._bench.run([arguments_of(call)["command"] for call in allowed])
        answers = []
        for refusal in refusals:
            if refusal:
                answers.append(f"Not run. {refusal}")
            else:
                self._trials.append(trials.pop(0))
                answers.append(f"Script {len(self._trials)}. {self._trials[-1]}")
        answers[-1] += f"\n\n{self._steps_left()}"
        return answers

    def _refusal(self, call: ToolCall, position: int) -> str | None:
        if call.name != "bash" or not isinstance(arguments_of(call).get("command"), str):
            return "The only tool is `bash`, and it takes `command`."
        if position >= prompt.MOST_SCRIPTS:
            return f"A reply may have {prompt.MOST_SCRIPTS} scripts."
        if (reason := self._listener.refuse(call)) is not None:
            return f"The user declined it. {self._redact(reason)}"
        return None

    def _confirm(self, claims: Sequence[Claim]) -> list[str]:
        """Keeps the claims that a second run bears out. Returns why each other one is dropped."""
        found = dict(self._found or {})
        complaints = []
        for kind, number, why in claims:
            if number in found:
                continue
            if reason := self._objection(kind, number):
                self._dropped.add(number)
                complaints.append(f"{kind} {number} is dropped, since {reason}.")
            elif len(found) < prompt.MOST_FINDINGS:
                self._dropped.discard(number)
                found[number] = self._trials[number - 1].as_probe(kind, self._redact(why))
                self._found = found
        self._found = found
        return complaints

    def _objection(self, kind: Kind, number: int) -> str | None:
        if not 1 <= number <= len(self._trials):
            return "no script of that number was run"
        first = self._trials[number - 1]
        if reason := flaw(first) or contradiction(kind, first):
            return reason
        return flaw(first, *self._bench.run([first.script]))
