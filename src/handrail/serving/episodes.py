"""Opens an episode for a driver that has its own model: MCP, a session, or Python code."""

import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from handrail.aci.command import Command
from handrail.agent.run import explain
from handrail.config.project import with_project
from handrail.config.reference import declared
from handrail.config.section import Obeyed
from handrail.config.settings import Settings, flatten, keys_set_by_user, load_settings
from handrail.episode.episode import Episode
from handrail.episode.listener import Listener
from handrail.errors import HandrailError, InputError
from handrail.messages import Message
from handrail.repository.removal import remove_tree
from handrail.runs.events import Prepared
from handrail.runs.state import RunState
from handrail.sandbox.kinds import check_available
from handrail.site.blueprint import Mode

if TYPE_CHECKING:
    from handrail.evaluation.task import Task

Preset = str | os.PathLike[str]


def settings_for_folder(
    folder: Path, preset: Preset, overrides: Mapping[str, object]
) -> tuple[Settings, Mode]:
    """The settings and the site's mode for working on a folder of the user's."""
    overrides = with_project(folder, overrides)
    settings, chosen = _load(preset, overrides, honoured=_keys(Obeyed.BY_CHECKS))
    is_unconfined = settings.sandbox.kind == "host" and "sandbox.in_place" not in chosen
    return settings, "in_place" if settings.sandbox.in_place or is_unconfined else "mirror"


def settings_for_task(
    preset: Preset, overrides: Mapping[str, object], honoured: Collection[str] = ()
) -> Settings:
    """The settings for working on a benchmark's task."""
    settings, _ = _load(preset, overrides, honoured)
    if flatten(overrides).get("sandbox.in_place"):
        raise InputError("sandbox.in_place cannot be used with a task, which is always copied")
    return settings


def _load(
    preset: Preset, overrides: Mapping[str, object], honoured: Collection[str]
) -> tuple[Settings, set[str]]:
    """Load the settings, and refuse any that only our own loop obeys.

    Also returns the keys that the user has set.
    """
    settings = load_settings(preset, overrides)
    chosen = keys_set_by_user(os.fspath(preset), overrides)
    # The user's defaults file applies to every command, so nothing in it is refused.
    in_file = chosen - keys_set_by_user("default", {})
    # A preset file may be there for `fix` too, so only its safeguards are refused.
    asked = in_file & _keys(Obeyed.AS_SAFEGUARD)
    asked |= {key for key in flatten(overrides) if key.startswith(("agent.", "limits."))}
    values = flatten(settings.model_dump())
    for key in sorted(asked - {*_keys(Obeyed.BY_ALL), *honoured}):
        if values.get(key):
            raise InputError(
                f"{key} is a setting of Handrail's own agent, and would have no effect here; "
                "leave it out, and enforce it in the agent that makes the calls"
            )
    return settings, chosen


def _keys(obeyed: Obeyed) -> set[str]:
    return {key for key, setting in declared().items() if setting.obeyed == obeyed}


def open_episode(
    driver: str,
    repo: Path,
    settings: Settings,
    mode: Mode,
    out: Path | None,
    commands: Sequence[Command] = (),
    task: "Task | None" = None,
    listener: Listener | None = None,
) -> Episode:
    """Start a logged episode, whose calls the `driver` makes."""
    check_available(settings.sandbox)
    settings = settings.override(
        {"model.name": None, "agent.verify": None, "agent.interactive": False}
    )
    listener = listener or Listener()
    issue = task.issue if task else ""
    task_id = task.id if task else None
    episode = Episode.begin(
        repo, settings, out, listener, RunState(), issue, task_id, driver=driver
    )
    try:
        episode.open(mode, commands)
        issue = episode.state.started.issue
        tools = tuple(episode.computer.every_tool())
        messages = (Message("user", issue),) if issue else ()
        episode.record(Prepared(root=episode.site.root, messages=messages, tools=tools))
        episode.log_start()
    except BaseException as error:
        with contextlib.suppress(HandrailError, OSError):  # or it would pass for a killed run
            episode.stop(*explain(error))
        episode.release()
        remove_tree(episode.run.work)
        raise
    return episode
