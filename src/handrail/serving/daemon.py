"""The process that holds a shell session: one JSON line in, and one out, for each connection."""

import contextlib
import json
import os
import secrets
import select
import signal
import socketserver
import sys
import threading
import time
from pathlib import Path
from typing import Any

from handrail.config.settings import validate
from handrail.episode.listener import Listener
from handrail.errors import HandrailError, InputError
from handrail.evaluation.datasets import load_tasks
from handrail.evaluation.datasets import select as select_tasks
from handrail.evaluation.grading import grade
from handrail.evaluation.task import Task, prepare
from handrail.serving.client import no_session, sockets_folder
from handrail.serving.episodes import open_episode
from handrail.stop_reasons import StopReason


class _Notes(Listener):
    """Keeps the notes for whoever stops the session."""

    def __init__(self) -> None:
        super().__init__()
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)


class _Daemon(socketserver.ThreadingUnixStreamServer):
    timeout = 0.2  # seconds between checks for idleness

    def __init__(self, order: dict[str, Any]) -> None:
        self.id = secrets.token_hex(4)
        self.path = f"{sockets_folder()}/{self.id}"
        self.task: Task | None = None
        self.settings = settings = validate(order["settings"], {})
        out = Path(order["out"]) if order["out"] else None
        repo = Path(order["repo"] or "")
        if order["task"]:
            choices = {name: order[name] for name in ("split", "recipes", "harness")}
            [self.task] = select_tasks(load_tasks(order["dataset"], **choices), [order["task"]])
            setup = prepare(self.task, settings)
            repo = setup.repo
            settings = setup.settings
        self.episode = open_episode("session", repo, settings, order["mode"], out, task=self.task)
        self.notes = self.episode.site.take_notes()
        self.episode.listener = self.listener = _Notes()
        self.idle_seconds: float = order["idle"]
        self.last_used = time.monotonic()
        self.callers: set[object] = set()
        self.ending = False
        super().__init__(self.path, _Handler)

    def serve(self) -> None:
        try:
            while not self.ending and (self.callers or self._idle() < self.idle_seconds):
                self.handle_request()
        finally:
            os.unlink(self.path)
            self.episode.stop(StopReason.CLOSED)
            self.server_close()  # waits for the last answers

    def _idle(self) -> float:
        return time.monotonic() - self.last_used

    def answer(self, request: dict[str, Any], cancel: threading.Event) -> dict[str, Any]:
        episode = self.episode
        computer = self.episode.computer
        if self.ending:
            raise no_session(self.id)
        match request["do"]:
            case "run":
                seen = episode.call("bash", {"command": request["action"]}, cancel)
                return {"text": seen.text, "status": seen.exit_code, "submitted": seen.submitted}
            case "diff" if episode.state.stopped:
                return self._shown(episode.stop(StopReason.CLOSED).patch)
            case "diff":
                patch = episode.site.diff()
                episode.checkpoint()  # so that `handrail diff` shows the same changes
                return self._shown(patch)
            case "stop":
                self.ending = True
                run = episode.stop(StopReason.CLOSED).run
                return {"run": str(run), "notes": self.listener.notes}
            case "grade":
                return self._grade()
        return {
            "root": episode.site.root,
            "task": self.task and self.task.id,
            "issue": episode.state.started.issue,
            "help": computer.help_with_caveats(),
            "network": episode.site.has_network,
            "timeout": computer.settings.timeout,
            "steps": episode.state.step,
            "idle": self._idle(),
            "notes": self.notes,
        }

    def _shown(self, patch: bytes) -> dict[str, Any]:
        exact = os.fsdecode(patch)
        shown = self.episode.redact(exact)
        return {"patch": shown, "redacted": shown != exact, "run": str(self.episode.folder)}

    def _grade(self) -> dict[str, Any]:
        """Grade the task.

        This ends the session, or a second try could learn from the hidden tests.
        """
        if not self.task:
            raise InputError("only a session that was started with --task can be graded")
        result = self.episode.stop(StopReason.CLOSED)
        verdict = grade(self.task, result.patch, self.settings)
        self.ending = True  # only now, so that a failure of the grader can be retried
        verdict.save(result.run, self.task.id)
        return {
            "run": str(result.run),
            "resolved": verdict.resolved,
            "reason": verdict.reason,
            "tampering": verdict.tampering,
        }


class _Handler(socketserver.StreamRequestHandler):
    server: _Daemon

    def handle(self) -> None:
        daemon = self.server
        if not (line := self.rfile.readline()).endswith(b"\n"):
            return
        request = json.loads(line)
        daemon.callers.add(self)
        cancel = threading.Event()
        if request["do"] == "run":
            threading.Thread(target=self._cancel_if_abandoned, args=[cancel], daemon=True).start()
        try:
            answer = daemon.answer(request, cancel)
        except (HandrailError, OSError) as error:
            answer = _failure(error)
        finally:
            if request["do"] != "describe":  # listing the sessions does not keep them alive
                daemon.last_used = time.monotonic()
            daemon.callers.discard(self)
        with contextlib.suppress(OSError):
            self.wfile.write(json.dumps(answer).encode() + b"\n")

    def _cancel_if_abandoned(self, cancel: threading.Event) -> None:
        """Ctrl-C on the caller should stop its command, as it would in a shell."""
        with contextlib.suppress(OSError, ValueError):
            while self in self.server.callers and not cancel.is_set():
                if select.select([self.connection], [], [], 0.2)[0]:
                    cancel.set()


def _failure(error: Exception) -> dict[str, Any]:
    return {"error": str(error), "bad_input": isinstance(error, InputError)}


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        daemon = _Daemon(json.load(sys.stdin))
    except (HandrailError, OSError) as error:
        print(json.dumps(_failure(error)))
        return
    with contextlib.suppress(BrokenPipeError):  # with nobody to use it, it will end when idle
        print(json.dumps({"id": daemon.id}), flush=True)
    # Let go of the caller's streams, or `id=$(handrail session start)` would never return.
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    daemon.serve()


if __name__ == "__main__":
    main()
