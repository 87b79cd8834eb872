"""What the meter lets one request do."""

import itertools
from contextlib import closing

import pytest

from handrail.config.model import Prices
from handrail.errors import ProviderError
from handrail.messages import Message, Usage
from handrail.models import estimates, providers
from handrail.models.meter import LimitReached
from tests.models.conversation import BASH, START, metered
from tests.servers import Broken, Drop, Events, Say, ScriptedServer, Status
from tests.servers.billing import Billing, cap_of
from tests.support import eventually

PRICES = Prices(input=0, output=100)  # 10,000 tokens for a dollar
CALL = Say("Next.", calls=[("bash", {"command": "rm -r a"})])


def test_a_model_with_no_meter_sends_nothing():
    with ScriptedServer("chat", [Say("Done.")]) as server:
        model = providers.connect(server.settings())
        with closing(model), pytest.raises(AttributeError, match="meter"):
            model.complete(START, [])
    assert not server.requests


def test_the_cap_falls_with_the_budget_and_a_reply_that_it_cuts_is_not_used(serve, protocol):
    billing = Billing(output=100)
    server, model = serve(protocol, lambda body: billing.reply(body, CALL, 4000), prices=PRICES)
    lost = metered(model, cost=1)
    assert model.complete(START, [BASH]).calls and model.complete(START, [BASH]).calls
    for _ in range(2):
        with pytest.raises(LimitReached):
            model.complete(START, [BASH])
    assert [cap_of(each.body) for each in server.requests] == [10_000, 6000, 2000]
    assert model.meter.cost == billing.total == pytest.approx(1)
    assert [bill.usage.output for bill in lost] == [2000]


def test_a_reply_that_ends_at_the_cap_is_cut_off_whatever_the_server_says(serve):
    said = Say(CALL.text, CALL.calls, usage=Usage(input=5, output=700))
    reply = serve("chat", [said], max_output_tokens=700)[1].complete(START, [BASH])
    assert (reply.cut_off, reply.calls) == (True, ())


@pytest.mark.parametrize(
    ("protocol", "name", "extra", "expected"),
    [
        ("chat", None, {"max_tokens": 50_000}, {"max_tokens": 10_000}),
        ("chat", None, {"max_tokens": 900}, {"max_tokens": 900}),
        ("chat", None, {"max_tokens": None}, {"max_tokens": 10_000}),
        ("chat", None, {"max_tokens": -1}, {"max_tokens": 10_000}),
        ("chat", None, {"n": 4}, {"max_tokens": 2500}),
        (
            "chat",
            None,
            {"max_completion_tokens": 50_000},
            {"max_completion_tokens": 10_000, "max_tokens": None},
        ),
        ("chat", None, {"reasoning": {"max_tokens": 30_000}}, {"reasoning": {"max_tokens": 5000}}),
        ("responses", None, {"max_output_tokens": 50_000}, {"max_output_tokens": 10_000}),
        (
            "messages",
            "anthropic/claude-sonnet-4-5",
            {},
            {"max_tokens": 10_000, "thinking": {"type": "enabled", "budget_tokens": 5000}},
        ),
        (
            "messages",
            None,
            {"max_tokens": 90_000, "thinking": {"type": "enabled", "budget_tokens": 80_000}},
            {"max_tokens": 10_000, "thinking": {"type": "enabled", "budget_tokens": 5000}},
        ),
    ],
)
def test_every_cap_and_thinking_budget_is_lowered(serve, protocol, name, extra, expected):
    server, model = serve(protocol, [Say("Done.")], name=name, prices=PRICES, extra_body=extra)
    metered(model, cost=1)
    model.complete(START, [])
    assert {key: server.requests[0].body.get(key) for key in expected} == expected


def test_no_request_is_sent_that_leaves_no_room_to_think(serve):
    server, model = serve("messages", [], name="anthropic/claude-sonnet-4-5", prices=PRICES)
    metered(model, cost=0.2)
    with pytest.raises(LimitReached):
        model.complete(START, [])
    assert not server.requests


def test_the_limit_on_tokens_lowers_the_cap_too(serve):
    server, model = serve("chat", [Say("Done.", usage=Usage(input=100, output=1500))])
    metered(model, tokens=2000)
    model.complete(START, [])
    with pytest.raises(LimitReached) as stop:
        model.complete(START, [])
    assert stop.value.reason == "token_limit"
    assert 1800 < cap_of(server.requests[0].body) < 2000


def test_a_cap_above_the_models_own_is_lowered_until_it_is_taken(serve):
    def script(body):
        refusal = Status(400, message="Invalid max_tokens value, the valid range is [1, 8192]")
        return refusal if cap_of(body) > 8192 else Say("Done.")

    server, model = serve("chat", script, prices=Prices(input=1, output=1))
    metered(model, cost=3)
    assert [model.complete(START, []).text for _ in range(2)] == ["Done."] * 2
    assert [cap_of(each.body) for each in server.requests] == [64_000, 32_768, 16_384, 8192, 8192]


def test_a_cap_that_did_not_fit_beside_a_long_prompt_returns_with_a_short_one(serve):
    def script(body):
        if len(body["messages"][0]["content"]) + cap_of(body) <= 70_000:
            return Say("Done.")
        words = f"The maximum context length is 70000 tokens, and {cap_of(body)} were asked for."
        return Status(400, message=words)

    server, model = serve("chat", script, prices=Prices(input=1, output=1))
    metered(model, cost=3)
    for length in (50_000, 100):
        model.complete([Message("user", "x" * length)], [])
    assert [cap_of(each.body) for each in server.requests] == [64_000, 32_768, 16_384, 64_000]


def test_a_server_that_knows_only_the_newer_field_still_gets_a_cap(serve):
    words = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    server, model = serve("chat", [Status(400, message=words), Say("Done.")], prices=PRICES)
    metered(model, cost=1)
    model.complete(START, [])
    body = server.requests[1].body
    assert (body["max_completion_tokens"], "max_tokens" in body) == (10_000, False)


def test_a_server_that_streams_past_the_cap_is_hung_up_on(serve):
    word = {"choices": [{"delta": {"content": "so "}}]}
    _, model = serve("chat", [Events(itertools.repeat(word))], prices=PRICES)
    metered(model, cost=0.1)
    with pytest.raises(LimitReached):
        model.complete(START, [])
    assert model.meter.cost == pytest.approx(0.1001)


@pytest.mark.parametrize("then", ["stall", "ping", "empty"])
def test_silence_is_charged_and_the_cost_limit_ends_it(serve, protocol, then, monkeypatch):
    monkeypatch.setattr(estimates, "_TOKENS_A_SECOND", 20_000)
    server, model = serve(protocol, [Broken(CALL, then)], prices=PRICES)
    metered(model, cost=1)
    with pytest.raises(LimitReached):
        model.complete(START, [BASH])
    assert model.meter.cost == pytest.approx(1)
    assert eventually(lambda: server.requests[0].hung_up)


@pytest.mark.parametrize(("turn", "is_billed"), [(Drop(), True), (Status(500), False)])
def test_a_request_is_billed_unless_the_server_turned_it_down(serve, turn, is_billed):
    _, model = serve("chat", [turn], prices=Prices(input=1, output=1), retries=0)
    with pytest.raises(ProviderError):
        model.complete(START, [])
    assert bool(model.meter.cost) == is_billed
