"""Takes checkpoints of the user's own folder, in which another agent works.

Nothing is written to the folder or to its .git, and none of git's filters or hooks is run.
"""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from handrail.errors import InputError
from handrail.repository.checkpoints import Checkpoints, KnownFiles
from handrail.repository.folder import signature
from handrail.repository.git import git, if_able, private_env
from handrail.repository.listing import Exclusions, Listing, list_folder
from handrail.repository.store import Store
from handrail.secrets.files import is_credentials_file

_MOST_BYTES_TO_STORE = 256 << 20


class Watch:
    """It keeps all of its state in `state`, so that a later process can take the next look."""

    def __init__(self, folder: Path, state: Path) -> None:
        self.store = Store.create(state / "store")
        self._folder = folder
        self._state = state
        self._exclusions = Exclusions(self.store)
        self._checkpoints = Checkpoints(self.store, folder, state / "index", self._is_excluded)

    def _is_excluded(self, name: str) -> bool:
        return self._exclusions.covers(name) or is_credentials_file(self._folder / name)

    def begin(self) -> str:
        """The tree of the files as they are. Only those that differ from git's index are read."""
        if self._state.resolve().is_relative_to(self._folder):
            raise InputError(f"Handrail's state folder must lie outside {self._folder}")
        listing = list_folder(self._folder, self.store)
        if "" not in listing.checkouts:
            raise InputError(f"git cannot read the repository in {self._folder}")
        credentials = {name for name in listing.untracked if self._is_excluded(name)}
        left_out = listing.huge | credentials
        self._exclusions.add([*listing.excluded, *left_out])
        self._exclusions.save(listing.checkouts[""].private_ignore_rules(), listing.built_in_rules)
        files = {}
        for name in listing.files.keys() - left_out:
            with contextlib.suppress(OSError):  # it has just been deleted
                files[name] = os.lstat(f"{self._folder}/{name}")
        hashes = {
            name: id
            for name, (id, size) in self._known_blobs(listing).items()
            if name in files and files[name].st_size == size
        }
        if sum(files[name].st_size for name in files.keys() - hashes) > _MOST_BYTES_TO_STORE:
            raise InputError(
                f"over {_MOST_BYTES_TO_STORE >> 20} MB of files are neither in git's own objects "
                "nor ignored"
            )
        return self._checkpoints.begin(files, hashes)

    def _known_blobs(self, listing: Listing) -> dict[str, tuple[str, int]]:
        # The store's hashes are SHA-1.
        usable = {at: c for at, c in listing.checkouts.items() if c.object_format == "sha1"}
        self.store.borrow(folder for each in usable.values() for folder in each.object_folders())
        return {
            at + name: blob
            for at, checkout in usable.items()
            for name, blob in KnownFiles(checkout, self.store.git).hashes().items()
        }

    def look(self, deleted: Iterable[str]) -> str:
        """The tree of the files as they are now.

        One of the `deleted` files that has come back is recorded, even if it is ignored.
        """
        returned = [name for name in deleted if os.path.lexists(self._folder / name)]
        index = self._checkpoints.index
        before = signature(index.stat())
        tree = self._checkpoints.take(also=returned)
        if signature(index.stat()) != before:
            # Without their times in the index, the changed files would be read at every look.
            env = private_env(self.store.folder, self._folder) | {"GIT_INDEX_FILE": str(index)}
            if_able(git, "update-index", "-q", "--refresh", cwd=self._folder, env=env)
        return tree
