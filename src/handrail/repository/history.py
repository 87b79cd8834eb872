"""What a user's git history holds, and what lies in their repository outside it."""

import contextlib
import os
import subprocess
from collections.abc import Collection, Iterator
from functools import cached_property

from handrail.errors import HandrailError
from handrail.repository.checkouts import Checkout
from handrail.repository.folder import REGULAR, File
from handrail.repository.git import GitError, git, names, read_objects
from handrail.repository.known_files import KnownFiles

# A partial clone must not fetch what it lacks.
_OFFLINE = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
# The ids of a large repository are many, so they are compared outside this process.
_STRAY_OBJECTS = """
{
    git cat-file --batch-all-objects --batch-check='%(objectname)'
    git rev-list --objects --no-object-names --missing=allow-any --branches --tags --remotes "$@"
} | sort | uniq -u | git cat-file --batch-check
"""
_BATCH_BYTES = 8 << 20
_MOST_BLOB_BYTES = 32 << 20


class History:
    """A checkout's history, with HEAD as it was at first. A model may be able to commit there."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._head = checkout.resolve("HEAD")
        self._object_times: list[int] = []
        self._read_strays: set[str] = set()

    def _git(self, *arguments: str, input: bytes = b"") -> bytes:
        return git(*arguments, cwd=self._checkout.folder, input=input, env=_OFFLINE)

    @cached_property
    def _blobs(self) -> dict[str, str]:
        rows = names(self._git("ls-tree", "-rz", self._head)) if self._head else []
        return {path: facts.split()[2] for facts, path in (row.split("\t", 1) for row in rows)}

    def tracks(self, name: str) -> bool:
        return name in self._blobs

    def is_unchanged(self, name: str, data: bytes) -> bool:
        """Judged by the bytes, since the index can be told to overlook a change."""
        return self._blobs[name] == File(REGULAR, data).blob_id(self._checkout.object_format)

    def unchanged_files(self) -> dict[str, int]:
        """The files that are as HEAD has them, if they have these sizes. None of them is read."""
        known = KnownFiles(self._checkout, self._git).hashes()
        return {name: size for name, (id, size) in known.items() if id == self._blobs.get(name)}

    def read(self, name: str) -> bytes:
        with contextlib.suppress(GitError):
            return self._git("cat-file", "blob", self._blobs[name])
        return b""

    def ignores(self, name: str) -> bool:
        with contextlib.suppress(GitError):
            return bool(self._git("check-ignore", "--", f"./{name}"))
        return False

    def held(self, values: Collection[str]) -> set[str]:
        """The values that some file of HEAD has in it."""
        found = self._grep(values, "-h").decode("utf-8", "replace")
        return {value for value in values if value and "\n" not in value and value in found}

    def files_with(self, values: Collection[str]) -> list[str]:
        """The files of HEAD that have any of these values in them."""
        return [name.partition(":")[2] for name in names(self._grep(values, "-lz"))]

    def _grep(self, values: Collection[str], form: str) -> bytes:
        lines = [value for value in values if value and "\n" not in value]
        if lines and self._head:
            asked = ("grep", "--no-color", "--no-recurse-submodules", form, "-aF", "-f-")
            patterns = "\n".join(lines).encode("utf-8", "replace")
            with contextlib.suppress(HandrailError):  # it found none, or the folder has gone
                return self._git(*asked, self._head, input=patterns)
        return b""

    def new_stray_blobs(self) -> Iterator[tuple[str, bytes]]:
        """The files that no branch or tag holds: stashed, staged or abandoned. Each comes once."""
        folders = self._checkout.object_folders()
        times = [entry.stat().st_mtime_ns for folder in folders for entry in os.scandir(folder)]
        if times == self._object_times:
            return
        for batch in self._batches_of_strays():
            yield from read_objects(self._git, batch).items()
            self._read_strays.update(batch)
        self._object_times = times

    def _batches_of_strays(self) -> Iterator[list[str]]:
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
        listing = subprocess.run(
            ["nice", "sh", "-c", _STRAY_OBJECTS, "sh", *filter(None, [self._head])],
            cwd=self._checkout.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=inherited | _OFFLINE | {"LC_ALL": "C"},
            start_new_session=True,
        )
        batch: list[str] = []
        total = 0
        for id, kind, *size in map(str.split, listing.stdout.decode().splitlines()):
            if kind == "blob" and id not in self._read_strays and int(size[0]) <= _MOST_BLOB_BYTES:
                batch.append(id)
                total += int(size[0])
            if total > _BATCH_BYTES:
                yield batch
                batch = []
                total = 0
        if batch:
            yield batch
