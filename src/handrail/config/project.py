"""A project's own .handrail.toml, which counts only once the user has trusted its content."""

import hashlib
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from handrail.config.settings import flatten, load_settings, parse_toml
from handrail.errors import InputError, trying_to
from handrail.printable import visible
from handrail.storage import open_private, trust_folder

FILE_NAME = ".handrail.toml"
_SETTINGS = {
    "test": "agent.tests",
    "setup": "sandbox.setup",
    "services": "sandbox.services",
    "allow_ports": "sandbox.allow_ports",
}
_MOST_BYTES = 1 << 16


def with_project(folder: Path, overrides: Mapping[str, object]) -> dict[str, object]:
    """The project's settings, with `overrides` winning over them."""
    file = folder / FILE_NAME
    if not os.path.lexists(file):
        return dict(overrides)
    try:
        content = read(file)
    except InputError as error:
        _warn(f"{FILE_NAME} is ignored: {error}")
        return dict(overrides)
    trusted = _trusted_digest(folder)
    if trusted != _digest(content):
        why = "it has changed since you trusted it" if trusted else "you have not trusted it"
        _warn(f"{file} is ignored, since {why}. Read it, and then run: handrail trust")
        return dict(overrides)
    given = flatten(overrides)
    return {k: v for k, v in parse(file, content).items() if k not in given} | dict(overrides)


def _warn(text: str) -> None:
    logging.getLogger("handrail").warning(visible(text))  # by default, to standard error


def read(file: Path) -> bytes:
    if file.is_symlink() or not file.is_file():
        raise InputError(f"{file} is not a plain file" if file.exists() else f"there is no {file}")
    with trying_to(f"read {file}"), file.open("rb") as stream:
        content = stream.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise InputError(f"{file} is over the limit of {_MOST_BYTES >> 10} kB")
    return content


def parse(file: Path, content: bytes) -> dict[str, object]:
    """As dotted settings."""
    table = parse_toml(file, content)
    if unknown := table.keys() - _SETTINGS.keys():
        raise InputError(f"{file} has {min(unknown)}, and may hold only {', '.join(_SETTINGS)}")
    settings = {
        _SETTINGS[key]: value if key == "setup" or isinstance(value, list) else [value]
        for key, value in table.items()
    }
    try:
        load_settings("default", settings)
    except InputError as error:
        raise InputError(f"{file} cannot be used: {error}") from None
    return settings


def trust(folder: Path, content: bytes) -> None:
    if _is_within_reach(folder):
        raise InputError(
            f"trust is kept in {trust_folder()}, where a patch to {folder} could write"
        )
    with open_private(_record(folder)) as record:
        record.write(_digest(content))


def _trusted_digest(folder: Path) -> str | None:
    record = _record(folder)
    if record.is_file() and not _is_within_reach(folder):
        return record.read_text("ascii", "replace")
    return None


def _is_within_reach(folder: Path) -> bool:
    return trust_folder().resolve().is_relative_to(folder)


def _record(folder: Path) -> Path:
    return trust_folder() / _digest(os.fsencode(folder))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
