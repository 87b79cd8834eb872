"""Orders a suite's units by how likely each is to notice a patch."""

import difflib
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from handrail.checks.sides import Sides
from handrail.checks.snapshot import Snapshot
from handrail.editing.document import Document
from handrail.editing.outline import has_outline, outline

_MOST_SOURCES = 30
_MOST_FILES_READ = 5000
_IMPORT = re.compile(
    r"""(?m)^ *(?:from \S+ )?(?:import|use) (?:\([^)]*\)|.*)|\b(?:from |require\()["'][^"']+"""
)
_LONG_TEXT = 30_000  # characters


def rank(
    units: Mapping[str, list[str]],
    sides: Sides,
    old: Snapshot,
    new: Snapshot,
    follows_imports: bool = False,
) -> list[str]:
    """Changed tests come first. Then a rare name or import counts for more than a common one.

    To follow imports, it must read every file of the changed languages.
    """
    texts = new.texts(path for paths in units.values() for path in paths)
    contents = {unit: "\n".join(texts[path] for path in paths) for unit, paths in units.items()}
    words = {unit: _words(unit) for unit in units}
    scores = dict.fromkeys(units, 0.0)

    def reward(matching: list[str], weight: float) -> None:
        for unit in matching:
            scores[unit] += weight * math.log((1 + len(units)) / len(matching))

    for path in sides.source[:_MOST_SOURCES]:
        folder, name = posixpath.split(posixpath.splitext(path)[0])
        for word in _words(name):
            reward([unit for unit in units if word in words[unit]], 1.5)
        for word in _words(folder):
            reward([unit for unit in units if word in words[unit]], 0.7)
        reward([unit for unit in units if unit.startswith(f"{folder}/")], 1)
        imports = (f"{posixpath.basename(folder)}.{name}", f"/{name}'", f'/{name}"')
        reward([u for u, text in contents.items() if any(each in text for each in imports)], 0.7)
        for symbol in _changed_symbols(path, old, new):
            reward([unit for unit, text in contents.items() if symbol in text], 1)
            reward([unit for unit in units if symbol.lower() in unit.replace("_", "")], 1)
    if follows_imports:
        for steps, importers in enumerate(_importers(sides.source[:_MOST_SOURCES], new), 1):
            reward([u for u, paths in units.items() if not importers.isdisjoint(paths)], 1 / steps)
    for unit, text in contents.items():  # a long file mentions more by chance, and takes longer
        scores[unit] /= 1 + math.log10(1 + len(text) / _LONG_TEXT)
    changed = set(sides.tests)
    return sorted(units, key=lambda unit: (changed.isdisjoint(units[unit]), -scores[unit], unit))


def _importers(changed: list[str], files: Snapshot) -> Iterator[set[str]]:
    """The files that import a changed one, then those that import these, and so on."""
    suffixes = tuple({posixpath.splitext(path)[1] for path in changed if has_outline(path)})
    paths = [path for path in files.paths if path.endswith(suffixes)]
    by_name = defaultdict(set)
    for path, text in files.texts(paths[:_MOST_FILES_READ]).items():
        for name in re.findall(r"[\w-]+", " ".join(_IMPORT.findall(text))):
            by_name[name].add(path)
    seen = set(changed)
    latest = seen
    while latest := {path for each in latest for path in by_name[_module_name(each)]} - seen:
        seen = seen | latest
        yield latest


def _module_name(path: str) -> str:
    folder, name = posixpath.split(posixpath.splitext(path)[0])
    if name in ("__init__", "index", "mod") or path.endswith(".go"):
        return posixpath.basename(folder)
    return name


def _words(path: str) -> set[str]:
    """Each is cut short, so that `deletion` meets `delete`."""
    found = (word.removesuffix("s")[:5] for word in re.findall(r"[a-z]{3,}", path.lower()))
    return set(found) - {"test", "init", "src", "index"}


def changed_tests(path: str, old: Snapshot, new: Snapshot) -> list[str]:
    """The likely ids of the tests that a patch changes. Only Python's follow from definitions."""
    names = _changed_definitions(path, old, new) if path.endswith(".py") else ()
    tests = (name for name in names if name.rpartition(".")[2].startswith("test"))
    return sorted("::".join([path, *name.split(".")]) for name in tests)


def _changed_symbols(path: str, old: Snapshot, new: Snapshot) -> set[str]:
    names = (name.rpartition(".")[2] for name in _changed_definitions(path, old, new))
    return {name.strip("_") for name in names if len(name) > 3 and not name.endswith("__")}


def _changed_definitions(path: str, old: Snapshot, new: Snapshot) -> set[str]:
    """The names of the definitions that the patch changes, and of those around them."""
    before = old.text(path)
    after = new.text(path)
    opcodes = difflib.SequenceMatcher(None, before.split("\n"), after.split("\n")).get_opcodes()
    hunks = [opcode[1:] for opcode in opcodes if opcode[0] != "equal"]
    names = _defined_around(path, before, [hunk[:2] for hunk in hunks])
    return names | _defined_around(path, after, [hunk[2:] for hunk in hunks])


def _defined_around(path: str, text: str, spans: Iterable[tuple[int, ...]]) -> set[str]:
    symbols = outline(path, Document.from_bytes(text.encode()))
    return {
        symbol.name
        for start, end in spans
        for symbol in symbols
        if symbol.first <= end and start < symbol.last
    }
