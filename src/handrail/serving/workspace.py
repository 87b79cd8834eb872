"""The interface without the agent, on a folder of the user's."""

import contextlib
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from handrail.aci.command import Command
from handrail.aci.computer import Observation
from handrail.episode.episode import Episode
from handrail.errors import Cancelled, HandrailError, InputError
from handrail.models.wire import Sdk, tool_schema
from handrail.repository.locating import existing_folder
from handrail.repository.removal import scratch_folder
from handrail.serving.episodes import open_episode, settings_for_folder


class Workspace(contextlib.AbstractContextManager["Workspace"]):
    """A persistent shell with Handrail's commands. When a call returns, its edits are in `path`.

    Any thread may call it. The calls take turns.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        preset: str | os.PathLike[str] = "default",
        sandbox: str | None = None,
        *,
        settings: Mapping[str, object] | None = None,
        commands: Sequence[Command] = (),
    ) -> None:
        chosen = {"sandbox.kind": sandbox} if sandbox else {}
        folder = existing_folder(path)
        loaded, mode = settings_for_folder(folder, preset, {**(settings or {}), **chosen})
        with contextlib.ExitStack() as stack:
            run = stack.enter_context(scratch_folder())
            self._episode = open_episode("workspace", folder, loaded, mode, run, commands)
            stack.callback(_clean_up, self._episode)
            self._finalizer = weakref.finalize(self, stack.pop_all().close)
        self._episode.is_durable = False  # its log is thrown away
        self._calls: set[threading.Event] = set()

    def run(self, action: str, timeout: float | None = None) -> Observation:
        """Run a shell command line, in which the interface's commands can be used."""
        return self.call("bash", {"command": action}, timeout)

    def call(
        self, name: str, arguments: Mapping[str, Any] | str, timeout: float | None = None
    ) -> Observation:
        """Answer a model's call of one of the `tools`. A string of arguments is read as JSON."""
        if timeout is not None and not timeout > 0:
            raise InputError("timeout must be more than 0 seconds")
        self._calls.add(cancel := threading.Event())
        try:
            return self._episode.call(name, arguments, cancel, timeout)
        except Cancelled:
            return Observation("[The user interrupted this before it ran.]", 130, cancelled=True)
        finally:
            self._calls.discard(cancel)

    def interrupt(self) -> None:
        """Stop the running call, and those that wait their turn. The shell stays."""
        for cancel in list(self._calls):
            cancel.set()

    def tools(self, sdk: Sdk = "openai") -> list[Any]:
        """The shell and the commands, for the `tools` argument of an SDK."""
        return [tool_schema(tool, sdk) for tool in self._episode.computer.every_tool()]

    def help(self) -> str:
        """The commands as they are typed in the shell, for a prompt."""
        return self._episode.computer.help_with_caveats()

    def diff(self) -> bytes:
        """Every change since the workspace was opened, for `git apply`."""
        return self._episode.site.diff()

    def close(self) -> None:
        """End the shell and every process that it started, a running command included."""
        self._finalizer()

    def __exit__(self, *_: object) -> None:
        self.close()


def _clean_up(episode: Episode) -> None:
    try:
        with contextlib.suppress(HandrailError):  # the folder may have gone already
            episode.close_site()
            episode.site.discard()
    finally:
        episode.release()
