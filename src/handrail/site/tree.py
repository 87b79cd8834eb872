"""The files of a site, as the host sees them: how they are copied in, and their checkpoints."""

import contextlib
import os
import posixpath
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from handrail.repository.checkpoints import Checkpoints
from handrail.repository.folder import File, Folder, signature
from handrail.repository.git import GitError, git, names, private_env
from handrail.repository.git_copy import CheckedOut, GitData
from handrail.repository.listing import ALWAYS_IGNORED, MOST_TRACKED_BYTES, Exclusions, is_cache
from handrail.repository.locating import existing_folder
from handrail.repository.store import Store
from handrail.sandbox.kinds import launcher_class
from handrail.secrets.files import is_credentials_file, is_in_installed_package, read_start
from handrail.site.blueprint import Blueprint, Checkpoint, Mode
from handrail.site.copies import InPlace, PrivateCopy
from handrail.site.project import Project
from handrail.site.saved_folder import SavedFolder

_MOST_IGNORED_FILES = 20_000  # the most that are examined in one ignored folder

Written = tuple[str, Folder, str]  # a file's path, and a folder and a name to read it by


class Tree:
    """A site's files and their checkpoints. Paths are relative to the folder that is worked in."""

    def __init__(self, blueprint: Blueprint, scratch: Path, mode: Mode, is_first: bool) -> None:
        """`is_first` marks a run's main site, which prepares the store for its clean twin."""
        store = blueprint.store
        settings = blueprint.settings
        self._blueprint = blueprint
        self._scratch = scratch
        self._is_first = is_first
        scratch.mkdir(parents=True, exist_ok=True)
        self.surveyed_at = _stamp(scratch / "surveyed")
        self._is_masking = settings.mask_env_files and mode != "whole"
        with_surroundings = mode != "in_place" and not settings.workdir
        origin = blueprint.origin
        published = blueprint.published
        if settings.dependencies_from and mode in ("copy", "whole"):
            published = published or origin
            origin = existing_folder(settings.dependencies_from)
        redactor = blueprint.redact if self._is_masking else None
        project = Project(origin, store, with_surroundings, published, redactor)
        self.project = project
        if settings.dependencies_from:
            # These list the other checkout's files, and so would name those of a later fix.
            project.hidden += (n for n in project.dependencies if n.endswith(".egg-info"))
        self.exclusions = Exclusions(store)
        if is_first:
            store.borrow(project.object_folders)
            self.exclusions.add(project.inside([*project.listing.excluded, *project.masked]))
            self.exclusions.add(project.inside(project.listing.huge))
            self.exclusions.save(project.ignore_rules, project.listing.built_in_rules)
        has_mounts = launcher_class(settings).has_mounts
        self.source: InPlace | PrivateCopy
        if mode == "in_place":
            self.source = InPlace(project, scratch, has_mounts)
        else:
            self.source = PrivateCopy(project, scratch, store, has_mounts, mode == "whole")
        self.layout = self.source.layout
        self.path = self.layout.tree / project.prefix
        self.checkpoints = Checkpoints(store, self.path, scratch / "index", self.exclusions.covers)
        self.git = GitData(store, self.layout.tree, self.source.git_prefixes)
        self.surroundings = Surroundings(project, self.layout.tree, store, scratch / "live")
        self.history: list[str] = []  # the trees of the checkpoints taken here
        self._passed: list[str] = []  # those among them that an action only passed through
        self._checked_out = CheckedOut(Folder(self.layout.tree), self.source.git_prefixes)
        self._git_index: tuple[int, ...] = ()
        self._filled_at: int | None = None
        # The files that may have changed since the last checkpoint. None means any file.
        self._touched: set[str] | None = set()

    def fill(self) -> Checkpoint:
        store = self._blueprint.store
        is_pinned = not self._is_first or store.pin(self.project.object_folders)
        self.source.fill(self.checkpoints)
        if not is_pinned:
            store.pin_by_copying(self.checkpoints.latest)
        self._filled_at = _stamp(self._scratch / "filled")
        return Checkpoint(self.checkpoints.latest, self.git.save())

    def leave_spare(self) -> None:
        """Give up the untouched files to a later site. The tree is of no use afterwards."""
        filled_at = self._filled_at
        self._filled_at = None
        if filled_at and isinstance(self.source, PrivateCopy):
            # If we were killed now, the missing files must not pass for the model's work.
            (self._scratch / "live").unlink(missing_ok=True)
            self.source.leave_spare(filled_at)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go to a checkpoint. Git writes the files, so this is safe only before the model acts."""
        changes = self._blueprint.store.changes(self.checkpoints.latest, checkpoint.tree)
        self.checkpoints.restore(checkpoint.tree)
        self._outdate_builds(change.path for change in changes)
        if checkpoint.git and checkpoint.git != self.git.save():
            self.git.restore(checkpoint.git)

    def save(self, is_cancelled: Callable[[], bool]) -> None:
        """Remember every file as it is now, for `reset`. The latest checkpoint must be current."""
        self._saved_tree = self.checkpoints.latest
        self._saved_entries = self._blueprint.store.entries(self._saved_tree)
        stored = {self.project.prefix + name for name in self._saved_entries}
        self._saved = SavedFolder(
            self.layout.tree, self._scratch / "saved/tree", is_cancelled, stored
        )
        shutil.copy2(self.checkpoints.index, self._scratch / "saved-index")

    def reset(self, tree: str, may_stay: Callable[[Path], bool]) -> None:
        """Go back to the saved files, and from there to a checkpoint. Nothing may be running."""
        store = self._blueprint.store
        folder = self.checkpoints.folder
        undone = [
            change.path for change in store.changes(self._saved_tree, self.checkpoints.latest)
        ]
        for name in undone:  # one of them may lie in a cache that stays
            with contextlib.suppress(OSError):
                folder.remove(name)
        missing = self._saved.restore(may_stay)
        entries = {name: self._saved_entries[name] for name in self.project.inside(missing)}
        files = store.read(entries.values())
        for name, entry in entries.items():
            folder.create(name, files[entry], missing[self.project.prefix + name])
        shutil.copy2(self._scratch / "saved-index", self.checkpoints.index)
        self.checkpoints.latest = self._saved_tree
        self.checkpoints.restore(tree)
        changed = [change.path for change in store.changes(self._saved_tree, tree)]
        self._outdate_builds({*undone, *entries, *changed})

    def move_to(self, tree: str, rebuilt: Iterable[str]) -> None:
        """Go to a checkpoint, and keep the ignored files. Nothing may be running."""
        self.checkpoints.take()
        self.checkpoints.restore(tree)
        self._outdate_builds(rebuilt)

    def _outdate_builds(self, rebuilt: Iterable[str]) -> None:
        """Make sure that no earlier build of these files is used."""
        folder = self.checkpoints.folder
        for name in rebuilt:
            with contextlib.suppress(OSError), folder.parent(name) as (parent, last):
                os.utime(last, dir_fd=parent, follow_symlinks=False)
            # Python judges its compiled files by whole seconds.
            directory, stem = posixpath.split(name.removesuffix(".py"))
            for file, _ in folder.walk(posixpath.join(directory, "__pycache__")):
                if posixpath.basename(file).startswith(f"{stem}."):
                    folder.remove(file)

    def mark_ready(self) -> None:
        """Mark the tree as live: from now on it may hold work that no checkpoint has."""
        _stamp(self._scratch / "live")

    def touch(self, name: str | None = None) -> None:
        """Note that this file, or any file, may have changed."""
        path = os.path.join(self.path, name or "..")
        # A path through a link or `..` may name any file.
        is_plain = name and os.path.realpath(path) == path
        if name and is_plain and self._touched is not None:
            self._touched = self._touched | {name}
        else:
            self._touched = None

    @property
    def is_touched(self) -> bool:
        return self._touched != set()

    def take(self, thoroughly: bool) -> Checkpoint:
        """Take a checkpoint. Unless taken `thoroughly`, it may miss a background job's writes."""
        if thoroughly or self._touched is None:
            self.checkpoints.take(quickly=not thoroughly)
            self._note_what_git_wrote()
            self.git.save()
        else:
            self.checkpoints.take_only(self._touched)
        self._touched = set()
        if self.history[-1:] != [self.checkpoints.latest]:
            self.history.append(self.checkpoints.latest)
        return Checkpoint(self.checkpoints.latest, self.git.latest)

    def watch_uncommitted_files(self, committed: Mapping[str, str], tree: str) -> None:
        """From now on, note what the model's git writes to the files that the user has changed."""
        for at, head in committed.items():
            with contextlib.suppress(GitError):  # the commit has been pruned, or no file is there
                changes = self._blueprint.store.changes(head, f"{tree}:{at}")
                changed = (path for path, before, after in changes if before and after)
                self._checked_out.watch([self.project.prefix + at + path for path in changed])

    def take_passed(self) -> list[str]:
        """The trees that actions have passed through since this was last asked."""
        passed = self._passed
        self._passed = []
        return passed

    def _note_what_git_wrote(self) -> None:
        written = self._checked_out.take()
        if not (names := self.project.inside(written)):
            return
        store = self._blueprint.store
        latest = self.checkpoints.latest
        files = {
            name: store.add(File(entry.mode, written[self.project.prefix + name]))
            for name, entry in store.entries(latest, names).items()
            if name in names
        }
        if (tree := store.edit(latest, files)) != latest:
            self.history.append(tree)
            self._passed.append(tree)

    def has_new_git_index(self) -> bool:
        """Whether the model's git has written its index since this was last asked."""
        before = self._git_index
        with contextlib.suppress(OSError):
            self._git_index = signature(Folder(self.layout.tree).stat(".git/index"))
        return before != self._git_index

    def include(self, ignored: Iterable[str]) -> None:
        """Record these ignored files in checkpoints from now on, unless they are the user's own."""
        origin = self._blueprint.origin
        covers = self.exclusions.covers
        self.checkpoints.add(n for n in ignored if not (covers(n) and os.path.lexists(origin / n)))

    def is_masked(self, name: str) -> bool:
        """Whether an untracked file of the user's must be masked.

        The redactor learns its secrets.
        """
        self.project.note_changes([name])
        if not self._is_masking or is_in_installed_package(name):
            return False
        path = self._blueprint.origin / name
        if is_credentials_file(path):
            self._blueprint.redact.learn(read_start(path))
            return True
        return False

    def changed_ignored_files(self, overlays: Mapping[str, Path]) -> list[str]:
        """The ignored files written since the site was ready, except caches.

        `overlays` says where the writes to each mounted folder are kept.
        """
        since = (self._scratch / "live").stat().st_ctime_ns
        found = {name for name, _, _ in self._ignored_writes(overlays, since)}
        recorded = self._blueprint.store.entries(self.checkpoints.latest, found) if found else {}
        return sorted(found - recorded.keys())

    def unrecorded_writes(self, overlays: Mapping[str, Path], since: int) -> Iterator[Written]:
        """The files written since a `stamp` that are ignored, or outside the folder."""
        yield from self._ignored_writes(overlays, since)
        for name in self.surroundings.changed():
            inner = posixpath.normpath(self.project.prefix + name)
            status = Folder(self.layout.tree).stat(inner)
            if status and status.st_ctime_ns >= since:
                yield name, Folder(self.layout.tree), inner

    def _ignored_writes(self, overlays: Mapping[str, Path], since: int) -> Iterator[Written]:
        places = [(name, self.checkpoints.folder, name) for name in self.checkpoints.ignored()]
        places += ((name, Folder(layer.parent), layer.name) for name, layer in overlays.items())
        for name, folder, entry in places:
            if is_cache(f"{name}/"):
                continue
            for inner, status in islice(folder.walk(entry), _MOST_IGNORED_FILES):
                if status.st_ctime_ns > since and not is_cache(inner):
                    yield name + inner.removeprefix(entry), folder, inner

    def stamp(self) -> int:
        """A time before that of any file written from now on. A disk's clock is coarse."""
        return _stamp(self._scratch / "now") - 1


def was_left_live(scratch: Path) -> bool:
    """Whether a killed run left its tree in `scratch`. That tree may hold its latest work."""
    return (scratch / "live").exists()


def _stamp(file: Path) -> int:
    """Touch a file and return its time, which can be compared with other files' times."""
    file.touch()
    return file.stat().st_ctime_ns


class Surroundings:
    """Finds changes to the repository around the folder that is worked in. No patch holds them."""

    def __init__(self, project: Project, copy: Path, store: Store, ready: Path) -> None:
        """`ready` is a file that is touched once the copy has been set up."""
        self._prefix = project.prefix
        self._listing = project.listing
        self._theirs = Folder(project.top)
        self._ours = Folder(copy)
        self._store = store
        self._ready = ready

    def changed(self) -> list[str]:
        """The changed, new and deleted files that are not ignored. Each path starts with `..`."""
        if not self._prefix or not self._ready.exists():
            return []
        since = self._ready.stat().st_ctime_ns
        candidates = {*self._listing.files, *self._new_files()} - self._listing.huge
        return sorted(
            posixpath.relpath(f"/{name}", f"/{self._prefix}")
            for name in candidates
            if not name.startswith(self._prefix)
            and self._changed_at(name) > since
            and self._differs(name)
        )

    def _new_files(self) -> Iterator[str]:
        ignored = tuple(f"{name}/" for name in self._listing.excluded)
        rules = ["--exclude-per-directory=.gitignore", *(f"-x{rule}" for rule in ALWAYS_IGNORED)]
        for at in self._listing.checkouts:
            if at.startswith(self._prefix) or (at and not self._is_folder(at.rstrip("/"))):
                continue
            # With an index that does not exist, git lists every file that no rule ignores.
            folder = self._ours.path / at
            env = private_env(self._store.folder, folder)
            env["GIT_INDEX_FILE"] = str(self._ready.with_name("no-index"))
            for name in names(git("ls-files", "-z", "-o", *rules, cwd=folder, env=env)):
                is_known = at + name in self._listing.files
                if not (is_known or name.endswith("/") or f"{at}{name}/".startswith(ignored)):
                    yield at + name

    def _is_folder(self, name: str) -> bool:
        return bool((status := self._ours.stat(name)) and stat.S_ISDIR(status.st_mode))

    def _changed_at(self, name: str) -> int:
        """When a file last changed. For a missing one, when the nearest folder above it did."""
        try:
            return os.lstat(f"{self._ours.path}/{name}").st_ctime_ns
        except OSError:
            return self._changed_at(posixpath.dirname(name)) if name else 0

    def _differs(self, name: str) -> bool:
        try:
            ours, theirs = (f.read(name, MOST_TRACKED_BYTES) for f in (self._ours, self._theirs))
        except OSError:  # huge or unreadable
            return os.path.lexists(self._ours.path / name)
        return ours != theirs
