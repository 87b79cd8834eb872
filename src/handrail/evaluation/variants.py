"""Names that stand for several presets, and `default` with one feature switched off."""

from collections.abc import Mapping, Sequence

from handrail.config.settings import Settings, keys_set_by_user, load_settings
from handrail.errors import InputError

ABLATIONS = (
    "paper",
    "paper-no-lint",
    "paper-no-edit",
    "paper-iterative-search",
    "paper-no-search",
    "paper-30-lines",
    "paper-whole-file",
    "paper-full-history",
    "paper-no-demo",
)
_WITHOUT = "default-no-"
# Features that are a choice, and not a switch or a command.
_CHOICES: dict[str, dict[str, object]] = {
    "guard": {"interface.guard": "none"},
    "dialects": {"interface.dialect": "lines"},
    "masking": {"agent.history": "full"},
}
_DIALECT_COMMANDS = ("str_replace_editor", "str_replace_based_edit_tool", "apply_patch")


def features() -> dict[str, dict[str, object]]:
    """What `default` has beyond `paper`, each with the settings that switch it off."""
    default = load_settings("default")
    paper = load_settings("paper")
    found = dict(_CHOICES)
    for section in ("interface", "agent"):
        for key, value in getattr(default, section):
            if value is True and getattr(getattr(paper, section), key) is False:
                found[key] = {f"{section}.{key}": False}
    commands = default.interface.commands
    for name in commands:
        if name not in (*paper.interface.commands, *_DIALECT_COMMANDS):
            found[name] = {"interface.commands": [each for each in commands if each != name]}
    return {name.replace("_", "-"): changes for name, changes in found.items()}


def expand(presets: Sequence[str]) -> list[str]:
    names: list[str] = []
    for preset in presets or ["default"]:
        if preset == "features":
            names += ["default", *(_WITHOUT + name for name in features())]
        else:
            names += ABLATIONS if preset == "ablations" else [preset]
    return list(dict.fromkeys(names))


def load_variant(preset: str, overrides: Mapping[str, object]) -> Settings:
    if not _is_variant(preset):
        return load_settings(preset, overrides)
    known = features()
    if (name := preset.removeprefix(_WITHOUT)) not in known:
        raise InputError(f"default has no feature {name}; it has {', '.join(known)}")
    return load_settings("default", {**overrides, **known[name], "preset": preset})


def set_by_user(presets: Sequence[str], overrides: Mapping[str, object]) -> set[str]:
    """The dotted keys that the user's files or flags set, for any of the presets."""
    names = {"default" if _is_variant(name) else name for name in expand(presets)}
    return {key for name in names for key in keys_set_by_user(name, overrides)}


def _is_variant(preset: str) -> bool:
    return preset.startswith(_WITHOUT) and not preset.endswith(".toml")
