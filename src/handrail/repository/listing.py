"""Sorts the files of a user's folder into the project's own and the ignored."""

import fnmatch
import os
import posixpath
import stat
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from handrail.repository.checkouts import Checkout
from handrail.repository.folder import DRAFT_PREFIX
from handrail.repository.git import git, names, private_env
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
    untracked: set[str] = field(default_factory=set)  # a subset of `files`
    huge: set[str] = field(default_factory=set)  # those of `files` that are too large to record
    ignored: list[str] = field(default_factory=list)  # files, and whole folders
    # Like `ignored`, but without the folders that no rule ignores and that merely hold only ignored
    # files. A new file in such a folder belongs in the patch.
    excluded: list[str] = field(default_factory=list)
    empty_submodules: list[str] = field(default_factory=list)  # not initialised
    checkouts: dict[str, Checkout] = field(default_factory=dict)  # by "" or "path/"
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
    for row in dict.fromkeys(names(git("ls-files", *rules, "--cached", "-t", cwd=folder, env=env))):
        name = prefix + row[2:].rstrip("/")
        try:
            status = os.lstat(f"{top}/{name}")
        except OSError:  # deleted, but still in the index
            continue
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            listing.files[name] = status.st_size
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
