"""A key goes only to the server that it was named for."""

import pytest

import handrail
from handrail.cli import main
from handrail.config.settings import load_settings, user_file
from tests.models.conversation import START
from tests.scripting import bash, fix_with, model_flags, model_settings
from tests.servers import Say, ScriptedServer, Status
from tests.support import write

KEY = "dummy-key-0123456789"
STORED = 'name = "openai/a"\nbase_url = "http://one/v1"\napi_key_env = "MINE"'


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("MINE", KEY)


def store(text):
    write(user_file().parent, {user_file().name: f"[model]\n{text}"})


def got_key(server):
    return KEY in str([request.headers for request in server.requests])


@pytest.mark.parametrize(
    ("stored", "changes", "expected"),
    [
        (STORED, {"name": "openai/b"}, "MINE"),
        (STORED, {"base_url": "http://one/v1/"}, "MINE"),
        (STORED, {"api_key_env": "MINE", "base_url": "http://two/v1"}, "MINE"),
        (STORED, {"base_url": "http://two/v1"}, None),
        (STORED, {"base_url": None}, None),
        ('api_key_env = "MINE"', {"name": "openai/a"}, "MINE"),
        ('api_key_env = "MINE"', {"name": "openai/a", "base_url": "http://two/v1"}, None),
        ('api_key_env = "MINE"\nname = "openai/a"', {"name": "anthropic/b"}, None),
    ],
)
def test_a_stored_key_is_dropped_when_the_server_changes(stored, changes, expected):
    store(stored)
    overrides = {f"model.{key}": value for key, value in changes.items()}
    assert load_settings("default", overrides).model.api_key_env == expected


def test_a_presets_file_does_not_inherit_another_servers_key(tmp_path):
    store(STORED)
    write(tmp_path, {"theirs.toml": '[model]\nbase_url = "http://two/v1"'})
    assert load_settings(tmp_path / "theirs.toml").model.api_key_env is None


@pytest.mark.parametrize(
    ("price", "changes", "is_kept"),
    [
        (1, {"model.base_url": "http://two/v1"}, True),
        (0, {"model.base_url": "http://two/v1"}, False),
        (1, {"model.name": "openai/b"}, False),
    ],
)
def test_stored_prices_do_not_make_another_model_cheap(price, changes, is_kept):
    store(f"{STORED}\nprices = {{input = {price}, output = {price}}}")
    assert bool(load_settings("default", changes).model.prices) == is_kept


def test_fix_sends_no_stored_key_to_another_server(project):
    store(STORED)
    with ScriptedServer("chat", [bash("submit")]) as other:
        main(["fix", "the issue", f"--repo={project}", "--sandbox=host", *model_flags(other)])
    assert (len(other.requests), got_key(other)) == (1, False)


@pytest.mark.parametrize("command", ["resume", "fork"])
@pytest.mark.parametrize("named", [{}, {"model.api_key_env": "MINE"}])
def test_a_run_sends_its_key_to_another_server_only_if_it_is_named_again(project, command, named):
    result, first = fix_with([bash("true")], project, model__api_key_env="MINE", limits__steps=1)
    with ScriptedServer("chat", [bash("submit")]) as other:
        settings = model_settings(other) | named | {"limits.steps": 5}
        at = [1] if command == "fork" else []
        getattr(handrail, command)(result.run, *at, settings=settings)
    assert (got_key(first), len(other.requests), got_key(other)) == (True, 1, bool(named))


def test_a_redirect_to_another_server_does_not_carry_the_key(serve, protocol):
    other, _ = serve(protocol, [Say("Done.")])
    path = {"messages": "/v1/messages", "responses": "/responses", "chat": "/chat/completions"}
    moved = Status(307, headers={"Location": other.url + path[protocol]})
    first, model = serve(protocol, [moved], api_key_env="MINE")
    assert model.complete(START, []).text == "Done."
    assert (got_key(first), got_key(other)) == (True, False)


def test_a_server_that_speaks_messages_gets_the_key_in_one_header_that_it_reads(serve):
    server, model = serve("messages", [Status(401), Say("A."), Say("B.")], api_key_env="MINE")
    assert [model.complete(START, []).text for _ in "AB"] == ["A.", "B."]
    carriers = [
        [name for name, value in r.headers.items() if KEY in value] for r in server.requests
    ]
    assert carriers == [["authorization"], ["x-api-key"], ["x-api-key"]]
