"""Starts the user's servers in the sandbox, waits until they listen, and keeps them running."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from handrail.config.sandbox import SandboxSettings
from handrail.errors import Cancelled, InputError, ServiceFailed
from handrail.sandbox.link import LinkBroken
from handrail.sandbox.output import readable
from handrail.sandbox.ports import Address, listening
from handrail.sandbox.processes import listed_processes
from handrail.sandbox.shell import Execution, Sandbox

_POLL_SECONDS = 0.1
_DAEMON_SECONDS = 5  # for a server to listen after the command that forked it has succeeded
_STOP_SECONDS = 5
_MOST_OUTPUT = 2000


@dataclass
class _Service:
    name: str  # names its files, and tags its processes
    command: str
    addresses: set[Address] = field(default_factory=set)


def describe_servers(settings: SandboxSettings) -> list[str]:
    """What the model should know of the servers that it can reach."""
    sentences = [
        f"A server is running, started by `{command}`, with its output in "
        f"$HANDRAIL_DIR/service-{number}.log. If it ends, it is started again for you."
        for number, command in enumerate(settings.services, 1)
    ]
    if ports := ", ".join(map(str, settings.allow_ports)):
        sentences.append(f"You can reach these ports of the user's, on localhost: {ports}.")
    return sentences


class Services:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._settings = sandbox.launcher.settings
        commands = enumerate(self._settings.services, 1)
        self._services = [_Service(f"service-{number}", command) for number, command in commands]
        self._exports: bytes | None = None

    def start(self, is_cancelled: Callable[[], bool]) -> None:
        """Start those that are not running, in order, and wait until each listens."""
        for service in self._services:
            if not self._is_running(service) and (failure := self._start(service, is_cancelled)):
                _, log = self._sandbox.request("service_output", service.name)
                output = self._sandbox.redact(readable(log)).strip()[-_MOST_OUTPUT:]
                printed = f"Its output:\n{output}" if output else "It printed nothing."
                limits = "".join(f"{each.message} " for each in self._sandbox.take_breaches())
                shown = self._shown(service)
                raise ServiceFailed(f"the service {shown} {failure}. {limits}{printed}")

    def run_command(
        self, run: Callable[[], Execution], is_cancelled: Callable[[], bool]
    ) -> Execution:
        """Restart the services that have ended, and then run the command.

        A service's failure is shown and not raised, since the command may fix it.
        """
        try:
            ended = [
                each for each in self._services if each.addresses and not self._is_running(each)
            ]
            self.start(is_cancelled)
            news = [
                f"the service {self._shown(each)} had ended, and was restarted" for each in ended
            ]
        except (ServiceFailed, LinkBroken) as error:
            news = [str(error)]
        except Cancelled:
            return Execution("", 124, stopped=True, cancelled=True)
        done = run()
        notices = "".join(f"[Before this command, {each}]\n" for each in news)
        addresses = sorted({str(at) for each in self._services for at in each.addresses})
        return replace(done, output=notices + done.output, service_addresses=tuple(addresses))

    def _shown(self, service: _Service) -> str:
        return f"`{self._sandbox.redact(service.command)}`"

    def stop(self) -> None:
        for service in reversed(self._services):
            self._stop(service)

    def note_servers_of_setup(self) -> None:
        """Tell the user of servers that the set-up left.

        Call it before the restart that ends them.
        """
        sockets = self._held(self._listening(), tag="")
        if ports := sorted({at for at in sockets.values() if isinstance(at, int)}):
            self._sandbox.launcher.notes.append(
                f"The set-up left a server on port {', '.join(map(str, ports))}, which ends when "
                "the network is taken away. To keep it running, start it with --service CMD."
            )

    def _is_running(self, service: _Service) -> bool:
        # Addresses come first, because the model may have started the server again by hand.
        if service.addresses and service.addresses <= set(self._listening().values()):
            return True
        return self._state(service) == "running"

    def _start(self, service: _Service, is_cancelled: Callable[[], bool]) -> str | None:
        if self._exports is None:  # taken once, so that the model's variables never reach it
            self._exports = self._sandbox.exports()
        self._stop(service)
        self._sandbox.watch()
        before = self._listening()
        request = self._sandbox.request
        request(":", put=(f"{service.name}.exports", self._exports))
        script = (f"{service.name}.sh", os.fsencode(service.command) + b"\n")
        request("start_service", service.name, self._sandbox.launcher.root, put=script)
        timeout = self._settings.service_timeout
        deadline = time.monotonic() + timeout
        while not is_cancelled():
            time.sleep(_POLL_SECONDS)
            state = self._state(service)
            new = {inode: at for inode, at in self._listening().items() if inode not in before}
            addresses = set(self._held(new, service.name).values())
            if state not in ("running", "0"):
                return f"exited with status {state}"
            # Seen twice, so that a server with several sockets has opened them all.
            if addresses and addresses == service.addresses:
                return None
            service.addresses = addresses
            if state == "0":
                deadline = min(deadline, time.monotonic() + _DAEMON_SECONDS)
            if time.monotonic() >= deadline and not addresses:
                if state == "0":
                    return "ended without listening; it should run its server in the foreground"
                return f"did not listen within {timeout:g} seconds (sandbox.service_timeout)"
        raise Cancelled

    def _stop(self, service: _Service) -> None:
        service.addresses = set()
        if not self._state(service):
            return
        pids = [str(pid) for pid in self._processes(service.name)]
        for signal in ("TERM", "KILL"):
            if pids:
                self._sandbox.request("kill", "-s", signal, *pids)
            deadline = time.monotonic() + _STOP_SECONDS
            while (pids := self._alive(pids)) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)

    def _alive(self, pids: list[str]) -> list[str]:
        return readable(self._sandbox.request("alive", *pids)[1]).split()

    def _state(self, service: _Service) -> str:
        """Either "running" or its exit status. It is empty if the service has not been started."""
        return readable(self._sandbox.request("service_state", service.name)[1]).strip()

    def _listening(self) -> dict[int, Address]:
        status, tables = self._sandbox.request("socket_tables")
        if status:
            raise InputError("--service needs Linux or a container. Start the server yourself")
        return listening(readable(tables))

    def _held(self, sockets: dict[int, Address], tag: str) -> dict[int, Address]:
        """The sockets that the tagged processes hold.

        A shared network lists other programs' too.
        """
        if not sockets or not self._sandbox.shares_network:
            return sockets
        folders = (f"/proc/{pid}/fd/" for pid in self._processes(tag))
        _, links = self._sandbox.request("ls", "-l", "/dev/null", *folders)
        inodes = {int(inode) for inode in re.findall(rb"socket:\[(\d+)\]", links)}
        return {inode: address for inode, address in sockets.items() if inode in inodes}

    def _processes(self, tag: str) -> set[int]:
        return listed_processes(readable(self._sandbox.request("processes", tag)[1]))
