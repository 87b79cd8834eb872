"""A run's settings as its log holds them, with no secret in them."""

import os
from collections.abc import Mapping
from typing import Any

from handrail.config.settings import Settings, flatten, load_settings, validate
from handrail.errors import InputError
from handrail.secrets.redaction import MARK, JsonRedactor, Redactor


def to_log(settings: Settings, redact: Redactor) -> dict[str, Any]:
    stored = settings.model_dump(mode="json")
    redact_all = JsonRedactor(redact)
    for section in ("model", "sandbox", "agent"):
        stored[section] = redact_all(stored[section])
    # A short password is recognised only beside its name.
    for name, value in settings.sandbox.env.items():
        stored["sandbox"]["env"][name] = redact(f"{name}={value}").partition("=")[2]
    return stored


def from_log(stored: Mapping[str, Any], overrides: Mapping[str, object]) -> Settings:
    """Rebuild a run's settings.

    A redacted value must be supplied again, by `overrides`, the user's file or a variable.
    """
    settings = validate(stored, overrides)
    values = flatten(settings.model_dump(exclude={"prompts"}))
    if not (redacted := [key for key, value in values.items() if MARK in str(value)]):
        return settings
    known = flatten(load_settings().model_dump())
    known = {f"sandbox.env.{name}": value for name, value in os.environ.items()} | known
    for key in redacted:
        if not known.get(key):
            raise InputError(
                f"{key} holds a secret, so it was not stored; give it again with --set"
            )
    return settings.override({key: known[key] for key in redacted})
