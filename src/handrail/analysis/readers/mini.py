"""Reads a mini-swe-agent .traj.json file: fenced commands, tool calls or the Responses API."""

import re
from typing import Any

from handrail.analysis.transcript import (
    Action,
    Transcript,
    Turn,
    amount,
    call_of,
    chat_message,
    count,
    integer,
    issue_in,
    text_of,
)
from handrail.messages import Message, Reply, Tool, Usage, bash_call

_BLOCK = re.compile(r"```(?:mswea_bash_command|bash)\s*\n(.*?)\n```", re.DOTALL)
_STATUS = re.compile(r'<returncode>(-?\d{1,9})<|"returncode": (-?\d{1,9})')
# The file does not store its one tool, so only the name and the parameter are known.
_BASH = Tool(
    "bash",
    "",
    {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
)


def read_mini(data: dict[str, Any]) -> Transcript:
    info = data.get("info") or {}
    entries: list[Message | Turn] = []
    history: list[Message] = []
    starts: list[int] = []  # the length of each turn's prompt
    turn: Turn | None = None
    for item in data["messages"]:
        if item.get("role") == "exit":
            continue
        message = _message(item)
        extra = item.get("extra") or {}
        waiting = next((a for a in turn.actions if a.output is None), None) if turn else None
        if message.role == "assistant":
            entries.append(turn := _turn(message, item, extra))
            starts.append(len(history))
        elif waiting:
            waiting.output = message.text
            waiting.exit_code = integer(extra.get("returncode"))
            if waiting.exit_code is None and (found := _STATUS.search(message.text, 0, 200)):
                waiting.exit_code = int(found[1] or found[2])
        elif turn and not turn.actions and turn.complaint is None:
            turn.complaint = message.text
        elif extra.get("interrupt_type") == "FormatError":  # 2.x drops the reply itself
            entries.append(Turn(Reply(cost=amount(extra.get("cost"))), complaint=message.text))
            starts.append(len(history))
        else:
            entries.append(message)
        history.append(message)
    turns = [entry for entry in entries if isinstance(entry, Turn)]
    usages = [each.reply.usage for each in turns if each.reply.usage]
    task = next((message.text for message in history if message.role == "user"), "")
    stop_reason = text_of(info.get("exit_status")) or None
    submission = text_of(info.get("submission"))
    # Outside benchmarks it submits a closing word, and the changes are not recorded.
    is_patch = bool(re.search(r"(?m)^(diff --git|\+\+\+) ", submission))
    in_batch = stop_reason and data.get("instance_id")
    return Transcript(
        agent="mini-swe-agent",
        version=text_of(info.get("mini_version")),
        model=text_of(((info.get("config") or {}).get("model") or {}).get("model_name")),
        task_id=text_of(data.get("instance_id")) or None,
        issue=issue_in(task),
        tools=(_BASH,) if any(each.reply.calls for each in turns) else (),
        entries=entries,
        stop_reason=stop_reason,
        patch=submission if is_patch else "" if in_batch else None,
        cost=amount((info.get("model_stats") or {}).get("instance_cost")) or None,  # 0 if unpriced
        usage=sum(usages, Usage()) if usages else None,
        recorded_prompts=lambda: (history[:start] for start in starts),
        exact=True,
    )


def _message(item: dict[str, Any]) -> Message:
    if item.get("type") == "function_call_output":
        return Message("tool", text_of(item.get("output")), call_id=text_of(item.get("call_id")))
    if item.get("object") != "response":
        return chat_message(item)
    parts = item["output"]
    return Message(
        "assistant",
        "\n".join(text_of(part["content"]) for part in parts if part["type"] == "message"),
        tuple(
            call_of(part.get("call_id"), part["name"], part["arguments"])
            for part in parts
            if part["type"] == "function_call"
        ),
    )


def _turn(message: Message, item: dict[str, Any], extra: dict[str, Any]) -> Turn:
    if "actions" in extra:
        actions = [
            Action(bash_call(text_of(each["command"]), text_of(each.get("tool_call_id"))))
            for each in extra["actions"]
        ]
    else:
        blocks = _BLOCK.findall(message.text)
        actions = [Action(bash_call(blocks[0].strip()))] if len(blocks) == 1 else []
    response = extra["response"] if isinstance(extra.get("response"), dict) else item
    said = (response.get("choices") or [{}])[0].get("message") or {}
    usage = response.get("usage") or {}
    reply = Reply(
        message.text,
        message.calls,
        reasoning=text_of(said.get("reasoning_content") or said.get("reasoning")),
        usage=_usage(usage),
        cost=amount(extra.get("cost", usage.get("cost"))),
    )
    thought = _BLOCK.sub("", message.text) if actions and not message.calls else message.text
    thought = thought.removeprefix("THOUGHT:").strip()
    return Turn(reply, thought, actions, time=amount(extra.get("timestamp")))


def _usage(usage: dict[str, Any]) -> Usage | None:
    if not usage:
        return None
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    return Usage(
        input=count(usage.get("prompt_tokens") or usage.get("input_tokens")),
        cached=count(details.get("cached_tokens")),
        output=count(usage.get("completion_tokens") or usage.get("output_tokens")),
    )
