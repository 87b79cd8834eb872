"""Lets a person play the model."""

import sys
from collections.abc import Sequence

from handrail.agent.replies import compose
from handrail.bash.texts import awaits_text
from handrail.errors import OutOfReplies
from handrail.messages import Message, Reply, Tool
from handrail.models.base import Model
from handrail.printable import visible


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
