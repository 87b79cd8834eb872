"""What a site needs to know about the user's folder: its files, its git and its credentials."""

import os
from collections.abc import Iterable
from pathlib import Path

from handrail.repository.listing import Listing, inherited_rules, list_folder
from handrail.repository.locating import tracking_repository
from handrail.repository.store import Store
from handrail.repository.uncommitted import committed_trees
from handrail.secrets.files import (
    find_credentials,
    is_credentials_file,
    may_hold_credentials,
    read_start,
)
from handrail.secrets.redaction import Redactor
from handrail.site.dependencies import build_caches, installed_dependencies
from handrail.site.private_secrets import PrivateSecrets


class Project:
    """A survey of the user's folder.

    `folder` is the folder to work in. `top` is the folder that the sandbox shows, which may be a
    repository around `folder`. The paths in `listing` and `masked` are relative to `top`. `origin`
    is the user's own folder that corresponds to `top`, and ignored files come from it. The two
    differ only with a `published` checkout: then `folder` and `top` lie in that checkout, and
    `origin` supplies only installed dependencies.
    """

    def __init__(
        self,
        origin: Path,
        store: Store,
        with_surroundings: bool,
        published: Path | None = None,
        redactor: Redactor | None = None,
    ) -> None:
        """With a `redactor`, untracked credentials files are masked, and it learns all secrets."""
        self.folder = folder = published or origin
        self.top = tracking_repository(folder) or folder
        depth = self.prefix.count("/") if with_surroundings else 0
        self.origin = [origin, *origin.parents][depth]
        self._redactor = redactor
        # The search goes on while git lists the files. A run's sites share one.
        if redactor and self.origin not in redactor.private:
            redactor.private[self.origin] = PrivateSecrets(
                self.origin, lambda place, secret: redactor.was_typed(secret)
            )
        self.listing = list_folder(self.top, store)
        self.masked: set[str] = set()  # credentials files, which the model finds empty
        checkouts = self.listing.checkouts
        self.ignore_rules = inherited_rules(checkouts[""], folder) if "" in checkouts else b""
        self._checkouts = checkouts
        self._prefix_in_checkout = self.prefix
        self.object_folders = [
            objects
            for checkout in checkouts.values()
            if checkout.object_format == "sha1"  # the store's hashes are SHA-1
            for objects in checkout.object_folders()
        ]
        if self.top != folder and not with_surroundings:
            self.listing = self._narrowed()
            self.top = folder
        self.dependencies = self._dependencies(store) if published else []
        self.hidden = build_caches(self.origin, self.dependencies)  # the model finds them empty
        self.listing.ignored += self.dependencies
        self.listing.excluded += self.dependencies
        # The run's own folder may lie in the project.
        if (run := store.folder.parent).is_relative_to(self.top):
            ignored = self.listing.ignored
            ignored[:] = [name for name in ignored if not run.is_relative_to(self.top / name)]
            self.listing.excluded.append(str(run.relative_to(self.top)))
        if redactor:
            self._mask_credentials(redactor)

    @property
    def prefix(self) -> str:
        """The path from `top` to `folder`: "" or "path/"."""
        return "" if self.top == self.folder else f"{self.folder.relative_to(self.top)}/"

    def inside(self, names: Iterable[str]) -> list[str]:
        """The paths among `names` that lie in `folder`, made relative to it."""
        prefix = self.prefix
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

    def committed(self) -> dict[str, str]:
        return committed_trees(self._checkouts, self._prefix_in_checkout)

    def _mask_credentials(self, redactor: Redactor) -> None:
        listing = self.listing
        named = filter(may_hold_credentials, (f"{self.top}/{name}" for name in listing.files))
        found = [path for path in map(Path, named) if is_credentials_file(path)]
        ignored = []
        for path in (self.origin / name for name in listing.ignored):
            if path.is_dir() and not path.is_symlink():
                ignored += find_credentials(path)
            elif is_credentials_file(path):
                ignored.append(path)
        for path in [*found, *ignored]:
            redactor.learn(read_start(path))
        self.masked = {str(path.relative_to(self.top)) for path in found} & listing.untracked
        self.masked.update(str(path.relative_to(self.origin)) for path in ignored)

    def note_changes(self, names: Iterable[str]) -> None:
        """Have the redactor search these files of `folder`, which the user has changed."""
        if self._redactor:
            files = (self.origin / self.prefix / name for name in names)
            self._redactor.private[self.origin].note_changes(files)

    def _dependencies(self, store: Store) -> list[str]:
        """The user's installed dependencies whose paths are free in the published checkout."""

        def has_place(path: Path) -> bool:
            is_in_folder = path.parent.is_dir() and path.parent.resolve() == path.parent
            return is_in_folder and not os.path.lexists(path)

        installed = installed_dependencies(self.origin, list_folder(self.origin, store))
        return [name for name in installed if has_place(self.top / name)]

    def _narrowed(self) -> Listing:
        whole = self.listing
        nested = self.inside(whole.checkouts)
        return Listing(
            files={name: whole.files[self.prefix + name] for name in self.inside(whole.files)},
            signatures={n: whole.signatures[self.prefix + n] for n in self.inside(whole.files)},
            untracked=set(self.inside(whole.untracked)),
            huge=set(self.inside(whole.huge)),
            ignored=self.inside(whole.ignored),
            excluded=self.inside(whole.excluded),
            empty_submodules=self.inside(whole.empty_submodules),
            built_in_rules=whole.built_in_rules,
            checkouts={name: whole.checkouts[self.prefix + name] for name in nested},
            indexes=whole.indexes,
        )
