"""Applies patches to trees, for `check`, `apply` and `grade`."""

import contextlib
import posixpath
import re
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from handrail import diffs
from handrail.diffs import FileDiff
from handrail.errors import InputError
from handrail.printable import listed
from handrail.repository.folder import REGULAR, Folder
from handrail.repository.git import GitError
from handrail.repository.locating import surrounding_checkout
from handrail.repository.store import EMPTY_TREE, SUBMODULE, Entry, Store, Update

_ONLY_MENTIONED = re.compile(r"(?m)^(Binary files .* differ|Only in .*: .*|Cannot display: .*)$")


class Patch:
    """A patch as it was brought, with its paths and line ends fitted to the files of a tree.

    `prefix` leads to the tree from the top of its repository, where git starts a patch's paths.
    """

    def __init__(self, data: bytes, store: Store, tree: str, prefix: str = "") -> None:
        self._store = store
        self._tree = tree
        self._entries = store.entries(tree)
        self._folders = {"", *map(posixpath.dirname, self._entries)}
        self.notes: list[str] = []
        text = diffs.as_printed(data.decode("utf-8", "surrogateescape"))
        files = list(diffs.read(text))
        self.damage = next((f"{f.path or 'it'}: {f.damage}" for f in files if f.damage), "")
        absent = _ONLY_MENTIONED.findall(text)
        absent += (f"submodule {file.path}" for file in files if _is_submodule(file))
        if absent:
            self.notes.append(f"Left out, since the patch lacks the contents: {listed(absent)}.")
        files = [file for file in files if file.path and not file.lacks_data]
        self._files = self._placed([file for file in files if not _is_submodule(file)], prefix)
        self._problem = ""
        if re.search(r"(?m)^\*{15}.*\n\*\*\* \d", text):
            self._problem = "it is a context diff; make it with diff -u"
        elif not self._files:
            self._problem = "it holds no unified diff; make it with git diff --binary, or diff -u"
        contents = store.read(self._entries.get(file.path) for file in self._files)
        texts = []
        for file in self._files:
            entry = self._entries.get(file.path)
            content = contents[entry].data if entry in contents else b""
            texts.append(_in_gits_form(file, content))
        self.text = "".join(texts).encode("utf-8", "surrogateescape")
        self._has_context = any(
            line[0] == " " for file in self._files for hunk in file.hunks for line in hunk.lines
        )

    def _placed(self, files: list[FileDiff], prefix: str) -> list[FileDiff]:
        as_named = [self._at_likeliest_path(file, "") for file in files]
        inside = [file for file in files if (file.new_path or file.path).startswith(prefix)]
        if not prefix or not inside:
            return as_named
        from_top = [self._at_likeliest_path(file, prefix) for file in inside]
        rivals = [self._at_likeliest_path(file, "") for file in inside]
        lead = sum(map(self._fit, from_top)) - sum(map(self._fit, rivals))
        if not lead:
            self.notes.append(f"The patch's paths were taken to start in {prefix}, not above it.")
        if lead <= 0:
            return as_named
        if outside := [file.path for file in files if file not in inside]:
            self.notes.append(f"Left out, as they are not in {prefix}: {listed(outside)}.")
        return from_top

    def _at_likeliest_path(self, file: FileDiff, prefix: str) -> FileDiff:
        old = file.old_path and file.old_path.removeprefix(prefix)
        new = file.new_path and file.new_path.removeprefix(prefix)
        if file.has_sure_path:
            return replace(file, old_path=old, new_path=new)
        names = [posixpath.normpath(name) for name in (new, old) if name]
        if old and new and new.startswith(old):  # as in `diff -u f f.new`
            names.reverse()
        names += [name.split("/", 1)[-1] for name in names]  # as in `diff -ru old new`
        readings = (replace(file, old_path=old and name, new_path=new and name) for name in names)
        return max(readings, key=self._fit)

    def _fit(self, file: FileDiff) -> int:
        """How many signs there are that the file is meant for its path."""
        path = file.new_path or file.path
        signs = [
            posixpath.dirname(path) in self._folders,
            path.partition("/")[0] in self._folders or "/" not in path,
            file.path in self._entries or path in self._entries,
            _is_at(file, 0, self._entries) or _is_at(file, 1, self._entries),
        ]
        return sum(signs)

    def applied(self) -> str:
        """The tree with the patch. Raises InputError if it is damaged or does not apply."""
        if self.damage:
            raise InputError(f"the patch is cut short or damaged ({self.damage}); make it again")
        if self._problem:
            raise InputError(f"the patch does not apply: {self._problem}")
        tree: str | None
        try:
            tree = self._apply(self._tree)
        except GitError as error:
            # A change of white space alone would seem to apply both ways.
            tree = self._try(self._tree, "--ignore-whitespace")
            if not tree or self._try(self._tree, "--ignore-whitespace", "--reverse"):
                cause = str(error).removeprefix("git apply failed: ").replace("error: ", "")
                raise InputError(f"the patch does not apply: {cause[:300]}") from None
            self.notes.append("The patch applies only if white space is ignored.")
        self._compare_hashes(tree)
        return tree

    def _compare_hashes(self, tree: str) -> None:
        """They show a cut that leaves each hunk whole, which its counts cannot."""
        after = self._store.entries(tree, [file.new_path or file.path for file in self._files])
        started = {file.path for file in self._files if _is_at(file, 0, self._entries)}
        started.update(file.path for file in self._files if file.hashes and not file.old_path)
        ended = {file.path for file in self._files if _is_at(file, 1, after) or not file.new_path}
        if odd := sorted(started - ended):
            self.notes.append(
                f"The patch may be cut short or edited: its hash for {listed(odd)} is not that of "
                "the result."
            )

    def undone(self) -> str | None:
        """The tree without the patch, if it has the patch already."""
        if self.damage or any(_is_at(file, 0, self._entries) for file in self._files[:1]):
            return None
        before = self._try(self._tree, "--reverse")
        if before and self._try(self._tree):
            # With little context, a patch can apply both ways. Only finding its lines is a sign.
            marks = [line[0] for file in self._files for hunk in file.hunks for line in hunk.lines]
            is_there = marks.count("+") > marks.count("-") and self._try(before) == self._tree
            if not (is_there or any(_is_at(file, 1, self._entries) for file in self._files)):
                return None
        return before

    def _apply(self, tree: str, *options: str) -> str:
        if not self._has_context:
            options += ("--unidiff-zero",)
        return self._store.patched(tree, self.text, *options)

    def _try(self, tree: str, *options: str) -> str | None:
        with contextlib.suppress(GitError):
            return self._apply(tree, *options)
        return None


def _is_submodule(file: FileDiff) -> bool:
    return f" {SUBMODULE}\n" in file.facts


def _is_at(file: FileDiff, side: int, entries: Mapping[str, Entry]) -> bool:
    """Whether the file has the hash that the patch gives its old side (0) or its new one (1)."""
    entry = entries.get((file.old_path, file.new_path)[side] or "")
    return bool(entry and file.hashes and entry.id.startswith(file.hashes[side]))


def _in_gits_form(file: FileDiff, content: bytes) -> str:
    old = _quoted(f"a/{file.path}")
    new = _quoted(f"b/{file.new_path or file.path}")
    text = f"diff --git {old} {new}\n"
    if "file mode " not in file.facts and not (file.old_path and file.new_path):
        text += f"{'deleted' if file.old_path else 'new'} file mode {REGULAR}\n"
    if file.move:
        text += f"{file.move} from {_quoted(file.path)}\n"
        text += f"{file.move} to {_quoted(file.new_path or '')}\n"
    text += file.facts + file.data
    hunks = "".join(hunk.header + "".join(hunk.lines) for hunk in file.hunks)
    # Git prints LF for a checkout that it has converted, and an editor may have converted the rest.
    if content.count(b"\r\n") == content.count(b"\n") > 0 and "\r\n" not in hunks:
        hunks = re.sub(r"(?m)^([-+ ].*)\n(?!\\)", "\\1\r\n", hunks)
    if hunks:
        text += f"--- {old if file.old_path else '/dev/null'}\n"
        text += f"+++ {new if file.new_path else '/dev/null'}\n"
    return text + hunks


def _quoted(path: str) -> str:
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda found: f"\\{ord(found[0]):03o}", path) + '"'


def read_patch(patch: bytes, folder: Path, run_store: Store) -> dict[str, Update]:
    """Turn a run's patch into updates of whole files, so that it can be merged.

    The patch names each starting file by its hash, which is looked up in the run's store, in the
    folder's git history, and in the folder itself.
    """
    with tempfile.TemporaryDirectory() as temporary:
        store = Store.create(Path(temporary))
        checkout = surrounding_checkout(folder)
        is_compatible = checkout and checkout.object_format == "sha1"
        history = checkout.object_folders() if checkout and is_compatible else []
        store.borrow(filter(Path.is_dir, [run_store.objects, *history]))
        present = {}
        for name in diffs.paths(patch.decode("utf-8", "surrogateescape")):
            with contextlib.suppress(OSError):  # merging will name the cause
                if file := Folder(folder).read(name):
                    present[name] = store.add(file)
        before = store.edit(EMPTY_TREE, present)
        if b"\nindex " in patch and not (whole := Patch(patch, store, before)).damage:
            before = _starting_files(store, before, whole.text, folder)
        return store.updates(store.changes(before, Patch(patch, store, before).applied()))


def _starting_files(store: Store, present: str, patch: bytes, folder: Path) -> str:
    index = store.folder / "starting-index"
    store.git("read-tree", present)  # a file that is only moved has no hash in the patch
    try:
        store.git("apply", f"--build-fake-ancestor={index}", input=patch)
    except GitError as error:
        raise InputError(
            f"the run's checkpoints are missing, and {folder} lacks the files that the patch "
            "starts from, so nothing was changed; fetch the run's commit, and try again"
        ) from error
    index.replace(store.folder / "index")
    return store.git("write-tree").decode().strip()
