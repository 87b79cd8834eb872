"""Handrail lets a language model fix real issues in real repositories."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from handrail.version import __version__ as __version__

if TYPE_CHECKING:
    from handrail.aci.command import Text as Text
    from handrail.aci.command import command as command
    from handrail.aci.computer import Observation as Observation
    from handrail.aci.context import CommandError as CommandError
    from handrail.aci.context import Context as Context
    from handrail.checks.evidence import Evidence as Evidence
    from handrail.episode.listener import Cancel as Cancel
    from handrail.errors import HandrailError as HandrailError
    from handrail.errors import InputError as InputError
    from handrail.errors import SandboxError as SandboxError
    from handrail.runs.result import Result as Result
    from handrail.serving.api import fix as fix
    from handrail.serving.api import fork as fork
    from handrail.serving.api import resume as resume
    from handrail.serving.api import start as start
    from handrail.serving.checking import check as check
    from handrail.serving.handle import Run as Run
    from handrail.serving.training import Environment as Environment
    from handrail.serving.workspace import Workspace as Workspace

# Loaded on first use, so that the command line starts at once.
_HOMES = {
    "Cancel": "episode.listener",
    "CommandError": "aci.context",
    "Context": "aci.context",
    "Environment": "serving.training",
    "Evidence": "checks.evidence",
    "HandrailError": "errors",
    "InputError": "errors",
    "Observation": "aci.computer",
    "Result": "runs.result",
    "Run": "serving.handle",
    "SandboxError": "errors",
    "Text": "aci.command",
    "Workspace": "serving.workspace",
    "check": "serving.checking",
    "command": "aci.command",
    "fix": "serving.api",
    "fork": "serving.api",
    "resume": "serving.api",
    "start": "serving.api",
}

if not TYPE_CHECKING:  # or a type checker would let any misspelt name pass
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'handrail' has no attribute {name!r}")
        return getattr(import_module(f"handrail.{_HOMES[name]}"), name)
