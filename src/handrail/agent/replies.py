"""Finds the actions in a reply: native tool calls, or a thought and a fenced command."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from handrail.bash.texts import BLOCK_COMMANDS, passages
from handrail.messages import Reply, Tool, ToolCall, bash_call
from handrail.models.garbled import split_calls
from handrail.runs.events import Replied
from handrail.runs.state import RunState

_FENCE = re.compile(r"(`{3,})([\w+-]*)\s*")
_CUT_OFF = (
    "Your reply was cut off at the limit on output, so nothing was run. Write less at a time: "
    "think briefly, and split a large edit into several."
)
_NO_CALL = "Nothing was run, since you called no tool. If the fix is complete, run `submit`."
GO_ON = "The user has your reply. Go on with the task, or run `submit` if nothing is left."
_QUESTION = re.compile(r"(?im)\?\s|\?$|\b(explain|change nothing|tell me)\b|^\W*(why|what|how)\b")
_ANNOUNCEMENT = re.compile(
    r"(?i)(:|\b(let me(?! know)|let's|I('ll| will| am going to))\b[^\n]{0,200})$"
)
_BAD_CALL = "Nothing was run, since the server could not read your tool call. It said: {}"
_NO_BLOCK = (
    "Nothing was run, since your reply held no command. Give a short thought, then one command "
    "in a fenced block:\n\nWhat I will do, and why.\n```\nthe command\n```"
)


def interpret(reply: Reply, step: int, tools: Sequence[Tool]) -> Replied:
    if reply.bad_call:
        return Replied(step=step, reply=reply, complaint=_BAD_CALL.format(reply.bad_call))
    thought = reply.text
    actions = reply.calls
    if tools and not actions:
        # The turn goes back as text, since a server that left it so may not render calls either.
        thought, actions = split_calls(reply.text, tools, f"text_{step}")
    elif not actions:
        thought, action = split_reply(reply.text)
        actions = (bash_call(action),) if action.strip() else ()
    if reply.cut_off or not actions:
        complaint = _CUT_OFF if reply.cut_off else _NO_CALL if tools else _NO_BLOCK
        return Replied(step=step, reply=reply, thought=reply.text, complaint=complaint)
    return Replied(step=step, reply=reply, thought=thought, actions=actions)


def as_answer(replied: Replied, state: RunState, is_unchanged: Callable[[], bool]) -> Replied:
    """Take a reply of text alone as the answer to a question, where that is what it seems to be.

    With no file changed, it is submitted as the summary. A model that only forgot its call says
    what it is about to do, or was asked no question, and is reminded once.
    """
    text = replied.reply.text.strip()
    if replied.complaint != _NO_CALL or not text or _ANNOUNCEMENT.search(text):
        return replied
    is_asked = _QUESTION.search(state.users_words or state.started.issue)
    if (is_asked or state.bad_replies) and is_unchanged():
        submit = ToolCall(f"text_{replied.step}", "submit", json.dumps({"summary": text}))
        return replace(replied, actions=(submit,), complaint=None)
    return replace(replied, complaint=GO_ON) if state.users_words else replied


def compose(thought: str, action: str, uses_tools: bool, id: str) -> Reply:
    """Build a reply that asks for an action and costs nothing, for a person or a replay."""
    if uses_tools:
        return Reply(thought, (bash_call(action, id),), cost=0.0)
    fence = "`" * max([2, *map(len, re.findall("`+", action))]) + "`"
    return Reply(f"{thought}\n{fence}\n{action}\n{fence}".lstrip(), cost=0.0)


def split_reply(text: str) -> tuple[str, str]:
    """The thought, and the last top-level fenced block."""
    lines = text.replace("\r\n", "\n").split("\n")
    block = None
    position = 0
    while position < len(lines):
        opening = _FENCE.fullmatch(lines[position].lstrip())
        if opening and (end := _closing(lines, position + 1, opening[1])) is not None:
            block = (position, end)
            position = end
        elif opening:
            # An unclosed block may be the command, so an earlier block must not run instead.
            return text, ""
        position += 1
    if not block:
        return text, ""
    start, end = block
    return "\n".join(lines[:start] + lines[end + 1 :]).strip(), "\n".join(lines[start + 1 : end])


def _closing(lines: list[str], position: int, fence: str) -> int | None:
    """The index of the line that closes a fenced block. One inside an edit's text does not."""
    for passage in passages("\n".join(lines[position:]), BLOCK_COMMANDS):
        code_lines = passage.code.count("\n") + 1
        # An edit with no end marker must not hide the closing fence.
        is_unended = any(text.end is None for text in passage.texts)
        for index in range(position, len(lines) if is_unended else position + code_lines):
            line = lines[index].strip()
            if line.startswith(fence) and not line.strip("`"):
                return index
        position += code_lines + sum(len(text.lines) + 1 for text in passage.texts)
    return None
