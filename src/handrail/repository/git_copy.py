"""The git repositories of a private copy. They borrow the user's objects, and nothing else:
no remote, hook, filter or credential.

Git on the host never runs in one, since the model can rewrite its configuration. They are put
together elsewhere, and handled as plain files.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from handrail.repository.checkouts import Checkout
from handrail.repository.folder import REGULAR, File, Folder, signature
from handrail.repository.git import GitError, as_input, git, if_able, line, names, private_env
from handrail.repository.listing import MOST_TRACKED_BYTES
from handrail.repository.store import Entry, Store

GitFiles = dict[str, bytes]  # by path within a .git

# Git compares the content of any file that is no older than the index. An index with this date
# makes it compare every file, so it misses no change made in the second when the index was written.
LONG_AGO = 1
_ALTERNATES = "objects/info/alternates"
# These decide whether a checkout looks clean.
_CARRIED_SETTINGS = (
    "autocrlf eol filemode symlinks ignorecase precomposeunicode sparsecheckout sparsecheckoutcone"
).split()
# Copied files keep their sizes and times. If git compares only those, the user's index stays valid.
_CONFIG = """\
[core]
    bare = false
    checkStat = minimal
    trustctime = false
[user]
    name = Handrail
    email = handrail@localhost
[gc]
    auto = 0
[diff]
    submodule = diff
[submodule]
    active = .
"""
# These mark a merge that the user is in the middle of.
_IN_PROGRESS = ("MERGE_HEAD", "MERGE_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")
_FILTERED = (":(exclude,attr:!filter)", ":(exclude,attr:-filter)")
_COPIES = ".git/checked-out"
_FILTER = rf"""
[filter "handrail"]
    smudge = "f={_COPIES}/%f; mkdir -p \"${{f%%/*}}\" 2>/dev/null && exec tee \"$f\"; exec cat"
""".encode()
_MOST_NAMED = 200  # git tries every rule on every file, so beyond this one rule covers all


def describe(checkout: Checkout, store: Store, ignore_rules: bytes) -> GitFiles:
    """A repository with the checkout's branches, tags and index."""
    carried = {name: checkout.config.get(f"core.{name}", "") for name in _CARRIED_SETTINGS}
    settings = [f"    {name} = {value}\n" for name, value in carried.items() if value.isalnum()]
    config = _CONFIG + "[core]\n" + "".join(settings)
    if checkout.object_format != "sha1":
        config += "    repositoryFormatVersion = 1\n"
        config += f"[extensions]\n    objectFormat = {checkout.object_format}\n"
    branch = if_able(checkout.git, "symbolic-ref", "HEAD")
    refs = ("--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/remotes")
    files = {
        "HEAD": b"ref: " + branch if branch else checkout.git("rev-parse", "HEAD"),
        "config": config.encode(),
        "packed-refs": checkout.git("for-each-ref", *refs),
        "info/exclude": checkout.private_ignore_rules() + ignore_rules,
        "info/attributes": checkout.private_attributes() + b"* -filter\n",
    }
    shared_indexes = [file.name for file in checkout.git_dir.glob("sharedindex.*")]
    for name in ("index", *shared_indexes, *_IN_PROGRESS, "info/sparse-checkout", "shallow"):
        folder = checkout.common_dir if name == "shallow" else checkout.git_dir
        with contextlib.suppress(FileNotFoundError):
            files[name] = (folder / name).read_bytes()
    if any(key.startswith("filter.") for key in checkout.config):
        return _commit_filtered_files(checkout, store, files)
    return files


def describe_plain(store: Store, tree: str, index: Path, ignore_rules: bytes) -> GitFiles:
    """A repository with one commit, so that `git diff` works in a folder that had no history."""
    identity = ("-c", "user.name=Handrail", "-c", "user.email=handrail@localhost")
    commit = line(store.git(*identity, "commit-tree", "-m", "Starting point", tree))
    files = {
        "HEAD": b"ref: refs/heads/main\n",
        "config": _CONFIG.encode(),
        "packed-refs": f"{commit} refs/heads/main\n".encode(),
        "info/exclude": ignore_rules,
    }
    return files | {"index": index.read_bytes()} if index.exists() else files


def _commit_filtered_files(checkout: Checkout, store: Store, files: GitFiles) -> GitFiles:
    """Commit the files that a filter such as LFS smudged, as they stand in the checkout.

    No filter runs in the copy, so git would otherwise see them as changed, and `git checkout`
    would replace them with their stored form.
    """
    filtered = set(names(checkout.git("ls-files", "-z", "--", *_FILTERED)))
    if not filtered:
        return files
    status = checkout.git("status", "--porcelain", "-z", "--no-renames", "-uno", "--", *_FILTERED)
    filtered -= {row[3:] for row in names(status)}
    sizes = {
        name: each.st_size for name in filtered if (each := Folder(checkout.folder).stat(name))
    }
    huge = {name for name, size in sizes.items() if size > MOST_TRACKED_BYTES}
    with tempfile.TemporaryDirectory(dir=store.folder) as temporary:
        staging = Folder(Path(temporary))
        install(staging, "", files, [*checkout.object_folders(), store.objects])
        env = private_env(staging.path / ".git", checkout.folder)

        def run(*arguments: str, paths: Iterable[str]) -> None:
            git(*arguments, cwd=checkout.folder, input=as_input(paths), env=env)

        run("update-index", "--skip-worktree", "-z", "--stdin", paths=huge)
        if small := sizes.keys() - huge:
            listed = ("--pathspec-from-file=-", "--pathspec-file-nul")
            run("add", "--renormalize", *listed, paths=small)
            with contextlib.suppress(GitError):  # the filter changed none of them
                run(
                    "commit", "--only", "-m", "Filtered files, as checked out", *listed, paths=small
                )
        found = {name: staging.read(name) for name, _ in staging.walk(".git")}
    return {name.removeprefix(".git/"): file.data for name, file in found.items() if file}


def install(
    tree: Folder,
    prefix: str,
    files: GitFiles,
    object_folders: Iterable[Path],
    index_time: int = LONG_AGO,
) -> None:
    """Write the repository at `prefix`, which is "" or ends in a slash."""
    alternates = b"".join(os.fsencode(folder) + b"\n" for folder in object_folders)
    for name, data in (files | {_ALTERNATES: alternates}).items():
        _write(tree, f"{prefix}.git/{name}", File(REGULAR, data), index_time)
    with tree.parent(f"{prefix}.git/refs/heads/any", create=True):
        pass


def follow(tree: Folder, prefix: str, files: GitFiles, with_head: bool) -> None:
    """Update a repository from a new description. The model's own branches and stash stay."""
    if with_head:
        branch = files["HEAD"].removeprefix(b"ref: ").strip()
        # A loose ref would hide the packed one.
        tree.remove(f"{prefix}.git/{os.fsdecode(branch)}")
        for name in _IN_PROGRESS:
            tree.remove(f"{prefix}.git/{name}")
    for name in files.keys() - {"config", _ALTERNATES} if with_head else ["packed-refs"]:
        _write(tree, f"{prefix}.git/{name}", File(REGULAR, files[name]))


def index_time(checkout: Checkout) -> int:
    """The date to give a copy of the checkout's index, so that git need not read every file."""
    status = Folder(checkout.git_dir).stat("index")
    return int(status.st_mtime) if status else LONG_AGO


def _write(tree: Folder, name: str, file: File, index_time: int = LONG_AGO) -> None:
    tree.write(name, file, modified=index_time if name.endswith(".git/index") else None)


class GitData:
    """Saves and restores the copy's .git folders: commits, refs, the index and the stash."""

    def __init__(self, store: Store, tree: Path, prefixes: Iterable[str]) -> None:
        self._store = store
        self._tree = Folder(tree)
        self._folders = [f"{prefix}.git" for prefix in prefixes]
        self._known: dict[str, tuple[tuple[int, ...], Entry]] = {}
        self.latest: str | None = None

    def _files(self) -> Mapping[str, os.stat_result]:
        found = (pair for folder in self._folders for pair in self._tree.walk(folder))
        return {name: status for name, status in found if not name.endswith((_ALTERNATES, ".lock"))}

    def save(self) -> str | None:
        """Save the .git folders, and return their tree's id.

        If a file is too large to save, the previous id is returned.
        """
        known = {}
        for name, status in self._files().items():
            if name in self._known and self._known[name][0] == signature(status):
                known[name] = self._known[name]
                continue
            try:
                file = self._tree.read(name, MOST_TRACKED_BYTES)
            except OSError:
                return self.latest
            if file:
                known[name] = signature(status), self._store.add(file)
        if known != self._known:
            # Git refuses a tree with a .git in it, so each path becomes one name.
            flat = {f"_{quote(os.fsencode(name), '')}": entry for name, (_, entry) in known.items()}
            self.latest = self._store.add_flat_tree(flat)
            self._known = known
        return self.latest

    def restore(self, saved: str) -> None:
        entries = self._store.entries(saved)
        files = self._store.read(entries.values())
        for name in self._files():
            self._tree.remove(name)
        for flat, entry in entries.items():
            name = unquote(flat[1:], errors="surrogateescape")
            if name.startswith(tuple(f"{folder}/" for folder in self._folders)):
                _write(self._tree, name, files[entry])


class CheckedOut:
    """Sees which version of a file the model's git last wrote, even if the action then edited it.

    After `git checkout a.py; echo new >> a.py`, the file alone cannot show whether the user's last
    line was edited or thrown away. Git runs a smudge filter whenever it writes a file, however it
    was started, so a filter that keeps a copy shows it. Names are relative to the top of the copy.
    """

    def __init__(self, copy: Folder, prefixes: Iterable[str]) -> None:
        self._copy = copy
        self._prefixes = sorted(prefixes, reverse=True)  # so that the nearest one comes first

    def watch(self, names: Collection[str]) -> None:
        paths: dict[str, list[str]] = {}
        for name in names:
            prefix = next(prefix for prefix in self._prefixes if name.startswith(prefix))
            paths.setdefault(prefix, []).append(name.removeprefix(prefix))
        for prefix, inside in paths.items():
            patterns = map(_pattern, inside) if len(inside) <= _MOST_NAMED else ["*"]
            rules = [f"{pattern} filter=handrail\n".encode() for pattern in patterns]
            with contextlib.suppress(OSError):  # the model has broken its own repository
                if self._copy.stat(f"{prefix}.git/config"):
                    self._append(f"{prefix}.git/config", [_FILTER])
                    self._append(f"{prefix}.git/info/attributes", rules)

    def _append(self, name: str, parts: list[bytes]) -> None:
        file = self._copy.read(name, MOST_TRACKED_BYTES)
        data = file.data if file else b""
        if missing := [part for part in parts if part not in data]:
            self._copy.write(name, File(REGULAR, data + b"".join(missing)))

    def take(self) -> dict[str, bytes]:
        """What git has written to the watched files since this was last called."""
        written = {}
        for prefix in self._prefixes:
            copies = prefix + _COPIES
            for name, _ in list(self._copy.walk(copies)):
                with contextlib.suppress(OSError):
                    if file := self._copy.read(name, MOST_TRACKED_BYTES):
                        written[prefix + name.removeprefix(f"{copies}/")] = file.data
                    self._copy.remove(name)
                    self._copy.prune(name)
        return written


def _pattern(path: str) -> str:
    """A pattern that needs no quoting. It may match a few more files, which does no harm."""
    return "/" + re.sub(r"[^A-Za-z0-9_./-]+", "*", path)
