"""The files of a site: a private copy of the user's folder or, on request, the folder itself."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from handrail.printable import listed
from handrail.repository import copying, git_copy, programs
from handrail.repository.checkpoints import Checkpoints, KnownFiles
from handrail.repository.folder import Folder, is_below, parents, signature
from handrail.repository.listing import as_rules
from handrail.repository.removal import remove_tree
from handrail.repository.store import Store
from handrail.sandbox.launcher import Layout, Mount
from handrail.secrets.files import may_hold_credentials
from handrail.site.project import Project
from handrail.site.spares import Signatures, Spares

# The most files and bytes of one ignored entry to copy. A sandbox mounts a larger one.
COPIED_FOR_A_SANDBOX = (200, 8 << 20)
COPIED_FOR_THE_HOST = (100_000, 1 << 30)
_MOST_MOUNTS = 500  # bubblewrap takes 9,000 arguments, and each mount slows its start
_OBJECTS_INSIDE = "/run/handrail/objects"
_DEEPEST = 3  # lib/python3.x/site-packages
_MOST_ENTRIES = 100
_CACHES = ("__pycache__", ".cache", ".vite", ".vite-temp", ".tmp")


class InPlace:
    """The source of a site that works in the user's folder itself, with no copy."""

    def __init__(self, project: Project, scratch: Path, isolated: bool) -> None:
        self.notes: list[str] = []
        self.git_prefixes: list[str] = []  # the user's git is never saved or restored
        self.mounted: list[str] = []
        self._project = project
        top = project.top
        self.masked = sorted(n for n in project.masked if isolated and not (top / n).is_symlink())
        mounts = [Mount(_empty_file(scratch), name) for name in self.masked]
        if (checkout := project.listing.checkouts.get("")) and (top / ".git").is_file():
            mounts.append(Mount(checkout.common_dir, str(checkout.common_dir)))
        self.layout = Layout(top, top, scratch, tuple(mounts))

    def fill(self, checkpoints: Checkpoints) -> None:
        project = self._project
        known = _known_files(project, checkpoints.store)
        _begin(checkpoints, project, project.listing.files, known, {})


class PrivateCopy:
    """A copy of the user's folder that the model may change freely.

    Small ignored files and folders are copied too. Large ones are mounted under a throwaway layer.
    """

    def __init__(
        self, project: Project, scratch: Path, store: Store, isolated: bool, copy_all: bool
    ) -> None:
        self._project = project
        self._store = store
        self._isolated = isolated
        top = project.origin
        listing = project.listing
        self.folder = Folder(scratch / "tree" / (top.name or "repository"))
        self.masked = sorted(project.masked)
        self.git_prefixes = sorted({"", *listing.checkouts})
        self.bulky: set[str] = set()
        if not copy_all:
            self.bulky = _not_worth_copying(top, listing.ignored, isolated)
            self.bulky |= listing.huge if isolated else set()
            self.bulky -= project.masked
        # Folders come first, since dependencies are among them.
        ranked = sorted(self.bulky, key=lambda name: (not (top / name).is_dir(), name))
        self.mounted = sorted(ranked[:_MOST_MOUNTS]) if isolated else []
        lacking = sorted(self.bulky.difference(self.mounted))
        too_large = f"These are too large to copy, so the model cannot see them: {listed(lacking)}."
        self.notes = [too_large] if lacking else []
        self._objects = [store.objects, store.pinned]
        for checkout in listing.checkouts.values():
            self._objects += checkout.object_folders()
        self._objects = list(dict.fromkeys(self._objects))
        (self.folder.path / project.prefix).mkdir(parents=True, exist_ok=True)
        # With no namespace of its own, a command could outlive its site and write to a spare.
        self._spares = Spares(project.top, self.folder.path, scratch) if isolated else None
        mounts = self._mounts(scratch) if isolated else []
        self.layout = Layout(
            tree=self.folder.path,
            origin=top,
            scratch=scratch,
            mounts=tuple(mounts),
            subfolder=project.prefix,
            objects=tuple(self._objects),
            checkouts=(project.top,),
        )

    def _mounts(self, scratch: Path) -> list[Mount]:
        project = self._project
        mounts = []
        # As mount points, the folders on the way to the work cannot be swapped for links.
        work = Path(self._project.prefix)
        for folder in [*reversed(work.parents), work][1:]:
            mounts.append(Mount(self.folder.path / folder, str(folder), "write"))
        for name in self.mounted:
            # Make the parent folders now. Otherwise a container engine would make them, as root.
            with contextlib.suppress(OSError), self.folder.parent(name, create=True):
                source = project.top if name in project.listing.huge else project.origin
                mounts.append(Mount(source / name, name, "private"))
        in_bulky = tuple(f"{name}/" for name in self.mounted)
        mounts += (Mount(_empty_file(scratch), n) for n in self.masked if n.startswith(in_bulky))
        for number, name in enumerate(n for n in project.hidden if n.startswith(in_bulky)):
            (blank := scratch / f"hidden-{number}").mkdir(exist_ok=True)
            mounts.append(Mount(blank, name, "write"))
        (empty := scratch / "empty").mkdir(exist_ok=True)
        for folder, inside in zip(self._objects, self._objects_inside(), strict=True):
            mounts.append(Mount(folder, str(inside)))
            # That file names paths of the host, so hide it.
            if (folder / "info/alternates").exists():
                mounts.append(Mount(empty, f"{inside}/info"))
        return mounts

    def _objects_inside(self) -> list[Path]:
        if not self._isolated:
            return self._objects
        return [Path(_OBJECTS_INSIDE, str(number)) for number in range(len(self._objects))]

    def fill(self, checkpoints: Checkpoints) -> None:
        """Copy the files, take their first checkpoint, and give the copy its git repositories."""
        project = self._project
        listing = self._project.listing
        tree = self.folder.path
        files = [name for name in listing.files if name not in self.bulky]
        ignored = [name for name in listing.ignored if name not in self.bulky]
        known = _known_files(project, self._store)
        taken = self._take_spare()
        lacking = [name for name in files if name not in taken]
        unreadable = copying.copy_entries(project.top, tree, lacking, [], project.masked)
        unreadable += copying.copy_entries(project.origin, tree, [], ignored, project.masked)
        for name in listing.empty_submodules:  # git takes a missing folder for a deleted submodule
            (tree / name).mkdir(parents=True, exist_ok=True)
        for name in project.hidden:
            if is_below(name, ignored):
                remove_tree(tree / name)
        self.notes += (f"{name} is unreadable, so it was not copied." for name in unreadable)
        if not self._isolated:
            for name in ignored:
                if (tree / name / "pyvenv.cfg").is_file():
                    copying.relocate_virtualenv(project.origin, tree, name)
        described: dict[str, git_copy.GitFiles] = {}

        def begin() -> None:
            _begin(checkpoints, project, files, known, taken)

        def describe() -> None:
            described.update((prefix, self._describe(prefix)) for prefix in listing.checkouts)

        programs.side_by_side([begin, describe])
        for prefix in self.git_prefixes:
            if prefix in listing.checkouts:
                index_time = git_copy.index_time(listing.checkouts[prefix])
                repository = described[prefix]
            else:
                index_time = git_copy.LONG_AGO
                first = checkpoints.latest
                rules = self._rules(prefix)
                repository = git_copy.describe_plain(self._store, first, checkpoints.index, rules)
            git_copy.install(self.folder, prefix, repository, self._objects_inside(), index_time)

    def _take_spare(self) -> dict[str, os.stat_result]:
        project = self._project
        listing = project.listing
        # A spare's files are as they were listed, so a later index would give them wrong hashes.
        indexes = {each.git_dir: each.index_signature() for each in listing.checkouts.values()}
        if not (self._spares and indexes.items() <= listing.indexes.items()):
            return {}
        mount_points = [project.prefix, *(f"{name}/" for name in self.mounted)]
        fixed = {folder for name in mount_points for folder in parents(name)}
        return self._spares.take(self._plain_files(), fixed)

    def leave_spare(self, filled_at: int) -> None:
        """Move out the files that the next copy of this folder can use. Nothing may be running."""
        if self._spares:
            top = self._project.top
            plain = self._plain_files()
            files = {n: plain[n] for n in plain if not may_hold_credentials(f"{top}/{n}")}
            self._spares.keep(files, filled_at)

    def _plain_files(self) -> Signatures:
        listing = self._project.listing
        left_out = self._project.masked | listing.huge
        return {name: listing.signatures[name] for name in listing.files if name not in left_out}

    def follow_git(self, prefix: str, with_head: bool) -> None:
        """Update a repository of the copy with the user's refs and, if `with_head`, their HEAD."""
        git_copy.follow(self.folder, prefix, self._describe(prefix), with_head)

    def _describe(self, prefix: str) -> git_copy.GitFiles:
        checkout = self._project.listing.checkouts[prefix]
        return git_copy.describe(checkout, self._store, self._rules(prefix))

    def _rules(self, prefix: str) -> bytes:
        hidden = (*self._project.masked, *self._project.dependencies)
        paths = (name.removeprefix(prefix) for name in hidden if name.startswith(prefix))
        return as_rules(paths, self._project.listing.built_in_rules)


def _known_files(project: Project, store: Store) -> dict[str, KnownFiles]:
    return {
        prefix: KnownFiles(checkout, store.git)
        for prefix, checkout in project.listing.checkouts.items()
        if checkout.object_format == "sha1"  # the store's hashes are SHA-1
    }


def _begin(
    checkpoints: Checkpoints,
    project: Project,
    files: Iterable[str],
    known: Mapping[str, KnownFiles],
    statuses: Mapping[str, os.stat_result],
) -> None:
    """Take the first checkpoint of `files`, some of whose `statuses` are known already.

    The paths are relative to the project's top.
    """
    prefix = project.prefix
    left_out = project.masked | project.listing.huge
    blobs = {at + name: blob for at, each in known.items() for name, blob in each.hashes().items()}
    folder = str(checkpoints.folder.path)
    recorded = {}
    hashes = {}
    for name in project.inside(name for name in files if name not in left_out):
        try:
            recorded[name] = statuses.get(prefix + name) or os.lstat(f"{folder}/{name}")
        except OSError:  # it could not be copied
            continue
        id, size = blobs.get(prefix + name, ("", None))
        if size == recorded[name].st_size:
            hashes[name] = id
    checkpoints.begin(recorded, hashes)


def _empty_file(scratch: Path) -> Path:
    (file := scratch / "empty-file").touch()
    return file


def _not_worth_copying(top: Path, ignored: list[str], isolated: bool) -> set[str]:
    """The ignored entries that are too large to copy, each alone or all together."""
    most = COPIED_FOR_A_SANDBOX if isolated else COPIED_FOR_THE_HOST
    sizes = {name: copying.size_within(f"{top}/{name}", *most) for name in ignored}
    bulky = {name for name, size in sizes.items() if size is None}
    room = COPIED_FOR_THE_HOST[1]
    for size, name in sorted((size, name) for name, size in sizes.items() if size):
        room -= size
        if room < 0:
            bulky.add(name)
    return bulky


class MountedFolders:
    """Notices when the user changes a folder that is mounted under a throwaway layer.

    The kernel caches lookups in such a mount, so the change shows only after it is mounted again.
    """

    def __init__(self, top: Path, names: Iterable[str]) -> None:
        self._top = top
        self._samples = {name: _sample(top / name) for name in names}

    def changed(self) -> list[str]:
        """The folders that have changed since they were last mounted. Empty if one is missing."""
        samples = {name: _sample(self._top / name) for name in self._samples}
        if not all(samples.values()):  # a missing one cannot be mounted
            return []
        return [name for name, sample in samples.items() if sample != self._samples[name]]

    def mark_mounted(self) -> None:
        self._samples = {name: _sample(self._top / name) for name in self._samples}


def _sample(path: Path) -> list[tuple[int, ...]]:
    """The signatures of a folder's top files and first subfolders, which an install changes."""
    waiting = [(str(path), 0)]
    found = []
    for entry, depth in waiting:
        with contextlib.suppress(OSError):
            found.append(signature(os.lstat(entry)))
            if depth < _DEEPEST and (room := _MOST_ENTRIES - len(waiting)) > 0:
                with os.scandir(entry) as entries:
                    inner = [
                        each.path
                        for each in entries
                        if each.name not in _CACHES
                        and (not depth or each.is_dir(follow_symlinks=False))
                    ]
                waiting += ((each, depth + 1) for each in sorted(inner)[:room])
    return found
