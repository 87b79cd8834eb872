"""Sorts the files of a user's folder into the project's own and the ignored."""

import fnmatch
import os
import posixpath
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from handrail.repository.checkouts import Checkout
from handrail.repository.folder import DRAFT_PREFIX, is_below, signature
from handrail.repository.git import as_input, git, names, private_env
from handrail.repository.store import Store

MOST_TRACKED_BYTES = 32 << 20
# Never part of a fix, whatever the project's own .gitignore says.
_CACHES = ("__pycache__/", "*.pyc", ".pytest_cache/", ".DS_Store", f"{DRAFT_PREFIX}*")
# Nor are these, unless the project tracks such a folder, as the fixtures of a package manager do.
_INSTALLED = (".venv/", "node_modules/", "*.egg-info/")
ALWAYS_IGNORED = (*_CACHES, *_INSTALLED)
_PLACEHOLDERS = (".gitkeep", ".gitignore", ".keep", "README")
_MANY = 200


@dataclass
class Listing:
    """The files of a folder, sorted by kind. Paths are relative to that folder."""

    files: dict[str, int] = field(default_factory=dict)  # with their sizes
    signatures: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of `files`
    untracked: set[str] = field(default_factory=set)  # a subset of `files`
    huge: set[str] = field(default_factory=set)  # those of `files` that are too large to record
    ignored: list[str] = field(default_factory=list)  # files, and whole folders
    # Like `ignored`, but without the folders that no rule ignores and that merely hold only ignored
    # files. A new file in such a folder belongs in the patch.
    excluded: list[str] = field(default_factory=list)
    empty_submodules: list[str] = field(default_factory=list)  # not initialised
    checkouts: dict[str, Checkout] = field(default_factory=dict)  # by "" or "path/"
    # The signature of each checkout's index, from before its files were looked at.
    indexes: dict[Path, tuple[int, ...]] = field(default_factory=dict)
    built_in_rules: tuple[str, ...] = ALWAYS_IGNORED  # those that hold for this project


def list_folder(folder: Path, store: Store) -> Listing:
    """List a folder with git. `store` serves as the git directory if the folder has none."""
    listing = Listing()
    _add_folder(listing, folder, "", store)
    # Run folders inside the project are not part of it.
    marks = [name for name in listing.files if name.endswith("/checkpoints/HEAD")]
    if runs := tuple(name.removesuffix("checkpoints/HEAD") for name in marks):
        listing.files = {
            name: each for name, each in listing.files.items() if not name.startswith(runs)
        }
        listing.excluded += (run.removesuffix("/") for run in runs)
    _join_data_folders(listing)
    return listing


def _join_data_folders(listing: Listing) -> None:
    """Treat a folder as ignored if it holds many ignored files and only placeholders besides."""
    counts = Counter(posixpath.dirname(name) for name in listing.ignored)
    for folder in sorted((f for f, count in counts.items() if f and count > _MANY), reverse=True):
        inside = f"{folder}/"
        kept = (posixpath.basename(name) for name in listing.files if name.startswith(inside))
        if all(name.startswith(_PLACEHOLDERS) for name in kept):
            for paths in (listing.ignored, listing.excluded):
                paths[:] = [*(p for p in paths if not f"{p}/".startswith(inside)), folder]


def _add_folder(listing: Listing, top: Path, prefix: str, store: Store) -> None:
    folder = top / prefix
    if checkout := Checkout.at(folder):
        listing.checkouts[prefix] = checkout
        listing.indexes[checkout.git_dir] = checkout.index_signature()
    env = None if checkout else private_env(store.folder, folder)
    built_in = _built_in_rules(checkout) if checkout else ALWAYS_IGNORED
    listing.built_in_rules = tuple(rule for rule in listing.built_in_rules if rule in built_in)
    rules = ["-z", "--others", "--exclude-standard", *(f"-x{rule}" for rule in built_in)]
    ignored = sorted(names(git("ls-files", *rules, "-i", "--directory", cwd=folder, env=env)))
    for name, following in zip(ignored, [*ignored[1:], ""], strict=False):
        path = prefix + name.rstrip("/")
        if not (listing.ignored and path.startswith(f"{listing.ignored[-1]}/")):
            listing.ignored.append(path)
        if not (name.endswith("/") and following.startswith(name)):
            listing.excluded.append(path)
    rows = dict.fromkeys(names(git("ls-files", *rules, "--cached", "-t", cwd=folder, env=env)))
    others = [*ignored, *(row[2:] for row in rows if row[0] == "?")]
    links = {prefix + name for name in others if os.path.islink(f"{folder}/{name}")}
    for row in rows:
        name = prefix + row[2:].rstrip("/")
        # A link has taken the place of a tracked folder, so to git its files are deleted.
        if links and is_below(name.rpartition("/")[0], links):
            continue
        try:
            status = os.lstat(f"{top}/{name}")
        except OSError:  # deleted, but still in the index
            continue
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            listing.files[name] = status.st_size
            listing.signatures[name] = signature(status)
            if row[0] == "?":
                listing.untracked.add(name)
            if status.st_size > MOST_TRACKED_BYTES:
                listing.huge.add(name)
        elif os.path.lexists(f"{top}/{name}/.git"):  # a submodule, or another repository
            _add_folder(listing, top, f"{name}/", store)
        elif stat.S_ISDIR(status.st_mode):
            listing.empty_submodules.append(name)


def _built_in_rules(checkout: Checkout) -> tuple[str, ...]:
    patterns = (f":(glob)**/{rule}**" for rule in _INSTALLED)
    tracked = names(checkout.git("ls-files", "-z", "--", *patterns))
    unused = (rule for rule in _INSTALLED if not any(_matches(name, [rule]) for name in tracked))
    return (*_CACHES, *unused)


def is_cache(path: str) -> bool:
    """A folder's path must end in a slash."""
    return _matches(path, _CACHES)


def is_always_ignored(path: str) -> bool:
    """Whether a path matches ALWAYS_IGNORED. A folder's path must end in a slash."""
    return _matches(path, ALWAYS_IGNORED)


def _matches(path: str, rules: Iterable[str]) -> bool:
    *folders, name = path.split("/")
    parts = [name, *(f"{folder}/" for folder in folders)]
    return any(fnmatch.filter(parts, rule) for rule in rules)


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
        return is_below(path, self._paths)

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
