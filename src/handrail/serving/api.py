"""The way into a run, for Python programs and for the commands of the same names."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from handrail.aci.command import Command
from handrail.agent import launch
from handrail.agent.issue import linked_images, read_image, read_text_file
from handrail.config.project import with_project
from handrail.config.settings import Settings, load_settings
from handrail.episode.listener import Listener
from handrail.errors import InputError
from handrail.forge.address import Publication, parse_address
from handrail.messages import Image
from handrail.repository.locating import existing_folder
from handrail.runs import catalogue
from handrail.runs.log import read_start
from handrail.runs.result import Result
from handrail.secrets.credentials import Credentials
from handrail.serving.handle import Approve, Run, Work

if TYPE_CHECKING:
    from handrail.forge.publisher import Publisher

PathLike = str | os.PathLike[str]


def start(
    issue: PathLike,
    repo: PathLike | None = None,
    *,
    images: Sequence[PathLike] = (),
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
    cancel: threading.Event | None = None,
    pr: bool = False,
    base: str | None = None,
    comment: bool = False,
    token_env: str | None = None,
    _terminal: Listener | None = None,
) -> Run:
    """Have a model fix `issue` in a copy of `repo`. Returns at once.

    A string is the issue's text or its URL, and a path is its file.
    """
    given = _overrides(settings, model, base_url, sandbox)
    wanted = Publication(pr, base, comment, token_env)
    address = parse_address(issue) if isinstance(issue, str) else None
    named = existing_folder(repo) if repo else None
    if not (named or address):
        named = (_terminal or Listener()).default_repo()
    run_folder = Path(out).expanduser().absolute() if out else None

    @functools.cache
    def settings_for(folder: Path | None) -> Settings:
        return load_settings(preset, with_project(folder, given) if folder else given)

    def work(listener: Listener) -> Result:
        url = str(issue) if address else None
        with _publishing(url, listener, wanted, is_new_run=True) as publisher:
            chosen = listener.confirm_sandbox(settings_for(named))
            folder = named
            if address:
                from handrail.forge import issues, remotes, services

                launch.check(chosen, listener.credentials)  # before a long clone
                if publisher:
                    forge = publisher.forge
                else:
                    forge = services.connect(address, token_env, listener.note)
                text, linked = issues.fetch_issue(forge)
                url = forge.address.url
                if not folder:  # only now can the project's own settings be read
                    folder = remotes.find_or_clone(forge)
                    chosen = settings_for(folder).override({"sandbox.kind": chosen.sandbox.kind})
            else:
                assert folder
                text, linked = _read_issue(issue, folder, listener)
            shown = tuple(dict.fromkeys([*map(read_image, images), *linked]))
            if text.strip() and not repo:
                text += _where_asked(folder)
            if run_folder:
                catalogue.remember(run_folder)
            with contextlib.ExitStack() as stack:
                published = None
                if publisher and pr:
                    published = stack.enter_context(publisher.starting(folder, chosen))
                    text += publisher.caveats
                stack.enter_context(listener.working())
                result = launch.start(
                    text,
                    folder,
                    chosen,
                    run_folder,
                    listener,
                    commands=commands,
                    issue_url=url,
                    images=shown,
                    published=published,
                )
            return (publisher or listener).conclude(result)

    if not _terminal:
        settings_for(named)  # a bad setting is raised at once
    return Run(work, Credentials(api_key, dict(headers or {})), approve, cancel, _terminal)


def fix(
    issue: PathLike,
    repo: PathLike | None = None,
    *,
    images: Sequence[PathLike] = (),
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
    cancel: threading.Event | None = None,
    pr: bool = False,
    base: str | None = None,
    comment: bool = False,
    token_env: str | None = None,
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
    cancel: threading.Event | None = None,
    pr: bool = False,
    base: str | None = None,
    comment: bool = False,
    token_env: str | None = None,
    _terminal: Listener | None = None,
) -> Result:
    """Go on with a run that was stopped or killed or, given a hint, follow up one that finished."""
    clone = existing_folder(repo) if repo else None
    stored = Path(run).expanduser()
    overrides = settings or {}

    def go_on(listener: Listener) -> Result:
        return launch.resume(stored, overrides, listener, hint, commands, clone)

    work = _continuing(go_on, stored, overrides, clone, Publication(pr, base, comment, token_env))
    return Run(work, Credentials(api_key, dict(headers or {})), approve, cancel, _terminal).result()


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
    cancel: threading.Event | None = None,
    pr: bool = False,
    base: str | None = None,
    comment: bool = False,
    token_env: str | None = None,
    _terminal: Listener | None = None,
) -> Result:
    """Start a new run from the files and history that `run` had after step `at`."""
    stored = Path(run).expanduser()
    overrides = _overrides(settings, model, base_url, None)
    folder = Path(out) if out else None

    def go_on(listener: Listener) -> Result:
        if folder:
            catalogue.remember(folder)
        return launch.fork(stored, at, overrides, folder, listener, hint, commands)

    work = _continuing(go_on, stored, overrides, None, Publication(pr, base, comment, token_env))
    return Run(work, Credentials(api_key, dict(headers or {})), approve, cancel, _terminal).result()


def _continuing(
    go_on: Work, run: Path, overrides: Mapping[str, object], repo: Path | None, wanted: Publication
) -> Work:
    """The work of going on from a stored run, with what is published before and after."""

    def work(listener: Listener) -> Result:
        with _publishing(read_start(run).issue_url, listener, wanted) as publisher:
            if publisher and wanted.pr:
                publisher.continuing(run, overrides, repo)
            with listener.working():
                result = go_on(listener)
            return (publisher or listener).conclude(result)

    return work


@contextlib.contextmanager
def _publishing(
    issue_url: str | None, listener: Listener, wanted: Publication, is_new_run: bool = False
) -> Iterator["Publisher | None"]:
    if wanted.base and not wanted.pr:
        raise InputError("--base names the branch for --pr, so it needs that flag")
    if not (wanted.pr or wanted.comment):
        yield None
        return
    from handrail.forge.publisher import Publisher

    publisher = Publisher(issue_url, listener, wanted, is_new_run)
    with publisher.announcing():
        yield publisher


def _where_asked(repo: Path) -> str:
    here = Path.cwd().resolve()
    if repo not in here.parents:
        return ""
    return f"\n\n(The user asked for this from the folder {here.relative_to(repo)}.)"


def _read_issue(issue: PathLike, repo: Path, listener: Listener) -> tuple[str, tuple[Image, ...]]:
    """Its text, and the images that its file links to."""
    if isinstance(issue, str):
        return issue, ()
    text = read_text_file(issue)
    file = Path(issue).expanduser()
    if not file.is_file():  # a pipe has no folder for links to start from
        return text, ()
    return text, linked_images(text, file, repo, listener.note)


def _overrides(
    settings: Mapping[str, object] | None,
    model: str | None,
    base_url: str | None,
    sandbox: str | None,
) -> dict[str, object]:
    named = {"model.name": model, "model.base_url": base_url, "sandbox.kind": sandbox}
    return {**(settings or {}), **{key: value for key, value in named.items() if value}}
