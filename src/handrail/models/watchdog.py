"""Ends a request that blocks its thread, by hanging up on it from another."""

import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

from handrail.errors import Cancelled

POLL_SECONDS = 0.05
_IDLE_SECONDS = 5  # the thread outlives a request, so that a quick step need not start another


class Watchdog:
    def __init__(self) -> None:
        # These describe the latest request.
        self.verdict: Literal["stopped", "silent"] | None = None
        self.was_sent = False  # it reached the server, which may then bill it
        self.patience = 0.0  # seconds of silence
        self.sent_at = 0.0
        self.heard_at = 0.0
        self._should_stop: Callable[[], bool] | None = None
        self._sockets: list[weakref.ref[socket.socket]] = []
        self._lock = threading.Lock()
        self._is_running = False

    @contextmanager
    def watching(self, should_stop: Callable[[], bool], patience: float) -> Iterator[None]:
        try:
            with self._lock:
                self.verdict = None
                self.was_sent = False
                self.patience = patience
                self._should_stop = should_stop
                if not self._is_running:
                    threading.Thread(target=self._run, daemon=True).start()
                    self._is_running = True
            yield
        finally:
            with self._lock:
                self._should_stop = None
                self.hear()

    @property
    def seconds_since_sent(self) -> float:
        return time.monotonic() - self.sent_at if self.was_sent else 0

    @property
    def seconds_of_silence(self) -> float:
        return time.monotonic() - self.heard_at if self.was_sent else 0

    def hear(self) -> None:
        self.heard_at = time.monotonic()

    def trace(self, step: str, details: dict[str, Any]) -> None:
        """For httpcore, which calls it at each step of a request."""
        if step.endswith(("connect_tcp.complete", "start_tls.complete")):
            made = weakref.ref(details["return_value"].get_extra_info("socket"))
            self._sockets = [*(each for each in self._sockets if each()), made]
        elif step.endswith("send_request_headers.started"):
            if self.verdict:
                raise Cancelled
            self.hear()
            self.sent_at = self.heard_at
            self.was_sent = details["request"].method == b"POST"  # not a proxy's CONNECT

    def _run(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            with self._lock:
                silence = time.monotonic() - self.heard_at
                if not self._should_stop:
                    if silence > _IDLE_SECONDS:
                        self._is_running = False
                        return
                elif self._should_stop():
                    self._hang_up("stopped")
                elif self.was_sent and silence > self.patience:
                    self._hang_up("silent")

    def _hang_up(self, verdict: Literal["stopped", "silent"]) -> None:
        """This is also what makes a provider stop writing and billing."""
        self.verdict = verdict
        for reference in self._sockets:
            if connection := reference():
                with suppress(OSError):
                    # Not SSLSocket's own, after which the other thread would write in the clear.
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)
