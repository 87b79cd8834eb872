import os
from contextlib import ExitStack, closing

import pytest

from handrail.models import remote
from tests.models.conversation import connect
from tests.servers import PROTOCOLS, ScriptedServer


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that retries would have slept."""
    slept = []
    monkeypatch.setattr(remote, "_wait", lambda seconds, _: slept.append(seconds))
    return slept


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def serve():
    """Starts a server and connects a model to it. The test fails if a rule was broken."""
    servers = []
    with ExitStack() as stack:

        def start(protocol, script, *, name=None, context_limit=None, streams=True, **settings):
            server = ScriptedServer(
                protocol, script, model=name, context_limit=context_limit, streams=streams
            )
            servers.append(stack.enter_context(server))
            return server, stack.enter_context(closing(connect(server.settings(**settings))))

        yield start
    assert [violation for server in servers for violation in server.violations] == []
