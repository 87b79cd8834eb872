"""Builds the settings of a run from a preset, the user's file and overrides."""

import difflib
import functools
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import platformdirs
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from handrail.config.agent import AgentSettings, Demonstration, Limits, PromptPart, Prompts
from handrail.config.interface import InterfaceSettings
from handrail.config.model import ModelSettings, inherited
from handrail.config.sandbox import SandboxSettings
from handrail.config.section import Section
from handrail.errors import InputError, trying_to

PRESETS = Path(__file__).parent / "presets"
_MOST_FILE_BYTES = 1 << 20
_Section = TypeVar("_Section", bound=Section)


class Settings(Section):
    preset: str
    model: ModelSettings
    sandbox: SandboxSettings
    interface: InterfaceSettings
    agent: AgentSettings
    limits: Limits
    prompts: Prompts

    def override(self, overrides: Mapping[str, object]) -> "Settings":
        return validate(self.model_dump(), overrides)


def preset_names() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.toml"))


def user_file() -> Path:
    return platformdirs.user_config_path("handrail") / "config.toml"


def load_settings(
    preset: str | os.PathLike[str] = "default", overrides: Mapping[str, object] | None = None
) -> Settings:
    """Later wins: a built-in preset, the user's file, a preset's file, then dotted `overrides`."""
    built_in, own = _layers(preset)
    data: dict[str, Any] = {name: {} for name in Settings.model_fields}
    for layer in (*built_in, *own):
        data = _with_layer(data, layer)
    return validate(data | {"preset": Path(preset).stem}, overrides or {})


def keys_set_by_user(preset: str, overrides: Mapping[str, object]) -> set[str]:
    """The dotted keys that the user's files or `overrides` set, rather than a built-in preset."""
    _, own = _layers(preset)
    return {key for layer in (*own, overrides) for key in flatten(layer)}


def field_defaults() -> dict[str, object]:
    """The value of each setting where no preset sets it, as JSON, by its dotted key."""
    return {
        key: to_jsonable_python(field.get_default(call_default_factory=True))
        for key, field in _fields(Settings)
        if not field.is_required()
    }


@functools.cache
def built_in_values(preset: str) -> dict[str, object]:
    """What a built-in preset makes of each setting, by its dotted key. No user's file counts."""
    values = field_defaults()
    for layer in _layers(preset, with_user_file=False)[0]:
        values |= flatten(layer)
    return values


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, object]:
    """Nested tables as one, with dotted keys."""
    flat: dict[str, object] = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def parse_assignments(assignments: list[str]) -> dict[str, object]:
    """Read KEY=VALUE pairs. A value is TOML where it parses as that, and otherwise text."""
    overrides: dict[str, object] = {}
    fields = dict(_fields(Settings))
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, and got {assignment!r}")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = None if text.lower() == "none" else text
        annotation = fields[key].annotation if key in fields else None
        takes_text = str in (annotation, *get_args(annotation)) or key.startswith("sandbox.env.")
        if takes_text and isinstance(value, int | float):
            value = text
        # guard=none names a choice, where limits.cost=none lifts a limit.
        overrides[key] = "none" if value is None and "none" in get_args(annotation) else value
    return overrides


def validate(data: Mapping[str, Any], overrides: Mapping[str, object]) -> Settings:
    layer: dict[str, Any] = {}
    for key, value in overrides.items():
        for part in reversed(key.split(".")):
            nested = {part: value}
            value = nested
        layer = _merge(layer, nested)
    return _checked(Settings, _with_plain_prompts(_with_layer(data, layer)))


def _with_layer(data: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    model = data.get("model")
    changes = layer.get("model")
    if isinstance(model, Mapping) and isinstance(changes, Mapping):
        data = {**data, "model": inherited(model, changes)}
    return _merge(data, layer)


def _with_plain_prompts(data: Mapping[str, Any]) -> Mapping[str, Any]:
    """Turn the prompts that are written in parts into text, for the commands on offer."""
    written = data.get("prompts")
    if not isinstance(written, Mapping):
        return data
    interface = _checked(InterfaceSettings, data.get("interface"), "interface")
    offered = set(interface.commands)
    if interface.guard != "none":
        offered.add("guard")
    prompts = dict(written)
    if isinstance(parts := prompts.get("task"), list):
        checked = [_checked(PromptPart, part, "prompts.task") for part in parts]
        prompts["task"] = "".join(part.text for part in checked if part.is_kept(offered))
    if isinstance(table := prompts.get("demonstration"), Mapping):
        demonstration = _checked(Demonstration, table, "prompts.demonstration")
        prompts["demonstration"] = demonstration.as_text(offered, str(prompts.get("state")))
    return {**data, "prompts": prompts}


def _checked(section: type[_Section], data: object, *location: str) -> _Section:
    try:
        return section.model_validate(data)
    except ValidationError as error:
        raise InputError(_explain(error, location)) from None


def _layers(
    preset: str | os.PathLike[str], with_user_file: bool = True
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The built-in layers of a preset, and the user's own. In each list, later ones win."""
    built_in: list[dict[str, Any]] = []
    own: list[dict[str, Any]] = []
    seen = set()
    folder = Path()
    name = os.fspath(preset)
    while True:
        is_built_in = name in preset_names()
        file = PRESETS / f"{name}.toml" if is_built_in else folder / Path(name).expanduser()
        if not os.path.isfile(file):
            raise InputError(
                f"no preset or file is named {name}; the presets are {', '.join(preset_names())}"
            )
        if file.resolve() in seen:
            raise InputError(f"{file} extends itself")
        seen.add(file.resolve())
        layer = _read(file)
        base = layer.pop("extends", None if is_built_in else "default")
        (built_in if is_built_in else own).insert(0, layer)
        if base is None:
            personal = [_read(user_file())] if with_user_file and user_file().is_file() else []
            return built_in, personal + own
        folder = file.parent
        name = str(base)


def _read(file: Path) -> dict[str, Any]:
    with trying_to(f"read {file}"):
        if file.stat().st_size > _MOST_FILE_BYTES:
            raise InputError(f"{file} is over 1 MB, the limit for settings")
        return parse_toml(file, file.read_bytes())


def parse_toml(file: Path, content: bytes) -> dict[str, Any]:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file} is not valid TOML: {error}") from None


def _merge(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in layer.items():
        both_tables = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _merge(base[key], value) if both_tables else value
    return merged


def _fields(section: type[Section], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in section.model_fields.items():
        yield prefix + name, field
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                yield from _fields(kind, f"{prefix}{name}.")


def _explain(error: ValidationError, location: tuple[str, ...]) -> str:
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    key = ".".join(map(str, (*location, *problem["loc"])))
    known = [name for name, _ in _fields(Settings)]
    if problem["type"] == "extra_forbidden":

        def similarity(name: str) -> float:
            pairs = [(key, name), (key.rpartition(".")[2], name.rpartition(".")[2])]
            return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs)

        return f"unknown setting {key}; the nearest known one is {max(known, key=similarity)}"
    example = next((name for name in known if name.startswith(f"{key}.")), None)
    if problem["type"] == "model_type" and example:
        return f"{key} is a group of settings; name one of them, such as {example}"
    if problem["type"] == "missing":
        return f"the setting {key} is missing"
    message = problem["msg"].removeprefix("Value error, ")
    return f"bad value for {key} ({problem['input']!r:.60}): {message[0].lower()}{message[1:]}"
