"""The settings of a session's checks."""

import logging.handlers
from collections.abc import Mapping
from pathlib import Path

from handrail.config.project import with_project
from handrail.config.settings import Settings, load_settings

# The hook runs unasked in every repository, so the user's general settings may not open it up.
_CLOSED: dict[str, object] = {
    "sandbox.network": False,
    "sandbox.in_place": False,
    "sandbox.setup": None,
    "sandbox.services": [],
    "sandbox.allow_ports": [],
}


def project_overrides(folder: Path) -> tuple[dict[str, object], str]:
    """The settings that a session keeps to, and why the project's file is ignored, if it is."""
    warnings = logging.handlers.BufferingHandler(capacity=100)
    logger = logging.getLogger("handrail")
    logger.addHandler(warnings)
    try:
        overrides = with_project(folder, {})
    finally:
        logger.removeHandler(warnings)
    overrides["agent.tests"] = list(load_settings("default", overrides).agent.tests)
    return overrides, " ".join(each.getMessage() for each in warnings.buffer)


def confined_settings(overrides: Mapping[str, object]) -> Settings:
    settings = load_settings("default", {**_CLOSED, **overrides})
    if settings.sandbox.kind == "host":
        return settings.override({"sandbox.kind": "auto"})
    return settings
