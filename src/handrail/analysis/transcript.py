"""A recorded run of any agent, in one shape."""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from handrail.checks.evidence import Evidence
from handrail.facts import Facts
from handrail.messages import Message, Reply, Tool, ToolCall, Usage
from handrail.runs.events import Choice
from handrail.secrets.redaction import JsonRedactor, Redactor

_ISSUE = re.compile(
    r"ISSUE:\n(.*?)\n+INSTRUCTIONS:"
    r"|<pr_description>\n(?:Consider the following PR description:\n)?(.*?)</pr_description>",
    re.DOTALL,
)


@dataclass
class Action:
    call: ToolCall
    output: str | None = None  # None until it is observed
    exit_code: int | None = None
    warnings: tuple[str, ...] = ()
    open_file: str | None = None  # in the viewer, when the action began
    facts: Facts | None = None  # None where the run does not record them


@dataclass
class Turn:
    """One reply. It is a step unless it drew a complaint and the model was asked again."""

    reply: Reply
    thought: str = ""
    actions: list[Action] = field(default_factory=list)
    complaint: str | None = None
    time: float | None = None
    tree: str | None = None  # the checkpoint of the files afterwards
    baseline: str | None = None  # what the patch then started from
    notes: list[str] = field(default_factory=list)  # for people; the model did not see them


@dataclass
class Transcript:
    agent: str
    version: str = ""
    model: str = ""
    preset: str = ""
    task_id: str | None = None
    root: str = ""  # where the repository stood, if that is recorded
    issue: str = ""
    tools: tuple[Tool, ...] = ()
    entries: list[Message | Turn] = field(default_factory=list)
    stop_reason: str | None = None  # as the agent wrote it; None if the run has not stopped
    patch: str | None = None  # None where it is not recorded
    cost: float | None = None
    usage: Usage | None = None
    resolved: bool | None = None  # where the file itself holds a verdict
    # Only Handrail's own logs have these.
    started: float | None = None
    detail: str = ""  # on why it stopped
    summary: str = ""
    evidence: Evidence | None = None
    choice: Choice | None = None
    forked_from: str | None = None
    key_variable: str | None = None  # the variable that held the provider's key
    variables: dict[str, str] = field(default_factory=dict)  # that were set in the sandbox
    repo: Path | None = None  # the user's folder
    store: Path | None = None  # the folder of the run's checkpoints
    is_cut_short: bool = False  # the end of its log is missing
    # Yields each turn's prompt. Without it, they are rebuilt from the entries.
    recorded_prompts: Callable[[], Iterator[list[Message]]] | None = None
    exact: bool = False  # whether the prompts are known to be the ones that were sent

    @property
    def turns(self) -> list[Turn]:
        return [entry for entry in self.entries if isinstance(entry, Turn)]

    @property
    def steps(self) -> list[Turn]:
        return [turn for turn in self.turns if turn.complaint is None]

    def redactor(self) -> JsonRedactor:
        """The redactor for exports and pages that are made from this run."""
        redactor = Redactor(self.key_variable, self.variables)
        if self.repo and self.store:
            from handrail.repository.store import Store
            from handrail.site.run_secrets import teach

            teach(redactor, self.repo, Store(self.store))
        return JsonRedactor(redactor)

    def prompts(self) -> Iterator[list[Message]]:
        """What the model was sent, for each turn."""
        if self.recorded_prompts:
            yield from self.recorded_prompts()
            return
        messages: list[Message] = []
        for entry in self.entries:
            if isinstance(entry, Message):
                if entry.role == "system" and messages and messages[0] == entry:
                    messages = []  # another attempt
                messages.append(entry)
                continue
            yield messages.copy()
            messages.append(Message("assistant", entry.reply.text, entry.reply.calls))
            answers = [each.output for each in entry.actions if each.output is not None]
            if entry.complaint is not None:
                answers = [entry.complaint] * max(1, len(entry.reply.calls))
            ids = iter([call.id for call in entry.reply.calls])
            for text in answers:
                id = next(ids, None)
                messages.append(Message("user" if id is None else "tool", text, call_id=id or ""))


def issue_in(prompt: str) -> str:
    """The issue in a prompt, without the instructions of SWE-agent or mini-swe-agent."""
    found = _ISSUE.search(prompt)
    return (found[1] or found[2] or "" if found else prompt).strip()


# Other agents' files may hold a value of any type. These helpers accept only the expected one.


def text_of(content: Any) -> str:
    """A message's content: a string, a list of parts, or nothing."""
    if isinstance(content, list):
        return "\n".join(text_of(part.get("text", f"[{part.get('type')}]")) for part in content)
    if content is None or isinstance(content, str):
        return content or ""
    raise TypeError("not text")


def amount(value: Any) -> float | None:
    is_number = isinstance(value, int | float) and math.isfinite(value)
    return float(value) if is_number and value >= 0 else None


def count(value: Any) -> int:
    return int(amount(value) or 0)


def integer(value: Any) -> int | None:
    return value if isinstance(value, int) else None


def call_of(id: Any, name: Any, arguments: Any) -> ToolCall:
    written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(text_of(id), text_of(name), written)


def chat_message(data: dict[str, Any]) -> Message:
    """Reads a Chat Completions message, the form in which other agents store their history."""
    if data["role"] not in ("system", "developer", "user", "assistant", "tool"):
        raise ValueError("unknown role")
    calls = tuple(
        call_of(call.get("id"), call["function"]["name"], call["function"].get("arguments", "{}"))
        for call in data.get("tool_calls") or ()
    )
    call_id = data.get("tool_call_id") or (data.get("tool_call_ids") or [""])[0]
    role: Any = "system" if data["role"] == "developer" else data["role"]
    return Message(role, text_of(data.get("content")), calls, call_id=text_of(call_id))
