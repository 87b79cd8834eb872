"""The paths that no checkpoint may hold, and the ignore rules that checkpoints obey."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from handrail.repository.checkouts import Checkout
from handrail.repository.git import as_input, names
from handrail.repository.store import Store


class Exclusions:
    """What the user's folder ignored at the start, such as private files and dependencies.

    They stay out of checkpoints even if the model changes .gitignore. The store remembers them
    for a resumed run.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._file = store.folder / "info/excluded"
        self._paths = set(names(self._file.read_bytes())) if self._file.exists() else set()

    def covers(self, path: str) -> bool:
        while path and path not in self._paths:
            path = path.rpartition("/")[0]
        return bool(path)

    def add(self, paths: Iterable[str]) -> None:
        self._paths.update(path for path in paths if not path.endswith(("__pycache__", ".pyc")))

    def save(self, inherited_rules: bytes, built_in: Iterable[str]) -> None:
        self._file.write_bytes(as_input(sorted(self._paths)))
        rules = inherited_rules + as_rules(self._paths, built_in)
        (self._store.folder / "info/exclude").write_bytes(rules)


def as_rules(paths: Iterable[str], built_in: Iterable[str]) -> bytes:
    """Ignore rules for exactly these paths, after the `built_in` ones."""
    literal = ("/" + re.sub(r"([\\*?\[ ])", r"\\\1", path) for path in sorted(paths))
    rules = [*built_in, *(rule for rule in literal if "\n" not in rule)]
    return os.fsencode("\n".join(rules) + "\n")


def inherited_rules(checkout: Checkout, folder: Path) -> bytes:
    """The ignore rules that a subfolder inherits from its checkout, rewritten relative to it."""
    parts = folder.relative_to(checkout.folder).parts
    rules = list(_descend(checkout.private_ignore_rules(), parts))
    for depth in range(len(parts)):
        if (file := checkout.folder.joinpath(*parts[:depth], ".gitignore")).is_file():
            rules += _descend(file.read_bytes(), parts[depth:])
    return os.fsencode("\n".join(rules) + "\n")


def _descend(text: bytes, folders: tuple[str, ...]) -> Iterator[str]:
    for rule in os.fsdecode(text).splitlines():
        negation = "!" if rule.startswith("!") else ""
        pattern = rule.removeprefix("!")
        if "/" not in pattern.rstrip("/ ") or rule.startswith("#"):
            yield rule  # it applies at any depth
            continue
        parts = pattern.removeprefix("/").split("/")
        for folder in folders:
            if parts[0] == "**":
                break
            if len(parts) < 2 or not parts[1] or not fnmatch.fnmatchcase(folder, parts.pop(0)):
                parts = []
                break
        if parts:
            yield f"{negation}/{'/'.join(parts)}"
