"""Tells whether a run's model could read files that the user has not published."""

from collections.abc import Iterable
from pathlib import Path

from handrail.config.sandbox import SandboxSettings
from handrail.repository.locating import tracking_repository
from handrail.runs import events


def sandbox_exposure(sandbox: SandboxSettings, repo: Path | None) -> str | None:
    """What lets the model reach the user's own checkout with these settings, if anything does."""
    if sandbox.kind == "host":
        return "it has no sandbox"
    if sandbox.workdir and sandbox.kind in ("auto", "bwrap"):
        return "with sandbox.workdir, its copy does not cover your checkout"
    if repo:
        top = tracking_repository(repo) or repo
        for mount in (Path(name).expanduser().resolve() for name in sandbox.mounts):
            if mount.is_relative_to(top) or top.is_relative_to(mount):
                return f"{mount} is mounted"
    return None


def run_exposure(log: Iterable[events.Event]) -> str | None:
    """As `sandbox_exposure`, for a logged run and all the settings that it has had."""
    repo = None
    for event in log:
        if isinstance(event, events.Started) and not event.base:
            return "it was started without --pr"
        if isinstance(event, events.Started | events.Resumed):
            repo = Path(event.repo) if event.repo else repo
            sandbox = SandboxSettings.model_validate(event.settings["sandbox"])
            if cause := sandbox_exposure(sandbox, repo):
                return cause
    return None
