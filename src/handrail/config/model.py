"""The [model] settings."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import (
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from handrail.config.section import Section

REPLAY = "replay/"  # the start of a name that stands for a recorded run


class Prices(Section):
    """US dollars for a million tokens."""

    input: NonNegativeFloat
    """For input that is neither read from the cache nor written to it."""
    output: NonNegativeFloat
    """For output."""
    cached: NonNegativeFloat | None = None
    """For input read from the cache. As `input` when unset."""
    written: NonNegativeFloat | None = None
    """For input written to the cache. As `input` when unset."""
    reasoning: NonNegativeFloat | None = None
    """For reasoning. As `output` when unset."""


class ModelSettings(Section):
    name: str | None = None
    """PROVIDER/MODEL. When unset, the API key in the environment decides."""
    base_url: str | None = None
    """The server's address, if it is not the provider's own."""
    api_key_env: str | None = None
    """The environment variable that holds the API key."""
    api: Literal["messages", "responses", "chat"] | None = None
    """The protocol to speak, if it is not the provider's usual one."""
    temperature: NonNegativeFloat | None = None
    """The sampling temperature. Not sent when unset."""
    top_p: PositiveFloat | None = None
    """The threshold for nucleus sampling. Not sent when unset."""
    max_output_tokens: PositiveInt | None = None
    """The most tokens in one reply, reasoning included."""
    context_window: PositiveInt | None = None
    """The tokens that the model can take in. From the price table when unset."""
    prices: Prices | None = None
    """What tokens cost. From the price table when unset."""
    retries: NonNegativeInt = 6
    """Further attempts at a request that failed."""
    timeout: PositiveFloat = 600
    """Seconds to wait for a reply, or for more of a streamed one."""
    extra_body: dict[str, JsonValue] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Fields added to every request."""

    @field_validator("extra_body")
    @classmethod
    def _leaves_the_conversation_alone(cls, fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in ("messages", "input", "system", "tools"):
            if name in fields:
                raise ValueError(f"{name} is Handrail's to set")
        if fields.get("stream", False) is not False:
            raise ValueError("stream can only be set to false")
        return fields


def inherited(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The stored [model] settings that still apply once `changes` are made.

    A key belongs to its server, and prices to their model. Another server is not taken to be free.
    """
    kept, changed = dict(stored), {**stored, **changes}
    before, after = _server(stored), _server(changed)
    if after not in (None, before) and (before or changed.get("base_url")):
        kept.pop("api_key_env", None)
        if isinstance(prices := kept.get("prices"), Mapping) and not any(prices.values()):
            del kept["prices"]
    if stored.get("name") not in (None, changed.get("name")):
        kept.pop("prices", None)
    return kept


def _server(settings: Mapping[str, Any]) -> str | None:
    """The base URL, or else the provider that the model's name begins with."""
    if url := settings.get("base_url"):
        return str(url).strip().rstrip("/")
    provider = str(settings.get("name")).partition("/")[0]
    return provider if provider in ("anthropic", "openai", "bedrock", "vertex", "azure") else None
