import re

import pytest

from tests.scripting import bash, events_of, fix_with, sent
from tests.servers import PROTOCOLS

CACHE_PRICES = {"input": 1, "cached": 0.1, "written": 1.25, "output": 1}
OLD_CLAUDE = {"model": "anthropic/claude-sonnet-4-5"}


def long_outputs(count, **more):
    return [bash(f"seq {n}000 {n}900", **more) for n in range(1, count + 1)]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_masking_comes_in_batches_and_the_text_stays_readable(project, protocol, sandbox):
    script = iter([*long_outputs(22, thinking="Hm."), None, bash("submit")])

    def reply(body):
        return next(script) or bash(f"head -1 {re.search(r'lines, in (.*?txt)', str(body))[1]}")

    # The newest models lose their reasoning when the history changes.
    server = {"messages": OLD_CLAUDE, "responses": {"model": "openai/gpt-5.2"}}.get(protocol, {})
    result, _ = fix_with(
        reply, project, protocol, sandbox=sandbox, server=server, model__prices=CACHE_PRICES
    )
    batches = [len(event.replace) for event in events_of(result.run, "rewritten")]
    assert batches
    assert min(batches) >= 5
    assert events_of(result.run, "observed")[-2].text == "1000"


def test_masking_that_would_not_pay_back_is_left(project):
    dear_writes = CACHE_PRICES | {"cached": 0.001}
    result, _ = fix_with([*long_outputs(22), bash("submit")], project, model__prices=dear_writes)
    assert not events_of(result.run, "rewritten")


def test_bound_reasoning_is_given_up_only_for_room(project):
    script = [*long_outputs(22, thinking="Hm."), bash("submit")]
    newest = {"model": "anthropic/claude-opus-5-5"}
    result, _ = fix_with(script, project, "messages", server=newest, model__prices=CACHE_PRICES)
    assert not events_of(result.run, "rewritten")
    result, server = fix_with(
        script, project, "messages", server=newest, model__context_window=20_000
    )
    assert result.stop_reason == "submitted"
    assert "Old output hidden" in sent(server)
    assert max(len(request.raw) // 4 for request in server.requests) < 20_000
