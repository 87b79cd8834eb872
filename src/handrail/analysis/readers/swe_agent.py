"""Reads a SWE-agent .traj file, of version 0.x or 1.x."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from handrail.analysis.transcript import (
    Action,
    Transcript,
    Turn,
    amount,
    chat_message,
    count,
    issue_in,
    text_of,
)
from handrail.messages import Message, Reply, Usage, bash_call, parse_arguments


def read_swe_agent(data: dict[str, Any]) -> Transcript:
    steps = data["trajectory"]
    info = data.get("info") or {}
    history = data.get("history") or []
    messages = [chat_message(each) for each in history]
    replies = [
        number
        for number, each in enumerate(history)
        if each["role"] == "assistant" and not each.get("is_demo")
    ]
    opening = messages[: replies[0]] if replies else messages
    turns = []
    open_file = None
    for index, step in enumerate(steps):
        calls = messages[replies[index]].calls if index < len(replies) else ()
        action = Action(bash_call(text_of(step["action"]).strip(), calls[0].id if calls else ""))
        action.output = text_of(step.get("observation"))
        # 0.x stores the state before an action, as a string; 1.x the one after it.
        stored = text_of(_object(step.get("state")).get("open_file"))
        action.open_file = stored if isinstance(step.get("state"), str) else open_file
        action.open_file = None if action.open_file == "n/a" else action.open_file
        open_file = stored
        reply = Reply(text_of(step.get("response")), calls)
        turns.append(Turn(reply, text_of(step.get("thought")), [action]))
    stats = info.get("model_stats") or {}
    config = _object(data.get("replay_config"))
    sent = count(stats.get("tokens_sent"))
    stop_reason = text_of(info.get("exit_status")) or None
    has_prompts = len(replies) >= len(steps)
    return Transcript(
        agent="swe-agent",
        version=text_of(info.get("swe_agent_version")),
        model=text_of(((config.get("agent") or {}).get("model") or {}).get("name")),
        root=text_of(_object(steps[0].get("state")).get("working_dir")) if steps else "",
        issue=issue_in(opening[-1].text) if opening else "",
        entries=[*opening, *turns],
        stop_reason=stop_reason,
        patch=_patch(text_of(info.get("submission"))) if stop_reason else None,
        cost=amount(stats.get("instance_cost")) or None,  # it writes 0 for a model with no price
        usage=Usage(input=sent, output=count(stats.get("tokens_received"))) if sent else None,
        recorded_prompts=partial(_prompts, steps, messages, replies) if has_prompts else None,
        exact=has_prompts and all(step.get("query") for step in steps),
    )


def is_stop_marker(command: str) -> bool:
    """SWE-agent records why it stopped, such as exit_cost, as if it were an action."""
    return not command or bool(re.fullmatch(r"exit_\w+", command))


def _object(value: Any) -> dict[str, Any]:
    if isinstance(value, str):  # 0.x builds it by concatenation, so a quote in a path breaks it
        value = parse_arguments(value)
    return value if isinstance(value, dict) else {}


def _patch(submission: str) -> str:
    """Some versions read it through a terminal, which turns every line end into CR LF."""
    if submission.startswith("\r\n"):
        submission = submission.replace("\r\n", "\n")
    return submission.lstrip("\n")


def _prompts(
    steps: list[Any], history: list[Message], replies: list[int]
) -> Iterator[list[Message]]:
    """Yield each turn's prompt. The file's history is whole, even where a shorter one was sent."""
    following = None  # 1.0 stores with each step what the next one was sent
    for step, reply in zip(steps, replies, strict=False):
        stored = step.get("query") or following
        yield [chat_message(each) for each in stored] if stored else history[:reply]
        following = step.get("messages")
