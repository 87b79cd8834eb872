"""Writes a run for fine-tuning: one example for each step, in the form of Chat Completions."""

from collections.abc import Iterator

from handrail.analysis.atif import Json, sampling, tool_schema
from handrail.analysis.readers.swe_agent import is_stop_marker
from handrail.analysis.transcript import Transcript
from handrail.messages import Message, describe


def examples(run: Transcript, name: str) -> Iterator[Json]:
    """The last message of each is the reply. Those before it are the prompt, as it was sent."""
    redact = run.redactor()
    tools = redact([tool_schema(tool) for tool in run.tools])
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
        messages = [
            chat_message(message, reasoning.get(id(message.native), "")) for message in prompt
        ]
        messages.append(
            chat_message(Message("assistant", reply.text, reply.calls), reply.reasoning)
        )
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


def chat_message(message: Message, reasoning: str = "") -> Json:
    item: Json = {"role": message.role, "content": message.text}
    if message.images:
        urls = (f"data:{image.media_type};base64,{image.base64}" for image in message.images)
        item["content"] = [
            *({"type": "image_url", "image_url": {"url": url}} for url in urls),
            {"type": "text", "text": message.text},
        ]
    if reasoning:
        item["reasoning_content"] = reasoning
    if message.calls:
        item["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.calls
        ]
    return item | ({"tool_call_id": message.call_id} if message.role == "tool" else {})
