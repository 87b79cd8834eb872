"""Reads Harbor's Agent Trajectory Interchange Format, with the `extra` that Handrail writes."""

import contextlib
import functools
import re
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter

from handrail.analysis.transcript import (
    Action,
    Transcript,
    Turn,
    amount,
    call_of,
    count,
    integer,
    issue_in,
    text_of,
)
from handrail.facts import Facts
from handrail.messages import Message, Reply, Tool, ToolCall, Usage, bash_call

SAMPLING = ("prompt_token_ids", "completion_token_ids", "logprobs")
_FENCED = re.compile(r"(?ms)^```\w*\n(.*?)\n```")


def read_atif(data: dict[str, Any]) -> Transcript:
    agent = data["agent"]
    totals = data.get("final_metrics") or {}
    ours = _ours(data)
    entries: list[Message | Turn] = []
    for step in data["steps"]:
        if step["source"] == "agent" and step.get("is_copied_context"):  # not this run's work
            entries.append(Message("assistant", text_of(step.get("message"))))
        elif step["source"] == "agent":
            entries.append(_turn(step))
        else:
            text = text_of(step.get("message"))
            entries.append(Message("system" if step["source"] == "system" else "user", text))
    costs = [entry.reply.cost for entry in entries if isinstance(entry, Turn)]
    cost = amount(totals.get("total_cost_usd"))
    if cost is None and costs and None not in costs:
        cost = sum(filter(None, costs))
    task = next((e.text for e in entries if isinstance(e, Message) and e.role == "user"), "")
    functions = [each.get("function", each) for each in agent.get("tool_definitions") or ()]
    return Transcript(
        agent=text_of(agent["name"]),
        version=text_of(agent.get("version")),
        model=text_of(agent.get("model_name")),
        preset=text_of(ours.get("preset")),
        task_id=text_of(ours.get("task_id")) or None,
        issue=text_of(ours.get("issue", issue_in(task))),
        tools=tuple(
            Tool(text_of(f.get("name")), text_of(f.get("description")), f.get("parameters") or {})
            for f in functions
        ),
        entries=entries,
        # The format has no stop reason, and a file in it is taken to be complete.
        stop_reason=(text_of(ours.get("stop_reason")) or None) if ours else "not recorded",
        patch=text_of(ours["patch"]) if "patch" in ours else None,
        cost=cost,
        usage=_usage(totals, "total_"),
        resolved=ours["resolved"] is True if "resolved" in ours else None,
    )


@functools.cache
def _facts_adapter() -> TypeAdapter[Facts]:
    return TypeAdapter(Facts)


def _ours(data: dict[str, Any]) -> dict[str, Any]:
    return dict((data.get("extra") or {}).get("handrail") or {})


def _call(call: dict[str, Any]) -> ToolCall:
    arguments = _ours(call).get("malformed", call["arguments"])
    return call_of(call["tool_call_id"], call["function_name"], arguments)


def _turn(step: dict[str, Any]) -> Turn:
    ours = _ours(step)
    metrics = step.get("metrics") or {}
    text = text_of(step.get("message"))
    actions = [Action(_call(call)) for call in step.get("tool_calls") or ()]
    calls = () if ours.get("fenced") else tuple(action.call for action in actions)
    reply = Reply(
        text,
        calls,
        reasoning=text_of(step.get("reasoning_content")),
        usage=_usage(metrics, ""),
        cost=amount(metrics.get("cost_usd")),
        estimated=ours.get("estimated") is True,
        sampling={key: metrics[key] for key in SAMPLING if metrics.get(key)} or None,
    )
    turn = Turn(reply, text_of(ours.get("thought", text)))
    turn.notes = [text_of(note) for note in ours.get("notes", ())]
    with contextlib.suppress(ValueError, OverflowError):
        turn.time = datetime.fromisoformat(text_of(step.get("timestamp"))).timestamp()
    results = (step.get("observation") or {}).get("results") or []
    if ours.get("refused"):
        turn.complaint = text_of(results[0]["content"])
        return turn
    turn.actions = actions
    for result in results:
        content = text_of(result.get("content"))
        named = [each for each in actions if each.call.id == result.get("source_call_id")]
        if not actions:  # of an agent that acts by other means than tool calls
            actions.append(Action(bash_call("".join(_FENCED.findall(text)[-1:]))))
        # One result for several calls, as from a terminal, follows the last of them.
        unanswered = [each for each in actions if each.output is None]
        in_order = unanswered if len(results) == len(actions) else []
        action = (named or in_order or actions[-1:])[0]
        action.output = content if action.output is None else f"{action.output}\n{content}"
        more = _ours(result)
        action.exit_code = integer(more.get("exit_code"))
        action.warnings = tuple(map(text_of, more.get("warnings", ())))
        action.open_file = text_of(more.get("open_file")) or None
        action.facts = _facts_adapter().validate_python(more["facts"]) if "facts" in more else None
    return turn


def _usage(metrics: dict[str, Any], prefix: str) -> Usage | None:
    if metrics.get(f"{prefix}prompt_tokens") is None:
        return None
    extra = metrics.get("extra") or {}
    return Usage(
        input=count(metrics[f"{prefix}prompt_tokens"]),
        cached=count(metrics.get(f"{prefix}cached_tokens")),
        written=count(extra.get("cache_creation_input_tokens")),
        output=count(metrics.get(f"{prefix}completion_tokens")),
        reasoning=count(extra.get("reasoning_tokens")),
    )
