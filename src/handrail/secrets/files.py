"""Tells which files hold credentials, by their names and where need be by their content."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from handrail.secrets.shapes import find_shapes, private_key_lines
from handrail.secrets.values import named_secrets


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


# All names are in lower case. These files exist to hold credentials.
_ALWAYS = _names(
    ".envrc .flaskenv .dev.vars .netrc _netrc .git-credentials .pgpass pgpass.conf .pypirc"
    " .htpasswd .vault-token .vault_pass .dockercfg .s3cfg .boto .mylogin.cnf master.key"
    " credentials.toml credentials.tfrc.json .credentials.json .credentials .databrickscfg"
    " application_default_credentials.json settings-security.xml kubeconfig"
    " id_rsa id_dsa id_ecdsa id_ed25519 id_ecdsa_sk id_ed25519_sk"
)
_ALWAYS_SUFFIXES = tuple(
    ".env .tfvars .tfvars.json .tfstate .tfstate.backup .kubeconfig .p12 .pfx .ppk .kdbx .keytab"
    " .jks .keystore".split()
)
_ALWAYS_IN_FOLDER = _names(
    ".aws/credentials .cargo/credentials .gem/credentials git/credentials .kube/config"
    " huggingface/token huggingface/stored_tokens gcloud/credentials.db gcloud/access_tokens.db"
)
# These hold ordinary settings too, which tools need, so their content decides.
_SETTINGS = _names(
    ".npmrc npmrc .yarnrc .yarnrc.yml bunfig.toml .bunfig.toml pip.conf pip.ini uv.toml .condarc"
    " auth.toml auth.json settings.xml gradle.properties local.properties keystore.properties"
    " key.properties nuget.config .my.cnf .pg_service.conf .terraformrc terraform.rc .gitconfig"
    " rclone.conf .sentryclirc sentry.properties local.settings.json .curlrc .wgetrc"
)
_SETTINGS_IN_FOLDER = _names(
    ".docker/config.json .git/config .aws/config .bundle/config .cargo/config .cargo/config.toml"
    " gh/hosts.yml glab-cli/config.yml"
)
_DATA_SUFFIXES = _names("json yaml yml toml ini cfg conf properties xml txt csv")
_SAYS_SECRET = re.compile(r"(?:^|[._-])(?:secrets?|credentials?|creds)(?:[._-]|$)|^\.?tokens?\b")
# Private keys go by many names. Google's are JSON, and end in twelve digits of the key's id.
_KEY_SUFFIXES = _names("pem key p8 pk8 asc priv ovpn")
_SAYS_KEY = re.compile(r"key|^id_|rsa|ed25519|account|adminsdk|gcp|(?:^|[_-])sa\b|-[0-9a-f]{12}\.")
_PUBLIC = re.compile(
    r"(?:^|[._-])(?:examples?|samples?|template|tmpl|tpl|dist|schema|truststore|cacerts)(?:\.|$)"
    r"|\.(?:pub|py|js|mjs|cjs|ts|md)$|^go\.env$"
)
_SOURCE_SUFFIXES = (".py", ".js", ".ts", ".md")  # a quick way out for the commonest of those
_PACKAGE_FOLDER = (
    r"/(?:site-packages|dist-packages|node_modules|bower_components|__pycache__|vendor|gems"
    r"|lib/python3[.\d]*|pkg/mod|registry/src|\.m2/repository|\.gradle/caches|\.git/objects)"
)
_INSTALLED_PACKAGES = re.compile(rf"{_PACKAGE_FOLDER}$")
_IN_INSTALLED_PACKAGE = re.compile(rf"{_PACKAGE_FOLDER}/[^/]+/")
_MOST_BYTES = 1 << 16
MOST_BYTES_READ_WHOLE = 1 << 20


def may_hold_credentials(name: str) -> bool:
    """A quick first test, on a path's text alone. It is true of every credentials file."""
    return _kind(name) is not None


def is_credentials_file(path: Path | str) -> bool:
    kind = _kind(str(path))
    if kind is None or not os.path.isfile(path):
        return False
    if kind == "always":
        return True
    if kind == "settings":
        return holds_credentials(Path(path))
    text = _start_of(Path(path))
    return any(private_key_lines(text)) or text.startswith("AGE-SECRET-KEY-")


def holds_credentials(settings_file: Path) -> bool:
    """Whether a settings file holds a credential, judged by its content alone."""
    text = _start_of(settings_file)
    settings = re.sub(r"(?m)^[ \t]*[#;].*|<!--(?s:.*?)(?:-->|\Z)", "", text)
    return any(named_secrets(settings)) or any(find_shapes(text))


def read_start(file: Path, size: int = MOST_BYTES_READ_WHOLE) -> bytes:
    """An unreadable file is empty, as it is to any command that runs as this user."""
    with contextlib.suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return stream.read(size)
    return b""


def _start_of(path: Path) -> str:
    data = read_start(path, _MOST_BYTES)
    return "" if data.startswith(b"\x7fELF") else data.decode("utf-8", "replace")


def holds_installed_packages(folder: str) -> bool:
    return bool(_INSTALLED_PACKAGES.search(folder[-40:]))


def is_in_installed_package(name: str) -> bool:
    """Whether a relative path lies in a package's own folder, such as node_modules/tls."""
    return bool(_IN_INSTALLED_PACKAGE.search(f"/{name}"))


def find_credentials(folder: Path, skips: Callable[[str], bool] = lambda _: False) -> list[Path]:
    """The credentials files at any depth, but for installed packages' own. No link is followed."""
    found = []
    waiting = [str(folder)]
    is_of_packages = holds_installed_packages(str(folder))
    while waiting:
        try:
            with os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        is_installed = is_of_packages or holds_installed_packages(entry.path)
                        if not (is_installed or skips(entry.path)):
                            waiting.append(entry.path)
                    elif may_hold_credentials(entry.path) and not entry.is_symlink():
                        found.append(Path(entry.path))
        except OSError:
            continue  # it has gone, or is not ours to read
    return sorted(filter(is_credentials_file, found))


def _kind(path: str) -> str | None:
    """`always` where the name settles it, or what to look for in the file: `settings` or `key`."""
    if path.endswith(_SOURCE_SUFFIXES):
        return None
    parent, _, name = path.lower().rpartition("/")
    in_folder = f"{parent.rpartition('/')[2]}/{name}"
    suffix = name[1:].rpartition(".")[2] if "." in name[1:] else ""
    if (
        name in _ALWAYS
        or name.startswith((".env.", ".env-", ".env_", ".envrc."))
        or name.endswith(_ALWAYS_SUFFIXES)
        or in_folder in _ALWAYS_IN_FOLDER
    ):
        kind = "always"
    elif (
        name in _SETTINGS
        or in_folder in _SETTINGS_IN_FOLDER
        or (name == "config" and ".git/modules/" in parent)
        or ((not suffix or suffix in _DATA_SUFFIXES) and _SAYS_SECRET.search(name))
    ):
        kind = "settings"
    elif (
        suffix in _KEY_SUFFIXES
        or in_folder.startswith(".ssh/")
        or (suffix in ("", "json", "txt") and _SAYS_KEY.search(name))
    ):
        kind = "key"
    else:
        return None
    return None if _PUBLIC.search(name) else kind
