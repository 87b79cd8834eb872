"""Serves the page on loopback. A request names a run by its id, never by a path."""

import contextlib
import json
import re
import secrets
import socketserver
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from handrail.analysis.library import Library
from handrail.analysis.readers.formats import reading
from handrail.errors import InputError, trying_to
from handrail.viewer import content
from handrail.viewer.html import page_frame

# Any port, so that a tunnel works. Any other host name is a DNS rebinding attack.
_LOCAL = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_Resource = tuple[str, Callable[[], content.Json]]  # its version, and how to make it


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, library: Library, port: int = 0) -> None:
        with trying_to(f"use port {port}"):
            super().__init__(("127.0.0.1", port), _PageHandler)
        # Every user of the machine can reach the port, so each request must hold this.
        self.token = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/{self.token}/"
        self.page = "".join(page_frame(served=True)).encode()
        self._library = library
        self._version = 1
        self._refreshing = threading.Lock()
        self._next_refresh = 0.0

    def refresh(self) -> None:
        """Look at the files again, spending at most about a fifth of the time on it."""
        if time.monotonic() < self._next_refresh or not self._refreshing.acquire(blocking=False):
            return
        try:
            start = time.monotonic()
            self._version += self._library.refresh()
            self._next_refresh = start + 5 * (time.monotonic() - start)
        finally:
            self._refreshing.release()

    def find(self, path: str) -> _Resource | None:
        library = self._library
        version = str(self._version)
        runs = library.runs
        groups = {str(n): group for n, group in enumerate(["", *content.groups(library)])}
        match path.split("/"):
            case ["data", "runs"]:
                return version, lambda: content.index(library)
            case ["data", "analysis", number] if number in groups:
                return version, lambda: content.analysis(library, groups[number])
            case ["data", "diff", id, baseline, tree] if id in runs:
                return "", lambda: content.diff(runs[id], baseline, tree)
            case ["data", "run" | "prompts" as part, id] if id in runs:
                run = runs[id]

                def make() -> content.Json:
                    with reading(Path(run.path)):
                        transcript = library.transcript(run)
                        if part == "prompts":
                            return content.prompts(transcript)
                        gold = library.gold.get(run.task or "")
                        return content.timeline(transcript, Path(run.path), gold)

                return library.stamp(run), make
        return None


class _PageHandler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the tab was closed
            super().handle()

    def do_GET(self) -> None:
        hosts = self.headers.get_all("Host") or []
        if len(hosts) != 1 or not _LOCAL.fullmatch(hosts[0].strip()):
            return self._send(HTTPStatus.FORBIDDEN, b"This page answers only to localhost.")
        path, _, query = self.path.partition("?")
        token, slash, path = path.removeprefix("/").partition("/")
        if not secrets.compare_digest(token.encode(), self.server.token.encode()):
            return self._send(HTTPStatus.FORBIDDEN, b"Open the address that handrail view printed.")
        if not slash:  # the page's own requests are relative to it
            return self._send(HTTPStatus.FOUND, b"", location=f"/{token}/")
        if not path:
            return self._send(HTTPStatus.OK, self.server.page, "text/html")
        known = query.partition("known=")[2]  # the version that the page has
        if known and path == "data/runs":
            self.server.refresh()
        if not (found := self.server.find(path)):
            return self._send(HTTPStatus.NOT_FOUND, b"There is no such run.")
        version, make = found
        if known and known == version:
            return self._send(HTTPStatus.NO_CONTENT, b"")
        try:
            body = json.dumps(make() | {"version": version})
        except InputError as error:
            return self._send(HTTPStatus.CONFLICT, str(error).encode("utf-8", "replace"))
        return self._send(HTTPStatus.OK, body.encode(), "application/json")

    def _send(
        self, status: HTTPStatus, body: bytes, kind: str = "text/plain", location: str = ""
    ) -> None:
        self.send_response(status)
        if location:
            self.send_header("Location", location)
        self.send_header("Referrer-Policy", "no-referrer")
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "DENY")
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
