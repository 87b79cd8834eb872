"""The commands, flags, presets and settings that the code offers and the manual shows.

`python -m tests.promises.surface` adds any new ones to surface.txt.
"""

import io
import re
from contextlib import redirect_stdout, suppress
from pathlib import Path

from handrail.aci import catalogue
from handrail.cli import main
from handrail.config.settings import Settings, _fields, load_settings, preset_names

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("surface.txt")


def manual_words():
    """The words that the user's manual sets as code."""
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    text = "\n".join(page.read_text() for page in pages if page.name != "architecture.md")
    code = re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL)
    return set(re.findall(r"[\w-]+", " ".join(code)))


def is_shown(line, words):
    return re.split(r"[ .]", line.removesuffix(" VALUE"))[-1] in words


def command_lines(*words):
    """Read from `--help`, as a user would."""
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        main([*words, "--help"])
    name, text = " ".join(["handrail", *words]), printed.getvalue()
    yield name
    usage = text.partition("\n\n")[0]
    for flag, value in re.findall(r"(--[\w-]+)(\s+\[?[A-Z{])?", usage):
        yield f"{name} {flag} VALUE" if value else f"{name} {flag}"
    for verb in re.findall(r"^    ([a-z]+)\b", text, re.MULTILINE):
        yield from command_lines(*words, verb)


def interface_lines():
    yield from (f"setting {key}" for key, _ in _fields(Settings) if "." in key)
    for preset in preset_names():
        yield f"preset {preset}"
        yield from (f"action {name}" for name in catalogue.choose(load_settings(preset).interface))


def offered():
    return {*command_lines(), *interface_lines()}


def pinned():
    return set(PINNED.read_text().splitlines())


def documented():
    words = manual_words()
    return {line for line in offered() if is_shown(line, words)}


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | documented())))
