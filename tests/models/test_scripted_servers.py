"""The scripted servers refuse what the providers refuse, and answer in the SDKs' own types."""

import json
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from handrail.errors import ProviderError
from handrail.messages import Native
from tests.models.conversation import BASH, LS, PATCH, START, connect, converse
from tests.servers import Say, ScriptedServer


def violations(protocol, change, name=None):
    """What the server finds in the fourth request, once `change` has altered its history."""
    with (
        ScriptedServer(protocol, lambda _: Say("Look.", [LS], "Hm."), model=name) as server,
        closing(connect(server.settings())) as model,
    ):
        messages = change(converse(model, 3))  # the turns are at 2, 4 and 6
        try:
            model.complete(messages, [BASH])
        except ProviderError as error:
            assert "400" in str(error)
    return " ".join(server.violations)


def at(*indexes, to):
    return lambda messages: [to(m) if i in indexes else m for i, m in enumerate(messages)]


def masked(message):
    return replace(message, text="masked")


def unthinking(message):
    return replace(message, native=None)


def rewritten(message):
    items = json.loads(json.dumps(message.native.items).replace("Hm.", "Oh."))
    return replace(message, native=Native(message.native.protocol, items))


@pytest.mark.parametrize("missing", [4, 5], ids=["call", "result"])
def test_calls_and_results_must_pair(protocol, missing):
    assert "tool" in violations(protocol, lambda m: m[:missing] + m[missing + 1 :]).lower()


def test_reasoning_must_come_back_unchanged(protocol):
    assert violations(protocol, at(6, to=rewritten))


def test_thinking_binds_what_came_before_it_on_newer_models_only():
    assert "before it changed" in violations("messages", at(3, to=masked))
    assert "before it changed" in violations("messages", at(0, to=masked))
    assert not violations("messages", at(7, to=masked))
    assert not violations("messages", at(3, to=masked), "anthropic/claude-sonnet-4-6")


def without_thinking(message):
    return replace(message, native=Native(message.native.protocol, message.native.items[1:]))


@pytest.mark.parametrize(("turns", "allowed"), [((2,), 1), ((6,), 1), ((2, 4, 6), 1), ((4,), 0)])
def test_thinking_may_go_from_either_end_but_not_the_middle(turns, allowed):
    assert bool(violations("messages", at(*turns, to=without_thinking))) != allowed


def test_with_all_thinking_gone_the_history_may_change():
    def change(messages):
        return at(3, to=masked)(at(2, 4, 6, to=unthinking)(messages))

    assert not violations("messages", change)


def test_a_reasoning_item_needs_its_following_item():
    def unfollowed(message):
        first, _, call = message.native.items
        return replace(message, native=Native(message.native.protocol, [first, call]))

    assert "following item" in violations("responses", at(6, to=unfollowed))


def post(server, path, body):
    url = urlsplit(server.url)
    with closing(HTTPConnection(url.netloc)) as connection:
        connection.request("POST", url.path + path, json.dumps(body))
        response = connection.getresponse()
        return response.status, json.load(response)


@pytest.mark.parametrize(
    ("blocks", "said"),
    [
        ([{"type": "text", "text": "a", "cache_control": {}}] * 5, "maximum of 4"),
        ([{"type": "text", "text": " "}], "non-whitespace"),
        ([{"type": "text", "text": "\ud83d"}], "malformed"),
    ],
)
def test_bad_blocks_are_refused(blocks, said):
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": blocks}]}
    with ScriptedServer("messages", [Say("Done.")]) as server:
        status, answer = post(server, "/v1/messages", body)
    assert status == 400 and said in answer["error"]["message"]


def test_replies_are_valid_in_the_sdks_types(protocol):
    from anthropic.types import Message
    from openai.types.chat import ChatCompletion
    from openai.types.responses import Response

    path, kind = {
        "messages": ("/v1/messages", Message),
        "responses": ("/responses", Response),
        "chat": ("/chat/completions", ChatCompletion),
    }[protocol]
    patch = ("apply_patch", {"patch": "*** Begin Patch\n*** Add File: a\n+1\n*** End Patch"})
    with ScriptedServer(protocol, lambda _: Say("Look.", [LS, patch], "Hm.")) as server:
        with closing(connect(server.settings())) as model:
            model.complete(START, [PATCH])
        _, answer = post(
            server, path, {k: v for k, v in server.requests[0].body.items() if "stream" not in k}
        )
    assert kind.model_validate(answer).usage
