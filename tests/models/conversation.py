"""Pieces of a conversation, shared by the tests."""

from handrail.config.agent import Limits
from handrail.messages import Message, Tool
from handrail.models import providers
from handrail.models.meter import Meter


def _takes(argument):
    return {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}


BASH = Tool("bash", "Runs a command.", _takes("command"))
EDITOR = Tool("str_replace_based_edit_tool", "Edits.", _takes("path"), builtin="text_editor")
PATCH = Tool("apply_patch", "Patches.", _takes("patch"), builtin="apply_patch")
START = (Message("system", "You fix bugs."), Message("user", "It is broken."))
LS = ("bash", {"command": "ls"})


def answered(reply, result="ok", failed=False):
    """The reply as a message, and a result for each call or else a word from the user."""
    turn = Message("assistant", reply.text, reply.calls, reply.native)
    results = [Message("tool", result, call_id=call.id, failed=failed) for call in reply.calls]
    return [turn, *(results or [Message("user", result)])]


def converse(model, steps, tools=(BASH,), start=START):
    messages = list(start)
    for _ in range(steps):
        messages += answered(model.complete(messages, tools))
    return messages


def history(request):
    return request.body.get("messages") or request.body["input"]


def connect(*arguments):
    model = providers.connect(*arguments)
    metered(model)
    return model


def metered(model, **limits):
    """Gives the model a new meter. Returns the list that gets the bill of each lost request."""
    lost = []

    def record(charge):
        if charge.status == "lost":
            lost.append(charge.bill)

    model.meter = Meter(Limits(**limits), record)
    return lost
