"""What plays the model's part: a recorded run, or a person."""

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from handrail.agent.replies import compose
from handrail.analysis.other_agents import is_stop_marker
from handrail.analysis.reading import read_transcript
from handrail.bash.quoting import substitute
from handrail.bash.texts import awaits_text
from handrail.config.model import REPLAY
from handrail.errors import InputError, OutOfReplies
from handrail.messages import Message, Reply, Tool, ToolCall, arguments_of, describe
from handrail.models.base import Model
from handrail.printable import visible
from handrail.runs.events import Moved, Prepared, Replied
from handrail.runs.log import read_events
from handrail.runs.state import RunState


class Replay(Model):
    def __init__(self, name: str, state: RunState) -> None:
        """`state` is the new run's.

        It gives the number of replies played, and the project's path.
        """
        path = Path(name.removeprefix(REPLAY)).expanduser().absolute()
        self.name = f"{REPLAY}{path}"
        self._state = state
        self._replies: list[tuple[str, Replied]] = []  # each with its recorded root
        if path.is_dir() or path.suffix == ".jsonl":
            root = ""
            for event in read_events(path):
                if isinstance(event, Prepared | Moved):
                    root = event.root
                elif isinstance(event, Replied):
                    self._replies.append((root, event))
        else:
            recorded = read_transcript(path)
            for turn in recorded.steps:
                calls = tuple(a.call for a in turn.actions if not is_stop_marker(describe(a.call)))
                if calls:
                    thought = turn.thought.strip()
                    event = Replied(step=0, reply=turn.reply, thought=thought, actions=calls)
                    self._replies.append((recorded.root, event))

    def complete(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Reply:
        played = self._state.replies
        if played >= len(self._replies):
            raise OutOfReplies("the recorded run has no more replies")
        root, event = self._replies[played]
        if event.complaint:
            said = event.reply
            return Reply(said.text or "...", cut_off=said.cut_off, bad_call=said.bad_call, cost=0.0)
        calls = tuple(
            replace(self._moved(call, root), id=f"replay_{self._state.step + 1}_{index}")
            for index, call in enumerate(event.actions)
        )
        if tools:
            return Reply(event.thought, calls, cost=0.0)
        if any(call.name != "bash" for call in calls):
            raise InputError("the recorded run calls tools that this preset does not offer")
        actions = (str(arguments_of(call).get("command", "")) for call in calls)
        return compose(event.thought, "\n".join(actions), uses_tools=False, id="")

    def _moved(self, call: ToolCall, recorded_root: str) -> ToolCall:
        """The call, with the recorded repository's path replaced by this run's."""
        arguments = arguments_of(call)
        root = self._state.root
        if not arguments or not recorded_root.strip("/"):
            return call
        recorded = re.compile(rf"(?<![\w./-]){re.escape(recorded_root)}(?![\w.-])")
        for key, value in arguments.items():
            if isinstance(value, str) and call.name == "bash":
                arguments[key] = substitute(value, recorded, root)
            elif isinstance(value, str):
                arguments[key] = recorded.sub(lambda _: root, value)
        return replace(call, arguments=json.dumps(arguments))


class Human(Model):
    name = "human"

    def __init__(self) -> None:
        self._briefed = False

    def complete(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Reply:
        if not self._briefed:
            self._briefed = True
            print(f"{visible(messages[0].text)}\n\nType one command at a time. Ctrl-D leaves.")
        read = _read_at_terminal if sys.stdin.isatty() else _read_piped
        action: str | None = ""
        while action is not None and not action.strip():
            action = read()
        if action is None:
            raise OutOfReplies("the input ended")
        return compose("", action, bool(tools), f"human_{len(messages)}")


def _read_at_terminal() -> str | None:
    from handrail.keyboard.prompt import ask  # prompt_toolkit takes 0.1 s to load

    sys.stdout.flush()
    return ask("", "handrail", lambda text: not awaits_text(text))


def _read_piped() -> str | None:
    try:
        action = input("\nhandrail$ ")
        while awaits_text(action):
            action += "\n" + input("> ")
    except EOFError:
        return None
    return action
