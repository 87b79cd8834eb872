"""Where an issue lives, and which token may go there."""

import os
import re
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from handrail.errors import InputError

_NAME = r"(?!\.+/)[\w.-]+"
_GITLAB = re.compile(rf"/({_NAME}(?:/{_NAME})+)/-/(?:issues|work_items)/(\d+)/?", re.ASCII)
_GITHUB = re.compile(rf"/({_NAME}/{_NAME})/issues/(\d+)/?", re.ASCII)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Address:
    is_gitlab: bool
    site: str  # scheme, host and port
    project: str
    number: int

    @property
    def host(self) -> str:
        return urlsplit(self.site).netloc

    @property
    def url(self) -> str:
        issues = "-/issues" if self.is_gitlab else "issues"
        return f"{self.site}/{self.project}/{issues}/{self.number}"

    @property
    def clone_url(self) -> str:
        return f"{self.site}/{self.project}.git"

    def is_remote(self, url: str) -> bool:
        """Whether a git remote, by https or ssh, is this project."""
        host = re.escape(urlsplit(self.site).hostname or "")
        project = re.escape(self.project)
        pattern = rf"(\w+://)?([^/]*@)?{host}(:\d+)?[:/]{project}(\.git)?/?"
        return bool(re.fullmatch(pattern, url, re.IGNORECASE))


class Publication(NamedTuple):
    """What the user wants written to the issue's forge."""

    pr: bool
    base: str | None
    comment: bool
    token_env: str | None


def parse_address(text: str) -> Address | None:
    """The issue's address, or None unless the whole text is an issue's URL."""
    text = text.strip()
    try:
        parts = urlsplit(text)
        port = f":{parts.port}" if parts.port else ""
    except ValueError:
        return None
    if parts.scheme not in ("http", "https") or not parts.hostname or len(text.split()) > 1:
        return None
    gitlab = _GITLAB.fullmatch(parts.path)
    if not (found := gitlab or _GITHUB.fullmatch(parts.path)):
        return None
    if parts.username:
        raise InputError(
            "leave the name and password out of the URL; give a token with --token-env"
        )
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    scheme = parts.scheme
    if host.removeprefix("www.") in ("github.com", "gitlab.com"):
        scheme = "https"
        host = host.removeprefix("www.")
    is_gitlab = bool(gitlab) or host == "gitlab.com"
    return Address(is_gitlab, f"{scheme}://{host}{port}", found[1], int(found[2]))


def find_token(address: Address, variable: str | None) -> str | None:
    """The token in `variable`, or else one that the user has set for this very host."""
    if variable and not os.environ.get(variable, "").strip():
        raise InputError("--token-env takes the name of a variable that is set")
    names = [variable] if variable else _token_variables(address)
    token = next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)
    if token and not re.fullmatch(r"[!-~]+", token):
        raise InputError("the token holds a space or a character that no token has")
    site = urlsplit(address.site)
    if token and site.scheme == "http" and site.hostname not in _LOOPBACK:
        raise InputError(f"a token is never sent unencrypted; use https://{address.host}")
    return token


def token_advice(address: Address) -> str:
    names = _token_variables(address)
    return f"set {names[0]}" if names else "name the variable that holds one with --token-env"


def _token_variables(address: Address) -> list[str]:
    """The variables that the forges' own tools would send to this host."""

    def configured_host(*variables: str, default: str = "") -> str:
        url = next(filter(None, map(os.environ.get, variables)), default)
        return url.rpartition("://")[2].rstrip("/").lower()

    if address.is_gitlab:
        host = configured_host("GITLAB_HOST", "CI_SERVER_URL", default="gitlab.com")
        return ["GITLAB_TOKEN"] if address.host == host else []
    if address.host == configured_host("GITHUB_SERVER_URL", default="github.com"):
        return ["GITHUB_TOKEN", "GH_TOKEN"]
    if address.host == configured_host("GH_HOST"):
        return ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"]
    return []
