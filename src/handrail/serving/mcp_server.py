"""Serves an episode over MCP on standard input and output."""

import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from handrail.episode.episode import Episode
from handrail.episode.listener import Listener, StandardError
from handrail.errors import Cancelled, HandrailError
from handrail.printable import warn
from handrail.serving import mcp_tools
from handrail.stop_reasons import StopReason
from handrail.version import __version__

_PROGRESS_SECONDS = 2


class _Service:
    """The episode opens in the background, since a client soon gives up on `initialize`."""

    def __init__(self, tools: list[types.Tool], open: Callable[[Listener], Episode]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._listener = StandardError()
        self._one_at_a_time = anyio.Lock()  # calls run in the order in which they arrive
        self._has_answered = False
        self._executor = ThreadPoolExecutor(1)  # its thread stays, since a sandbox may end with it
        self._opening: Future[Episode] = self._executor.submit(self._open, open)

    def _open(self, open: Callable[[Listener], Episode]) -> Episode:
        try:
            episode = open(self._listener)
        except Cancelled:  # the client has left
            raise
        except HandrailError as error:
            warn(f"handrail: {error}")
            raise
        for note in (*episode.site.take_notes(), f"The log is in {episode.folder}"):
            self._listener.note(note)
        return episode

    async def list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(self._tools.values()))

    async def call_tool(
        self, context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if not (tool := self._tools.get(call.name)):
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {call.name}")
        arguments = call.arguments or {}
        cancel = threading.Event()
        required = tool.input_schema.get("required", ())
        if missing := [name for name in required if name not in arguments]:
            return _failure(f"{call.name} needs {', '.join(missing)}.")

        async def report_progress() -> None:
            for tick in count(1):
                await anyio.sleep(_PROGRESS_SECONDS)
                doing = "Running" if self._opening.done() else "Setting the project up"
                await context.session.report_progress(tick * _PROGRESS_SECONDS, message=doing)

        async with anyio.create_task_group() as group:
            group.start_soon(report_progress)
            try:
                async with self._one_at_a_time:
                    work = partial(self._perform, call.name, arguments, cancel)
                    result = await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
            finally:
                cancel.set()
                group.cancel_scope.cancel()
        return result

    def _perform(
        self, name: str, arguments: dict[str, Any], cancel: threading.Event
    ) -> types.CallToolResult:
        try:
            episode = self._opening.result()
            answer = mcp_tools.call(episode, name, arguments, cancel)
        except (HandrailError, OSError) as error:
            return _failure(f"Handrail failed: {error}")
        if not self._has_answered:  # the list of tools was written before these were known
            self._has_answered = True
            answer = answer._replace(output="\n".join([*episode.computer.caveats(), answer.output]))
        # Some clients show only the text, and some only the structured content.
        return types.CallToolResult(
            content=[types.TextContent(text=answer.output)], structured_content=answer._asdict()
        )

    def stop(self) -> None:
        self._listener.wants_stop.set()
        if not self._opening.exception():
            self._opening.result().stop(StopReason.CLOSED)


def _failure(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


def serve(folder: str, tools: list[types.Tool], open: Callable[[Listener], Episode]) -> None:
    async def end_on_signal(service: _Service) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            await anext(signals)
            service.stop()
            os._exit(0)  # the thread that reads standard input cannot be cancelled

    async def main() -> None:
        async with anyio.create_task_group() as group, stdio_server() as (reading, writing):
            service = _Service(tools, open)
            server = Server(
                "handrail",
                version=__version__,
                instructions=(
                    f"A persistent shell, a file viewer and a checked editor for {folder}. "
                    "The other tools, but for diff and check, are also commands in the bash tool."
                ),
                on_list_tools=service.list_tools,
                on_call_tool=service.call_tool,
            )
            group.start_soon(end_on_signal, service)
            try:
                await server.run(reading, writing, server.create_initialization_options())
            finally:
                service.stop()
            group.cancel_scope.cancel()

    anyio.run(main)
