"""What is asked of each model's reasoning and sampling."""

from contextlib import closing

import pytest

from handrail.config.model import ModelSettings
from tests.models.conversation import START, connect
from tests.servers import Raw, Say, Status

ADAPTIVE = {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(
    ("name", "settings", "thinking", "cap"),
    [
        ("claude-sonnet-5-5", {}, ADAPTIVE, 64_000),
        ("claude-opus-4-6", {}, ADAPTIVE, 64_000),
        ("claude-haiku-4-5-20251001", {}, {"type": "enabled", "budget_tokens": 16_000}, 64_000),
        ("claude-haiku-4-5", {"max_output_tokens": 8000}, None, 8000),
        ("claude-haiku-4-5", {"extra_body": {"max_tokens": 8000}}, None, 8000),
        ("claude-opus-4-6", {"temperature": 0}, None, 64_000),
        ("claude-opus-4-1", {}, None, 20_000),
        ("qwen3", {}, None, 20_000),
    ],
)
def test_claude_is_asked_to_think_as_far_as_it_can(serve, name, settings, thinking, cap):
    server, model = serve("messages", [Say("Done.")], name=f"anthropic/{name}", **settings)
    model.complete(START, [])
    body = server.requests[0].body
    assert (body.get("thinking"), body["max_tokens"]) == (thinking, cap)


@pytest.mark.parametrize(
    ("protocol", "field", "words"),
    [
        ("messages", "thinking", "thinking.display: Extra inputs are not permitted"),
        ("responses", "reasoning", "You must be verified to generate reasoning summaries."),
    ],
)
def test_refused_summaries_are_done_without(serve, protocol, field, words):
    refusal = Status(400, message=words)
    _, model = serve(protocol, lambda body: refusal if field in body else Say("Done."))
    assert model.complete(START, []).text == "Done."


@pytest.mark.parametrize("settings", [{}, {"temperature": 0}, {"extra_body": {"top_k": 5}}])
def test_sampling_goes_with_the_version_of_messages_that_takes_it(serve, monkeypatch, settings):
    server, _ = serve("messages", [Say("Done.")])
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    with closing(connect(ModelSettings(name="anthropic/claude-sonnet-4-6", **settings))) as model:
        model.complete(START, [])
    assert (server.requests[0].headers["anthropic-version"] == "2023-06-01") == bool(settings)


@pytest.mark.parametrize(("temperature", "notes"), [(None, 1), (0, 0)])
def test_the_user_hears_once_that_ollama_has_chosen_the_temperature(serve, temperature, notes):
    answer = {"system_fingerprint": "fp_ollama", "choices": [{"message": {"content": "Done."}}]}
    server, model = serve("chat", lambda _: Raw(answer), temperature=temperature)
    model.on_retry = (told := []).append
    for _ in range(2):
        model.complete(START, [])
    assert ["model.temperature" in note for note in told] == [True] * notes
    assert server.requests[0].body.get("temperature") == temperature
