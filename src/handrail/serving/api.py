"""The agent, for Python programs. Each function matches the command of its name."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from handrail.aci.command import Command
from handrail.agent import launch
from handrail.config.project import with_project
from handrail.config.settings import load_settings
from handrail.episode.listener import Listener
from handrail.forge.address import parse_address
from handrail.messages import Image
from handrail.repository.locating import existing_folder
from handrail.runs.result import Result
from handrail.secrets.credentials import Credentials
from handrail.serving.handle import Approve, Run

PathLike = str | os.PathLike[str]


def start(
    issue: str,
    repo: PathLike | None = None,
    *,
    model: str | None = None,
    base_url: str | None = None,
    preset: PathLike = "default",
    sandbox: str | None = None,
    out: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    commands: Sequence[Command] = (),
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    approve: Approve | None = None,
) -> Run:
    """Have a model fix `issue`, its text or its URL, in a copy of `repo`. Returns at once."""
    given, address = _overrides(settings, model, base_url, sandbox), parse_address(issue)
    loaded = load_settings(preset, given)
    named = existing_folder(repo or ".") if repo or not address else None
    run_folder = Path(out).expanduser().absolute() if out else None

    def work(listener: Listener) -> Result:
        text, folder, url = issue, named, None
        images: tuple[Image, ...] = ()
        if address:
            from handrail.forge import issues, remotes, services

            launch.check(loaded, listener.credentials)  # before a long clone
            forge = services.connect(address, None, listener.note)
            fetched = issues.fetch_issue(forge)
            text, images, url = fetched.text, fetched.images, forge.address.url
            folder = folder or remotes.find_or_clone(forge)
        assert folder
        return launch.start(
            text,
            folder,
            load_settings(preset, with_project(folder, given)),
            run_folder,
            listener,
            commands=commands,
            issue_url=url,
            images=images,
        )

    return Run(work, Credentials(api_key, dict(headers or {})), approve)


def fix(
    issue: str,
    repo: PathLike | None = None,
    *,
    model: str | None = None,
    base_url: str | None = None,
    preset: PathLike = "default",
    sandbox: str | None = None,
    out: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    commands: Sequence[Command] = (),
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    approve: Approve | None = None,
) -> Result:
    """`start`, and wait for the result."""
    return start(**locals()).result()


def resume(
    run: PathLike,
    *,
    hint: str | None = None,
    repo: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    commands: Sequence[Command] = (),
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    approve: Approve | None = None,
) -> Result:
    """Go on with a run that was stopped or killed or, given a hint, follow up one that finished."""
    clone = existing_folder(repo) if repo else None

    def work(listener: Listener) -> Result:
        return launch.resume(Path(run), settings or {}, listener, hint, commands, clone)

    return Run(work, Credentials(api_key, dict(headers or {})), approve).result()


def fork(
    run: PathLike,
    at: int,
    *,
    hint: str | None = None,
    model: str | None = None,
    base_url: str | None = None,
    out: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    commands: Sequence[Command] = (),
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    approve: Approve | None = None,
) -> Result:
    """Start a new run from the files and history that `run` had after step `at`."""
    overrides, folder = _overrides(settings, model, base_url, None), Path(out) if out else None

    def work(listener: Listener) -> Result:
        return launch.fork(Path(run), at, overrides, folder, listener, hint, commands)

    return Run(work, Credentials(api_key, dict(headers or {})), approve).result()


def _overrides(
    settings: Mapping[str, object] | None,
    model: str | None,
    base_url: str | None,
    sandbox: str | None,
) -> dict[str, object]:
    named = {"model.name": model, "model.base_url": base_url, "sandbox.kind": sandbox}
    return {**(settings or {}), **{key: value for key, value in named.items() if value}}
