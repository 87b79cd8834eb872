"""Replies as they come: shown, stopped, retried and billed."""

import itertools
import json
import socket
import threading
from dataclasses import replace

import pytest

from handrail.config.model import Prices
from handrail.errors import Cancelled, ProviderError
from handrail.messages import Usage
from handrail.models import estimates
from tests.models.conversation import BASH, LS, START, converse, history, metered
from tests.servers import Broken, Events, Raw, Say, Status
from tests.support import eventually

SAID = Say("Größe matters here.", [LS, ("bash", {"command": "echo 'a  b'"})], "I think so.")
KEY = "dummy-key-0123456789"
ERRORS = {
    "messages": {"type": "error", "error": {"type": "overloaded_error", "message": KEY}},
    "responses": {"type": "error", "code": "server_error", "message": KEY},
    "chat": {"error": {"code": "server_error", "message": KEY}},
}


def shown(deltas, is_reasoning=False):
    return "".join(delta.text for delta in deltas if delta.is_reasoning == is_reasoning)


def chunks(*deltas, finish="stop"):
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return Events([*events, {"choices": [{"finish_reason": finish}]}, "data: [DONE]\n\n"])


def test_a_streamed_reply_equals_a_whole_one(serve, protocol):
    said, seen = replace(SAID, usage=Usage(900, 500, 100, 40, 7)), []
    for streams in (True, False):
        _, model = serve(protocol, [said], streams=streams)
        reply = model.complete(START, [BASH])
        calls = [(call.name, json.loads(call.arguments)) for call in reply.calls]
        seen.append((reply.text, calls, reply.reasoning, reply.usage, reply.estimated))
    assert seen == [(said.text, said.calls, said.thinking, said.usage, False)] * 2


def test_text_and_thinking_are_passed_on_before_the_reply_ends(serve, protocol):
    rest, deltas, early = threading.Event(), [], []
    _, model = serve(protocol, [Broken(SAID, then=rest)])

    def see(delta):
        deltas.append(delta)
        if not delta.is_reasoning and not rest.is_set():
            early.append((delta.text, threading.current_thread()))
            rest.set()

    model.on_delta = see
    model.complete(START, [BASH])
    assert early == [("Größe ", threading.current_thread())]
    assert (shown(deltas), shown(deltas, True)) == (SAID.text, SAID.thinking)


def test_streams_share_one_connection(serve, protocol):
    server, model = serve(protocol, lambda _: SAID)
    for _ in range(3):
        model.complete(START, [BASH])
    assert len({request.port for request in server.requests}) == 1


@pytest.mark.parametrize("then", ["drop", "end", "stall", "ping", "empty", "error", "garbage"])
def test_a_broken_stream_is_billed_and_retried(serve, protocol, then, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    turn = Broken(SAID, ERRORS[protocol] if then == "error" else then)
    if then == "garbage":
        turn = Events([{"type": "a"}, 'event: a\ndata: {"half\n\n'])
    server, model = serve(
        protocol,
        [turn, Say("Done.", usage=Usage(input=5, output=1))],
        prices=Prices(input=1e6, output=1e6),
        api_key_env="MINE",
        timeout=1 if then in ("stall", "ping", "empty") else 60,
    )
    bills, told = metered(model), []
    model.on_retry = told.append
    reply = model.complete(START, [BASH])
    assert (reply.text, reply.calls, reply.cost) == ("Done.", (), 6)
    assert server.requests[0].raw == server.requests[1].raw
    [bill], [note] = bills, told
    assert bill.estimated and bill.cost == bill.usage.input + bill.usage.output
    assert bill.usage.input >= len(server.requests[0].raw) // 4
    assert bill.usage.output >= (0 if then == "garbage" else 6)
    assert KEY not in note


def test_a_broken_stream_is_billed_by_the_servers_count_where_there_is_one(serve):
    lost = Broken(replace(SAID, usage=Usage(input=9000, cached=8000)))
    _, model = serve("messages", [lost, Say("Done.", usage=Usage(input=5, output=1))])
    bills = metered(model)
    model.complete(START, [])
    assert [(bill.usage.input, bill.usage.cached) for bill in bills] == [(9000, 8000)]


def test_thinking_that_was_not_shown_is_billed_by_its_time():
    assert estimates.unfinished_output(size=30, seconds=60) == 3000


def test_an_error_before_any_text_is_not_billed(serve, protocol):
    _, model = serve(protocol, [Events([ERRORS[protocol]]), Say("Done.", usage=Usage(5, output=1))])
    model.complete(START, [])
    assert model.meter.tokens == 6


def test_a_lasting_error_in_a_stream_is_not_retried(serve, protocol):
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": "Never."}}
    _, model = serve(protocol, [Broken(SAID, error)])
    with pytest.raises(ProviderError, match="Never"):
        model.complete(START, [])


@pytest.mark.parametrize(
    "turn", [Broken(SAID, "stall"), Say("Late.", delay=300)], ids=["text", "none"]
)
def test_another_thread_stops_a_reply_and_the_model_can_be_asked_again(serve, protocol, turn):
    server, model = serve(protocol, [turn, Say("Done.")])
    stop, bills = threading.Event(), metered(model)
    model.should_stop = stop.is_set
    threading.Thread(target=lambda: (eventually(lambda: server.requests), stop.set())).start()
    with pytest.raises(Cancelled):
        model.complete(START, [])
    assert len(bills) == 1 and bills[0].usage.input
    stop.clear()
    assert model.complete(START, []).text == "Done."


def test_an_interrupt_hangs_up_and_is_billed(serve, protocol):
    server, model = serve(protocol, [Broken(Say("Only this."), "stall")])

    def interrupt(_):
        raise KeyboardInterrupt

    model.on_delta = interrupt
    bills = metered(model)
    with pytest.raises(KeyboardInterrupt):
        model.complete(START, [])
    assert eventually(lambda: server.requests[0].hung_up)
    assert bills[0].usage.output


def test_a_request_stopped_while_it_connects_is_neither_sent_nor_billed(
    serve, protocol, monkeypatch
):
    server, model = serve(protocol, [])
    stop, resolve = threading.Event(), socket.getaddrinfo

    def slowly(*arguments):
        stop.set()
        assert eventually(lambda: model._endpoint.watchdog.verdict)
        return resolve(*arguments)

    monkeypatch.setattr(socket, "getaddrinfo", slowly)
    model.should_stop = stop.is_set
    bills = metered(model)
    with pytest.raises(Cancelled):
        model.complete(START, [])
    assert (server.requests, bills) == ([], [])


def test_a_whole_reply_is_kept_if_the_stream_then_stalls(serve, monkeypatch):
    monkeypatch.setattr("handrail.models.endpoint._CLOSING_SECONDS", 0.1)
    end = {"choices": [{"delta": {"content": "Done."}, "finish_reason": "stop"}]}
    _, model = serve("chat", [Events(itertools.chain([end], itertools.repeat(": ping\n\n")))])
    assert model.complete(START, []).text == "Done."


def test_a_stream_without_end_is_cut_off(serve):
    chunk = {"choices": [{"delta": {"content": "again " * 5000}}]}
    reply = serve("chat", [Events(itertools.repeat(chunk))])[1].complete(START, [])
    assert reply.cut_off and reply.usage.output > 300_000


@pytest.mark.parametrize(
    "refusal",
    [
        Status(400, message="Your organization must be verified to stream this model."),
        Status(500, message="Cannot use tools with stream"),
        Status(501, message="Streaming is not implemented"),
    ],
    ids=["400", "500", "501"],
)
def test_a_server_that_refuses_to_stream_is_asked_once(serve, protocol, refusal):
    server, model = serve(protocol, lambda body: refusal if body.get("stream") else SAID)
    converse(model, 2)
    assert [request.body.get("stream") for request in server.requests] == [True, None, None]


def test_a_server_that_refuses_only_the_options_still_streams(serve):
    refusal = Raw({"detail": [{"loc": ["body", "stream_options"], "msg": "Extra inputs"}]}, 422)
    server, model = serve("chat", lambda body: refusal if "stream_options" in body else SAID)
    assert model.complete(START, [BASH]).estimated and server.requests[1].body["stream"]


def test_a_server_whose_streams_never_finish_is_asked_for_whole_replies(serve, protocol):
    _, model = serve(protocol, lambda body: Events([]) if body.get("stream") else SAID)
    assert model.complete(START, [BASH]).text == SAID.text


def test_a_stream_under_the_wrong_content_type_is_read(serve):
    chunk = {"choices": [{"delta": {"content": "Done."}, "finish_reason": "stop"}]}
    _, model = serve("chat", [Raw(f"data: {json.dumps(chunk)}\n\n", content_type="text/plain")])
    assert model.complete(START, []).text == "Done."


@pytest.mark.parametrize(
    "extra", [{"stream": False}, {"logprobs": True}, {"return_token_ids": True}]
)
def test_some_requests_are_not_streamed(serve, extra):
    server, model = serve("chat", [SAID], extra_body=extra)
    assert model.complete(START, [BASH]).text == SAID.text
    assert not server.requests[0].body.get("stream")


def call(command="", name="bash", **more):
    return {"function": {"name": name, "arguments": command}, **more}


A, B = '{"command": "a"}', '{"command": "b"}'
CALLS = {
    "no index": [call(A, id="1"), call(B[:5], id="2"), call(B[5:], None)],
    "no index or id": [call(A, id=""), call(B, id="")],
    "one index": [call(A, id="1", index=0), call(B, id="2", index=0)],
    "repeated name": [call(A[:5], id="1", index=0), call(A[5:], id="1", index=0), call(B, index=1)],
    "interleaved": [call(id="1", index=0), call(B, id="2", index=1), call(A, "", id="", index=0)],
    "parsed": [call({"command": "a"}, id="1"), call({"command": "b"}, id="2")],
}


@pytest.mark.parametrize("form", CALLS)
def test_each_way_of_streaming_two_calls(serve, form):
    _, model = serve("chat", [chunks(*({"tool_calls": [part]} for part in CALLS[form]))])
    calls = model.complete(START, [BASH]).calls
    assert [(c.name, json.loads(c.arguments)["command"]) for c in calls] == [
        ("bash", "a"),
        ("bash", "b"),
    ]


@pytest.mark.parametrize("comes_apart", [False, True])
def test_geminis_signature_goes_back_on_its_own_call(serve, comes_apart):
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    first = [call(A, id="1"), signed] if comes_apart else [call(A, id="1", **signed)]
    turn = chunks(*({"tool_calls": [part]} for part in [*first, call(B, id="2")]))
    server, model = serve("chat", [turn, Say("Done.")], name="openai/gemini-3-pro")
    converse(model, 2)
    sent = history(server.requests[1])[2]["tool_calls"]
    assert [each.get("extra_content") for each in sent] == [signed["extra_content"], None]


def test_openrouters_pieces_of_reasoning_go_back_as_whole_blocks(serve):
    text, secret = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted"}
    parts = [text | {"text": "I "}, text | {"text": "see."}, text | {"signature": "s"}]
    parts += [secret | {"data": "x"}, secret | {"data": "y"}]
    turn = chunks(*({"reasoning_details": [part]} for part in parts), {"content": "Yes."})
    server, model = serve("chat", [turn, Say("Done.")])
    converse(model, 2)
    whole = [text | {"text": "I see.", "signature": "s"}, *parts[3:]]
    assert history(server.requests[1])[2]["reasoning_details"] == whole
