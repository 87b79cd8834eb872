"""Requests to a forge. The token is sent to its API, and never to another origin."""

import re
from collections.abc import Callable, Iterator
from time import sleep, time
from typing import Any

import httpx2

from handrail.errors import InputError, ProviderError
from handrail.forge.address import Address, token_advice
from handrail.secrets.excerpts import excerpt
from handrail.version import __version__

_LONGEST_WAIT = 60
_ATTEMPTS = 4
_MOST_REDIRECTS = 4
_MOST_PAGES = 20
_MOST_ANSWER_BYTES = 32 << 20


class Unavailable(ProviderError):
    """The forge failed or its answer was lost, so a request may or may not have taken effect."""


class Forbidden(ProviderError):
    """The token lacks a permission."""


def retrying(attempt: Callable[[], str], note: Callable[[str], None]) -> str:
    for number in range(1, _ATTEMPTS):
        try:
            return attempt()
        except Unavailable as error:
            _wait_to_retry(note, error, number)
    return attempt()


def _wait_to_retry(note: Callable[[str], None], cause: object, seconds: float) -> None:
    note(f"{cause}; trying again in {seconds:.0f} s.")
    sleep(seconds)


class Api:
    def __init__(
        self, address: Address, base: str, token: str | None, note: Callable[[str], None]
    ) -> None:
        self._address = address
        self._base = base  # the project's
        self._root = re.split("/(?:repos|projects)/", base)[0]
        self._token = token
        self._note = note

    def json(self, path: str, body: dict[str, object] | None = None, method: str = "GET") -> Any:
        return self._json(self._checked(self._base + path, body, method))

    def user(self) -> Any:
        """The token's owner."""
        return self._json(self._checked(f"{self._root}/user"))

    def pages(self, path: str) -> Iterator[Any]:
        """The items of every page. Links to pages could lead anywhere, so none is followed."""
        for page in range(1, _MOST_PAGES + 1):
            query = f"{'&' if '?' in path else '?'}per_page=100&page={page}"
            response = self._checked(self._base + path + query)
            yield from self._json(response)
            if "next" not in response.links and not response.headers.get("x-next-page"):
                return
        self._note(f"Only the first {_MOST_PAGES * 100:,} of {path.partition('?')[0]} were read.")

    def download(self, url: str, most_bytes: int) -> bytes | None:
        try:
            response = self._send(url, None, most_bytes, follow=True)
        except ProviderError:
            return None
        return response.content if response.is_success else None

    def _json(self, response: httpx2.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise ProviderError(f"{self._base} did not answer as GitHub or GitLab would") from None

    def _checked(
        self, url: str, body: dict[str, object] | None = None, method: str = "GET"
    ) -> httpx2.Response:
        """A successful answer. A POST that may have taken effect is not sent again."""
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                response = self._send_within_api(url, body, method)
            except Unavailable as lost:
                error: Exception = lost
                wait = None
            else:
                if response.is_success:
                    return response
                error = self._refusal(response)
                wait = _rate_limit(response)
            if wait is None and isinstance(error, Unavailable) and method != "POST":
                wait = attempt
            if wait is None or wait > _LONGEST_WAIT or attempt == _ATTEMPTS:
                break
            _wait_to_retry(self._note, error, wait)
        raise error

    def _send_within_api(
        self, url: str, body: dict[str, object] | None, method: str
    ) -> httpx2.Response:
        """Follows a GET to where a project or an issue has moved, if that is in the same API."""
        for _ in range(_MOST_REDIRECTS):
            response = self._send(url, body, _MOST_ANSWER_BYTES, method=method)
            if method != "GET" or not response.has_redirect_location:
                break
            url = str(response.url.join(response.headers["location"]))
            if not url.startswith(f"{self._root}/"):
                break
        return response

    def _headers(self, url: str) -> dict[str, str]:
        headers = {"User-Agent": f"handrail/{__version__}"}
        if url.startswith(f"{self._root}/"):
            if not self._address.is_gitlab:  # "full" adds HTML, with addresses of images that work
                headers["Accept"] = "application/vnd.github.full+json"
            if self._token:
                headers["Authorization"] = f"Bearer {self._token}"
        return headers

    def _send(
        self,
        url: str,
        body: dict[str, object] | None,
        most_bytes: int,
        follow: bool = False,
        method: str = "GET",
    ) -> httpx2.Response:
        """When it follows a redirect to another origin, the client drops the token."""
        client = httpx2.Client(
            headers=self._headers(url),
            timeout=30,
            follow_redirects=follow,
            max_redirects=_MOST_REDIRECTS,
            event_hooks={"response": [self._check_redirect] if follow else []},
        )
        try:
            with client, client.stream(method, url, json=body) as response:
                return _read(response, most_bytes)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise Unavailable(f"cannot reach {url.partition('?')[0]}: {error}") from None

    def _check_redirect(self, response: httpx2.Response) -> None:
        if not response.has_redirect_location:
            return
        target = str(response.url.join(response.headers["location"]))
        if not target.startswith(("https://", f"{self._address.site}/")):
            raise ProviderError(f"{response.url.host} redirects to an address without HTTPS")
        # The client would read the redirect's own body, however large.
        assert isinstance(response.stream, httpx2.SyncByteStream)
        response.stream.close()
        response.stream = httpx2.ByteStream(b"")

    def _refusal(self, response: httpx2.Response) -> Exception:
        host = self._address.host
        status = response.status_code
        advice = token_advice(self._address)
        if (wait := _rate_limit(response)) is not None:
            more = "" if self._token else f"; a token raises the limit: {advice}"
            return ProviderError(f"{host}'s rate limit is spent for {wait / 60:.0f} minutes{more}")
        if response.has_redirect_location:
            return InputError(f"{self._address.url} has moved; use its new URL")
        if status in (401, 404) and not self._token:
            return InputError(
                f"{self._address.url} does not exist or is private; for a token, {advice}"
            )
        if status == 401:
            return InputError(f"{host} refused the token")
        if status == 404:
            return InputError(f"{self._address.url} does not exist, or the token cannot see it")
        said = " ".join(response.text.replace(self._token or "\0", "[token]").split())
        kind = Unavailable if status >= 500 else Forbidden if status == 403 else ProviderError
        return kind(f"{host} answered {status}: {excerpt(said, 0, 300)}")


def _read(response: httpx2.Response, most_bytes: int) -> httpx2.Response:
    """The response with its whole body, if that is within the limit."""
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if len(content) > most_bytes:
            raise ProviderError(f"the answer from {response.url.host} is too large")
    response.headers.pop("content-encoding", None)
    return httpx2.Response(
        response.status_code,
        headers=response.headers,
        content=bytes(content),
        request=response.request,
    )


def _rate_limit(response: httpx2.Response) -> float | None:
    """The seconds to wait, if this is a rate limit."""
    get = response.headers.get
    if response.status_code not in (403, 429):
        return None
    if get("retry-after", "").isdigit():
        return float(response.headers["retry-after"])
    for prefix in ("x-ratelimit", "ratelimit"):
        if get(f"{prefix}-remaining") == "0" and get(f"{prefix}-reset", "").isdigit():
            return max(0.0, float(response.headers[f"{prefix}-reset"]) - time())
    # GitHub's secondary limit can come with no header, and its docs then ask for a minute.
    is_limit = response.status_code == 429 or "rate limit" in response.text.lower()
    return _LONGEST_WAIT if is_limit else None
