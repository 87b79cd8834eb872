"""Writes a run for other tools: as ATIF, or as examples for fine-tuning.

ATIF is Harbor's format. What it has no field for goes under `extra.handrail`, which `read_atif`
reads back.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from handrail.analysis.other_agents import SAMPLING, is_stop_marker
from handrail.analysis.reading import read_transcript
from handrail.analysis.transcript import Transcript, Turn
from handrail.messages import Json, Message, ToolCall, Usage, describe, parse_arguments
from handrail.models.openai_chat import chat_message
from handrail.models.wire import tool_schema
from handrail.secrets.redaction import JsonRedactor


def to_atif(run: str | os.PathLike[str]) -> Json:
    """A run, finished or not, as ATIF with its secrets redacted. Raises InputError."""
    return atif_document(read_transcript(Path(run).expanduser()))


def atif_document(run: Transcript) -> Json:
    # The format wants at least one step, even of a run that failed before its first prompt.
    entries = run.entries or [Message("user", run.issue)]
    steps = [{"step_id": number} | _step(entry, number) for number, entry in enumerate(entries, 1)]
    agent = {
        "name": run.agent,
        "version": run.version or "unknown",
        "model_name": run.model or None,
        "tool_definitions": [tool_schema(tool, "openai") for tool in run.tools] or None,
    }
    totals = _metrics(run.usage, run.cost, "total_") | {"total_steps": len(steps)}
    beginning = [turn.time or turn.thought for turn in run.turns[:1]]
    identity = json.dumps([run.task_id, run.issue, beginning])
    redact = run.redactor()
    document: Json = redact(
        {
            "schema_version": "ATIF-v1.7",
            "session_id": hashlib.sha256(identity.encode()).hexdigest()[:32],
            "agent": _present(agent),
            "steps": steps,
            "final_metrics": totals,
        }
        | _extra(
            task_id=run.task_id,
            issue=run.issue,
            preset=run.preset or None,
            stop_reason=run.stop_reason,
            resolved=run.resolved,
            patch=run.patch,
        )
    )
    for step, entry in zip(document["steps"], entries, strict=True):
        if isinstance(entry, Turn) and (given := _sampling(entry, redact)):
            step["metrics"] = step.get("metrics", {}) | given
    return document


def _sampling(turn: Turn, redact: JsonRedactor) -> Json:
    """Token ids would spell out a secret that was redacted, so then they are left out."""
    given = {} if redact.found else turn.reply.sampling or {}
    return {key: given[key] for key in SAMPLING if given.get(key)}


def _present(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def _extra(**fields: object) -> Json:
    return {"extra": {"handrail": present}} if (present := _present(fields)) else {}


def _step(entry: Message | Turn, number: int) -> Json:
    if isinstance(entry, Message):
        if entry.role == "assistant":  # of a demonstration, which this run's model did not write
            return {"source": "user", "message": entry.text, "is_copied_context": True}
        return {"source": "system" if entry.role == "system" else "user", "message": entry.text}
    reply = entry.reply
    refused = entry.complaint is not None
    calls = reply.calls if refused else [action.call for action in entry.actions]
    ids = [call.id or f"step_{number}_{index}" for index, call in enumerate(calls)]
    results = [
        {"source_call_id": id, "content": action.output}
        | _extra(
            exit_code=action.exit_code,
            warnings=action.warnings or None,
            open_file=action.open_file or None,
            facts=action.facts and asdict(action.facts),
        )
        for id, action in zip(ids, entry.actions, strict=False)
        if action.output is not None
    ]
    if refused:
        results.append({"content": entry.complaint})
    step = {
        "source": "agent",
        "timestamp": (entry.time and datetime.fromtimestamp(entry.time, UTC).isoformat()) or None,
        "message": reply.text,
        "reasoning_content": reply.reasoning or None,
        "tool_calls": [_call(c, id) for c, id in zip(calls, ids, strict=True)] or None,
        "observation": {"results": results} if results else None,
        "metrics": _metrics(reply.usage, reply.cost, "") or None,
    }
    return _present(step) | _extra(
        thought=entry.thought if entry.thought != reply.text else None,
        fenced=bool(calls and not reply.calls) or None,
        refused=refused or None,
        estimated=reply.estimated or None,
        notes=entry.notes or None,
    )


def _call(call: ToolCall, id: str) -> Json:
    arguments = parse_arguments(call.arguments)
    fields = {"tool_call_id": id, "function_name": call.name, "arguments": arguments or {}}
    return fields | _extra(malformed=call.arguments if arguments is None else None)


def _metrics(usage: Usage | None, cost: float | None, prefix: str) -> Json:
    metrics = _present({f"{prefix}cost_usd": cost})
    if usage:
        metrics[f"{prefix}prompt_tokens"] = usage.input
        metrics[f"{prefix}completion_tokens"] = usage.output
        metrics[f"{prefix}cached_tokens"] = usage.cached
        more = {"cache_creation_input_tokens": usage.written, "reasoning_tokens": usage.reasoning}
        if any(more.values()):
            metrics["extra"] = more
    return metrics


def sft_examples(run: Transcript, name: str) -> Iterator[Json]:
    """One for each step, in the form of Chat Completions: the prompt as sent, then the reply."""
    redact = run.redactor()
    tools = redact([tool_schema(tool, "openai") for tool in run.tools])
    # Reasoning went back to the model for as long as its message kept its native form.
    reasoning = {id(t.reply.native): t.reply.reasoning for t in run.turns if t.reply.native}
    step = 0
    for turn, prompt in zip(run.turns, run.prompts(), strict=True):
        if turn.complaint is not None:
            continue
        step += 1
        is_marker = run.agent == "swe-agent" and any(
            is_stop_marker(describe(a.call)) for a in turn.actions
        )
        if is_marker or not prompt:  # no model wrote it, or what it was shown is not recorded
            continue
        reply = turn.reply
        answer = Message("assistant", reply.text, reply.calls)
        messages = [chat_message(each, reasoning.get(id(each.native), "")) for each in prompt]
        messages.append(chat_message(answer, reply.reasoning))
        about = {
            "run": name,
            "task_id": run.task_id,
            "step": step,
            "model": run.model,
            "resolved": run.resolved,
            "exact": run.exact,
        }
        example = redact({"messages": messages, "metadata": about})
        yield example | ({"tools": tools} if tools else {}) | _sampling(turn, redact)
