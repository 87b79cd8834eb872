"""Posts requests to one URL through its provider's SDK, and passes on the JSON that comes back.

The SDKs' typed methods walk the whole history on every request and build a model of each event.
`client.post` keeps their connections, proxies, sign-in and streams without that cost.
"""

import functools
import json
import os
import socket
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

from handrail.errors import Cancelled, ProviderError
from handrail.models import failures
from handrail.models.routes import Route
from handrail.models.streams import DONE
from handrail.secrets.values import is_distinctive

POLL_SECONDS = 0.05
_IDLE_SECONDS = 5  # the thread outlives a request, so that a quick step need not start another

_CONNECT_SECONDS = 10
_CLOSING_SECONDS = 5
_TAIL_BYTES = 32
_SHORTEST_SECRET = 8  # a placeholder such as "x" is no secret, and hiding it would garble words
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-amz-security-token")


class Watchdog:
    """Ends a request that blocks its thread, by hanging up on it from another."""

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


@dataclass(frozen=True)
class Whole:
    """An answer that was not streamed."""

    answer: dict[str, Any]


Piece = dict[str, Any] | Whole


@functools.cache
def _certificates(*_where: str | None) -> Any:
    """The TLS context. Building one takes 50 ms, so a batch's runs share it."""
    import httpx2

    return httpx2.create_ssl_context()


class Endpoint:
    def __init__(self, route: Route, path: str, timeout: float) -> None:
        self._route = route
        self._path = path
        self._timeout = timeout
        self._lock = threading.Lock()
        self._client: Any = None
        self._has_answered = False
        self._may_change_key_header = route.has_other_key_header
        secrets = [route.key, *filter(is_distinctive, route.given.secrets)]
        self._secrets = frozenset(filter(None, secrets))
        self.watchdog = Watchdog()
        self.url = route.base_url or "The provider"

    def open(self) -> None:
        with self._lock:
            if self._client is not None:
                return
            sdk = self._sdk = self._route.load_sdk()
            try:
                trusted = _certificates(*map(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR")))
                client = self._route.client(
                    sdk,
                    http_client=sdk.DefaultHttpxClient(
                        verify=trusted, event_hooks={"request": [self._before_sending]}
                    ),
                    timeout=sdk.Timeout(self._timeout, connect=_CONNECT_SECONDS),
                    max_retries=0,
                )
            except Exception as error:  # a bad proxy, certificate file or URL, in many types
                raise ProviderError(f"Cannot set up the connection: {self._quote(error)}") from None
            self._headers = self._route.headers(sdk, client)
            self.url = str(client.base_url.copy_with(userinfo=b"")).rstrip("/") + self._path
            self._client = client

    def close(self) -> None:
        with self._lock:
            if self._client is not None:
                self._client.close()
                self._client = None

    def post(self, body: bytes, should_stop: Callable[[], bool]) -> Generator[Piece, None, None]:
        """Each event of a stream, or else the whole answer. Raises Cancelled once told to stop.

        It times out unless the caller reports progress, so pings and empty events do not count.
        """
        watchdog = self.watchdog
        with watchdog.watching(should_stop, self._timeout), closing(self._pieces(body)) as pieces:
            try:
                for piece in pieces:
                    if watchdog.verdict:  # the socket is shut, but much may be buffered
                        break
                    yield piece
            except ProviderError:
                if not watchdog.verdict:
                    raise
        if watchdog.verdict == "stopped":
            raise Cancelled("the reply was stopped")
        if watchdog.verdict == "silent":
            raise self._timed_out()

    def expect_end(self) -> None:
        """The reply is whole, so a server that keeps its stream open is not waited for long."""
        if self.watchdog.patience > _CLOSING_SECONDS:
            self.watchdog.hear()
            self.watchdog.patience = _CLOSING_SECONDS

    def refusal(self, status: int, body: str, headers: Any = None) -> ProviderError:
        advice = self._route.advice_on_401
        return failures.from_response(status, self._hide(body), headers or {}, self.url, advice)

    def describe_bad_answer(self, body: str) -> str:
        said = self._quote(body)
        return f"{self.url} did not answer as a model does (check the base URL): {said}"

    def _pieces(self, body: bytes) -> Generator[Piece, None, None]:
        self.open()
        import httpx2

        try:
            stream = self._send(body)
            with closing(stream.response):
                self._has_answered = True
                self._may_change_key_header = False
                yield from self._read(stream)
        except self._sdk.APIConnectionError as error:
            raise self._unreachable(error.__cause__ or error) from None
        except httpx2.RequestError as error:
            raise self._unreachable(error) from None
        except self._sdk.APIError as error:
            self._has_answered = True
            if (response := getattr(error, "response", None)) and not response.is_success:
                raise self.refusal(response.status_code, response.text, response.headers) from None
            raise self._failure_in_stream(error.body) from None
        except ProviderError:
            raise
        except Exception as error:  # each cloud's libraries have their own types
            if self.watchdog.was_sent:
                said = self._quote(error)
                raise failures.Unfinished(f"{self.url} sent a broken stream: {said}") from None
            advice = f" {self._route.advice_on_401}" if self._route.cloud else ""
            raise ProviderError(f"Cannot make the request: {self._quote(error)}{advice}") from None

    def _send(self, body: bytes) -> Any:
        try:
            return self._client.post(
                self._path,
                cast_to=object,
                options={"headers": self._headers},
                stream=True,
                stream_cls=self._sdk.Stream[object],
                **self._route.content(body),
            )
        except self._sdk.AuthenticationError:
            if not self._may_change_key_header:
                raise
        self._may_change_key_header = False
        self._headers |= {"authorization": self._sdk.omit, "x-api-key": self._route.key}
        return self._send(body)

    def _read(self, stream: Any) -> Iterator[Piece]:
        response = stream.response
        kind = response.headers.get("content-type", "").replace("-", "")
        if "eventstream" in kind or response.read().lstrip().startswith((b"data:", b"event:")):
            yield from self._events(stream)
            return
        try:
            answer = json.loads(response.content.decode("utf-8", "replace"))
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            failure = ProviderError if response.content.strip() else failures.Transient
            raise failure(self.describe_bad_answer(response.text))
        yield Whole(answer)

    def _events(self, stream: Any) -> Iterator[Piece]:
        import httpx2

        # At "[DONE]" the SDK closes its response. Reading ours to the end keeps the connection.
        last = bytearray()

        def remembered(chunk: bytes) -> bytes:
            last[:] = (last + chunk)[-_TAIL_BYTES:]
            return chunk

        chunks = map(remembered, stream.response.iter_bytes())  # a generator would be closed too
        stream.response = httpx2.Response(200, content=chunks, request=stream.response.request)
        event = None
        for event in stream:
            if event.get("type") == "error":
                raise self._failure_in_stream(event)
            yield event
        if event and last.rstrip().endswith((b"\ndata: [DONE]", b"\ndata:[DONE]")):
            yield DONE
        self.expect_end()
        for _ in chunks:
            pass

    def _before_sending(self, request: Any) -> None:
        given = (request.headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS)
        self._secrets = self._secrets.union(given)
        request.extensions["trace"] = self.watchdog.trace
        # On a redirect to another server, httpx drops only `authorization`.
        ours = self._client.base_url
        if (request.url.scheme, request.url.netloc) != (ours.scheme, ours.netloc):
            for name in _KEY_HEADERS:
                request.headers.pop(name, None)

    def _failure_in_stream(self, body: Any) -> ProviderError:
        error = body.get("error", body) if isinstance(body, dict) else body
        return self.refusal(failures.status_of(error, otherwise=500), json.dumps({"error": error}))

    def _unreachable(self, error: BaseException) -> ProviderError:
        import httpx2

        cause = self._quote(error)
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            # A server that never answered is a wrong address; one that did may be restarting.
            kind = failures.Transient if self._has_answered else ProviderError
            return kind(f"Cannot connect to {self.url}: {cause}")
        if isinstance(error, httpx2.TimeoutException):
            return self._timed_out()
        return failures.Unanswered(f"{self.url} dropped the connection: {cause}")

    def _timed_out(self) -> ProviderError:
        return failures.Unanswered(f"{self.url} sent no reply in {self._timeout:g} s")

    def _quote(self, said: str | BaseException) -> str:
        is_bare = isinstance(said, BaseException) and not str(said)
        return failures.quote(type(said).__name__ if is_bare else self._hide(str(said)))

    def _hide(self, text: str) -> str:
        for secret in self._secrets:
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[key]")
        return text
