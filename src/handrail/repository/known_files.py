"""Takes files' hashes from the user's git index, so that a large project need not be read twice."""

import hashlib
import os
import stat
import struct
from collections.abc import Callable, Mapping
from pathlib import Path

from handrail.repository.checkouts import STRICT, Checkout
from handrail.repository.folder import Folder, signature
from handrail.repository.git import GitError, as_lines, names
from handrail.threads import in_thread

# Files with these attributes may be stored as other bytes of the same length. Converted line ends
# need no such rule, since they change the length.
_UNCONVERTED = ":(attr:!filter !working-tree-encoding)"
_INDEX_ENTRY = struct.Struct(">10I20sH")  # see gitformat-index(5)
_LOW_BITS = 0xFFFFFFFF


class KnownFiles:
    """The hashes that a checkout's index vouches for.

    Create it before the files are copied, and call `hashes` afterwards.
    """

    def __init__(self, checkout: Checkout, git: Callable[..., bytes]) -> None:
        """`git` runs in a repository that has the checkout's objects, and downloads none."""
        self._checkout = checkout
        self._git = git
        self._index_signature = self._read_index_signature()
        self._blobs = in_thread(self._list_blobs)

    def _read_index_signature(self) -> tuple[int, ...]:
        return signature(Folder(self._checkout.git_dir).stat("index"))

    def _list_blobs(self) -> dict[str, tuple[str, int]]:
        """The hash and the size of each file."""
        rows = names(self._checkout.git("ls-files", "-z", "--stage", "-v", "--", _UNCONVERTED))
        # "H 100644 ID 0\tPATH". Another letter marks a file that git does not look at.
        ids = {row[52:]: row[9:49] for row in rows if row.startswith("H 100")}
        asked = ("cat-file", "--buffer", "--batch-check=%(objectsize)")
        sizes = self._git(*asked, input=as_lines(ids.values())).splitlines()
        pairs = zip(ids, sizes, strict=True)
        return {name: (ids[name], int(size)) for name, size in pairs if size.isdigit()}

    def hashes(self) -> dict[str, tuple[str, int]]:
        """The hash and the size of each file that still matches the index after the copying."""
        asked = ("diff-files", "-z", "--name-only", "--ignore-submodules", "--", _UNCONVERTED)
        try:
            changed = set(names(self._checkout.git(*STRICT, *asked)))
            blobs = self._blobs.result()
        except GitError:  # then every file is hashed
            return {}
        if self._read_index_signature() != self._index_signature:
            return {}
        return {name: blob for name, blob in blobs.items() if name not in changed}


def write_index(file: Path, hashes: Mapping[str, str], files: Mapping[str, os.stat_result]) -> None:
    """Write an index ourselves.

    No git command records a file's times and size beside its hash without reading the file.
    """
    parts = [struct.pack(">4sII", b"DIRC", 2, len(hashes))]
    for path, name in sorted((os.fsencode(name), name) for name in hashes):
        status = files[name]
        mode = 0o100755 if status.st_mode & stat.S_IXUSR else 0o100644
        times = (*divmod(status.st_ctime_ns, 10**9), *divmod(status.st_mtime_ns, 10**9))
        facts = (status.st_dev, status.st_ino, mode, status.st_uid, status.st_gid, status.st_size)
        numbers = [number & _LOW_BITS for number in times + facts]
        entry = _INDEX_ENTRY.pack(*numbers, bytes.fromhex(hashes[name]), min(len(path), 0xFFF))
        parts.append(entry + path + bytes(8 - (len(entry) + len(path)) % 8))
    data = b"".join(parts)
    file.write_bytes(data + hashlib.sha1(data, usedforsecurity=False).digest())
