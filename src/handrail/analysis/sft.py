"""Writes a run for fine-tuning: one example for each step, in the form of Chat Completions."""

from collections.abc import Iterator

from handrail.analysis.atif import Json, sampling
from handrail.analysis.readers.swe_agent import is_stop_marker
from handrail.analysis.transcript import Transcript
from handrail.messages import Message, describe
from handrail.models.openai_chat import chat_message
from handrail.models.wire import tool_schema


def examples(run: Transcript, name: str) -> Iterator[Json]:
    """The last message of each is the reply. Those before it are the prompt, as it was sent."""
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
        yield example | ({"tools": tools} if tools else {}) | sampling(turn, redact)
