"""Says which extra to install, before any work is begun."""

import sys
from importlib.util import find_spec
from pathlib import Path

from handrail.errors import InputError


def advice(extra: str) -> str:
    install = "pip install"
    if Path(sys.prefix, "uv-receipt.toml").exists():
        install = "uv tool install"
    elif Path(sys.prefix, "pipx_metadata.json").exists():
        install = "pipx install --force"
    return f"in a clone of Handrail, {install} '.[{extra}]'"


def require(module: str, extra: str, purpose: str) -> None:
    parent = module.rpartition(".")[0]  # find_spec raises where that is missing
    if (parent and not find_spec(parent)) or not find_spec(module):
        raise InputError(f"{purpose} needs {module}: {advice(extra)}")
