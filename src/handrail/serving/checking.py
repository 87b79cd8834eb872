"""Checks a patch, a run or the uncommitted work. Only a probe needs a model."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from handrail.checks import patches
from handrail.checks.checker import Checker
from handrail.checks.evidence import Evidence
from handrail.checks.progress import Progress
from handrail.config.project import with_project
from handrail.config.settings import Settings, flatten, load_settings
from handrail.errors import InputError, SandboxError, ServiceFailed, SetupFailed
from handrail.repository.locating import (
    existing_folder,
    surrounding_repository,
    tracking_repository,
)
from handrail.repository.patches import Patch
from handrail.repository.store import Store
from handrail.runs.folder import RunFolder
from handrail.runs.log import settings_from_log
from handrail.runs.state import RunState
from handrail.sandbox.kinds import check_available
from handrail.site.project import Project

PathLike = str | os.PathLike[str]
_MOST_PATCH_BYTES = 64 << 20
_ALREADY_APPLIED = "The checkout has this patch already, so it was compared with itself without it."


def check(
    patch: bytes | PathLike | None = None,
    repo: PathLike | None = None,
    *,
    base: str | None = None,
    test: str | Sequence[str] = (),
    sandbox: str | None = None,
    settings: Mapping[str, object] | None = None,
    probe: bool = False,
    issue: PathLike | None = None,
) -> Evidence:
    """What the project's tests say about a patch, which is bytes, a file, or a run's folder.

    With no patch, it checks the uncommitted work, or all that differs from `base`. With `probe`,
    a model also looks for faults. It is given `issue`, which is text, a URL or a file's path.
    """
    overrides = dict(settings or {})
    if test:
        overrides["agent.tests"] = [test] if isinstance(test, str) else list(test)
    if sandbox:
        overrides["sandbox.kind"] = sandbox
    if probe:
        overrides["agent.probe"] = True
    return check_with(patch, repo, base, overrides, Progress(), issue=issue)


def check_with(
    patch: bytes | PathLike | None,
    repo: PathLike | None,
    base: str | None,
    overrides: Mapping[str, object],
    progress: Progress,
    *,
    issue: PathLike | None = None,
) -> Evidence:
    """Only `overrides` can ask for a probe. The user's file and a run's settings cannot."""
    run = None
    settings = load_settings("default", overrides)
    wants_probe = settings.agent.probe and "agent.probe" in flatten(overrides)
    if issue and not wants_probe:
        raise InputError("--issue is for the model of --probe, so it needs that flag")
    if patch is not None and not isinstance(patch, bytes):
        if (path := Path(patch).expanduser()).is_dir():
            run = RunFolder.open(path)
        else:
            patch = read_patch_file(path)
    state = run.state if run else None
    if run and state:
        patch = run.patch()
        repo = repo or state.started.repo
        settings = _with_runs_setup(settings, state, overrides)
    assert patch is None or isinstance(patch, bytes)
    if patch is not None and not patch.strip():
        raise InputError("the patch is empty, so there is nothing to check")
    folder = existing_folder(repo) if repo else surrounding_repository()
    if not run:
        settings = load_settings("default", with_project(folder, overrides))
    subject = _Subject(patch, base)
    if run and state and not base and (start := state.start()):
        subject.run_start = (run.store, start.before_setup.tree)
    probe = None
    if wants_probe:
        from handrail.serving import probing  # it loads the model layer

        text = probing.find_issue(issue, run, patch, folder, base)
        probe = probing.for_check(settings, text, progress)
    return _check(folder, subject, settings, progress, probe)


def read_patch_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return read_patch_stream(file, str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_patch_stream(stream: BinaryIO, name: str) -> bytes:
    data = stream.read(_MOST_PATCH_BYTES + 1)
    if len(data) > _MOST_PATCH_BYTES:
        raise InputError(f"{name} is over the limit of {_MOST_PATCH_BYTES >> 20} MB")
    if b"\0" in data[:100]:
        raise InputError(f"{name} is not UTF-8 text; make it with git diff --output=FILE")
    return data


def _with_runs_setup(
    settings: Settings, run: RunState, overrides: Mapping[str, object]
) -> Settings:
    """The run's sandbox and tests, except that only the user's word leaves a patch unconfined."""
    stored = settings_from_log(run.settings, overrides)
    kind = stored.sandbox.kind if stored.sandbox.kind != "host" else settings.sandbox.kind
    taken: dict[str, object] = {"sandbox.kind": kind, "sandbox.in_place": False}
    if "agent.check_time" not in flatten(overrides):
        taken["agent.check_time"] = settings.agent.check_time
    # A stored run must not choose where the user's key goes, or how much is spent.
    own = {"model": settings.model, "limits": settings.limits}
    return stored.override(taken).model_copy(update=own)


class _Subject:
    """Finds the old tree before the set-up runs, and the new one after it."""

    def __init__(self, patch: bytes | None, base: str | None) -> None:
        self._patch = patch
        self._base = base
        self._old = ""
        self._first = ""
        self._prefix = ""
        self.run_start: tuple[Store, str] | None = None  # a run's store, and its first tree
        self.notes: list[str] = []

    def _fetch_run_start(self, store: Store) -> str | None:
        """A run's own starting files, if its store is still whole."""
        if self.run_start:
            other, tree = self.run_start
            with contextlib.suppress(SandboxError, OSError):
                if other.has(tree):
                    store.fetch(other, tree)
                    return tree
        return None

    def rewind(self, project: Project, store: Store, first: str) -> str:
        patch = self._patch
        run_start = self._fetch_run_start(store)
        self._first = run_start or first
        self._old = self._first
        if patch is None or self._base:
            self._old = store.edit(first, patches.committed_versions(project, store, self._base))
        if patch is not None:
            # A run's paths start in its own folder, and those of git at the repository's top.
            if not self.run_start and (top := tracking_repository(project.folder)):
                self._prefix = f"{project.folder.relative_to(top)}/"
            if not (self._base or run_start):
                read = Patch(patch, store, first, self._prefix)
                if before := read.undone():
                    self._old = before
                    self.notes.append(_ALREADY_APPLIED)
                else:
                    read.applied()  # so that a bad patch is refused before the set-up
        if patch is None and self._old == first:
            where = "is uncommitted"
            if self._base:
                where = f"differs from {self._base}"
            raise InputError(
                f"nothing {where}, so there is nothing to check; name a patch or --base"
            )
        return self._old

    def new_tree(self, checker: Checker) -> str:
        if self._patch is None:
            return checker.with_changes(self._old, self._first)
        read = Patch(self._patch, checker.store, checker.baseline, self._prefix)
        tree = read.applied()
        self.notes += read.notes
        return tree


def _check(
    folder: Path,
    subject: _Subject,
    settings: Settings,
    progress: Progress,
    probe: Callable[[Checker, str, Evidence], Evidence] | None,
) -> Evidence:
    began = time.monotonic()
    agent = settings.agent
    check_available(settings.sandbox)
    if settings.sandbox.setup:
        progress.tell("Running the set-up")
    else:
        progress.tell("Copying the project")
    try:
        with Checker.open(folder, settings, rewind=subject.rewind) as checker:
            if settings.sandbox.setup:  # the set-up does not count against --check-time
                began = time.monotonic()
            # Removing the copy takes about as long as making it did.
            seconds = agent.check_time - min(time.monotonic() - began, agent.check_time / 4)
            tree = subject.new_tree(checker)
            evidence = checker.evidence(tree, agent.tests, seconds, None, progress, began)
            evidence = checker.undo_hunks(evidence, None, progress)
            if probe:
                evidence = probe(checker, tree, evidence)
    except (SetupFailed, ServiceFailed) as error:
        cause = f"{error}. Mend --setup or --service"
        unmeasured = {"probes": "the project could not be set up"} if probe else {}
        return Evidence(verdict="unknown", cause=cause, unmeasured=unmeasured)
    return replace(evidence, notes=[*subject.notes, *evidence.notes])
