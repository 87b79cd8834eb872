import genai_prices
import pytest

from handrail.config.model import ModelSettings, Prices
from handrail.messages import Usage
from handrail.models.prices import cost, look_up
from tests.models.conversation import START, connect
from tests.servers import Say


@pytest.mark.parametrize("tokens", [1000, 272_000, 272_001])
def test_listed_prices_bill_as_the_table_itself_does(serve, protocol, tokens):
    name = "anthropic/claude-sonnet-4-5" if protocol == "messages" else "openai/gpt-6.2-sol"
    usage = Usage(input=tokens, cached=700, written=200, output=50, reasoning=20)
    _, model = serve(protocol, [Say("Done.", usage=usage)], name=name)
    theirs = genai_prices.Usage(
        input_tokens=tokens, cache_read_tokens=700, cache_write_tokens=200, output_tokens=50
    )
    provider, _, bare = name.partition("/")
    expected = genai_prices.calc_price(theirs, bare, provider_id=provider).total_price
    assert model.complete(START, []).cost == pytest.approx(float(expected))


def test_a_hosted_service_is_found_by_its_url():
    assert look_up("deepseek-chat", "https://api.deepseek.com/v1").prices().input > 0
    assert look_up("deepseek-chat", "https://models.example/v1") is None


def test_the_users_figures_come_first(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    model = connect(ModelSettings(prices=Prices(input=7, output=9), context_window=123))
    assert (model.prices.input, model.context_window) == (7, 123)


def test_an_unset_price_falls_back_but_a_zero_does_not():
    usage = Usage(input=3_000_000, cached=1_000_000, written=1_000_000)
    assert cost(usage, Prices(input=2, output=9)) == 6
    assert cost(usage, Prices(input=2, output=9, cached=0)) == 4
