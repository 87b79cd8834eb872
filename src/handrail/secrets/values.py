"""Finds the secrets among variables and in credentials files, by their names and their places."""

import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

# These two are matched against a name's words, in upper case and joined by underscores.
_SECRET_NAME = re.compile(
    r"(?:PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|(?:API|ACCESS|SECRET)KEY)\d*(?:_|$)"
    r"|(?:^|_)(?:KEY|CREDENTIALS?|WEBHOOK)(?:_|$)"
    r"|(?:(?:^|_)(?:(?:SSH|DB|REQUIRE)?PASS|AUTH|AUTHORIZATION|AUTH_IDENT)|_PWD?|_PAT)$"
)
_ABOUT_A_SECRET = re.compile(
    r"_(?:FILE|PATH|DIR|NAME|ID|PREFIX|TYPE|HEADER|FIELD|ENV|URI|ENDPOINT|ALGORITHM|LENGTH|SIZE"
    r"|TTL|EXPIRY|TIMEOUT|BACKEND|PROVIDER|HELPER|STORE|USER|USERNAME)$|(?<!WEBHOOK)_URL$"
    r"|(?:^|_)(?:PUBLIC|PUBLISHABLE|SORT|CACHE|PARTITION|ROUTING|CONFIG)_KEY(?:_|$)"
)
_NO_VALUE = frozenset(["", *"0 1 true false yes no on off none null bearer basic".split()])
# Words of which stand-in passwords are made. Code and its docs are full of them.
_STAND_IN = re.compile(
    r"(?:password|passwd|pass|pwd|secret|token|key|api|access|auth|testing|test|development|dev"
    r"|local|dummy|fake|example|sample|default|insecure|change|me|my|your|here|some|not|super|admin"
    r"|root|user|postgres|mysql|redis|db|foo|bar|x|[\W\d_])*",
    re.IGNORECASE,
)
_REFERENCE = re.compile(r"\$\{[^}]*\}+|\$[A-Z_]+|\$\(.*\)|\{\{.*\}\}|<[\w -]+>")

URL_CREDENTIALS = re.compile(r"""://([^\s/:@"'<>\\]*)(?::([^\s/"<>\\]*))?@""")
_ASSIGNED_NAME = re.compile(r"""(?<![\w.-])((?>[\w.-]+))["']?[ \t]{0,40}[=:][ \t]{0,40}""")
_QUOTED = r"""  "((?:[^"\\\n]|\\.)*)" | '([^'\n]*)'  """
_REST_OF_LINE = re.compile(rf"{_QUOTED} | ((?:\S|[ \t](?!\#))*)", re.VERBOSE)
_ONE_OPTION = re.compile(rf"{_QUOTED} | ([^\s;&,]*)", re.VERBOSE)
# Formats that do not write `name=value`: netrc, Maven, NuGet, pgpass, and HTTP headers.
_OTHER_FORMATS = (
    r"(?:^|\s)(password)[ \t]+([^\s=:]\S*)",
    r"<(password|passphrase)>([^<\n]+)<",
    r'Password" (value)="([^"\n]+)"',
    r"^[^\s:]+:(?:\d+|\*):[^\s:]+:([^\s:]+):(\S+)",
    r"\b(Bearer|Basic|basic) ([\w+/.=~-]{16,})",
)
_OPAQUE = re.compile(r"[\w+/.=~-]{20,}")


class Secret(NamedTuple):
    name: str  # what stands before it: a variable, a setting, or the user in a URL
    value: str


@functools.lru_cache(4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable or setting of this name holds a secret, in any style of naming."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).upper()
    return bool(_SECRET_NAME.search(words)) and not _ABOUT_A_SECRET.search(words)


def looks_random(value: str) -> bool:
    """Whether letters, digits and cases alternate more often than they do in an identifier."""
    digit_edges = len(re.findall(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])", value))
    case_changes = len(re.findall(r"[a-z][A-Z]", value))
    capitals = sum(map(str.isupper, value))
    mixes_cases = case_changes >= max(3, len(value) // 12) and capitals >= len(value) / 4
    return digit_edges >= max(3, len(value) // 12) or mixes_cases


def is_stand_in(value: str) -> bool:
    """Whether a value is one such as `changeme` or `test123`, which samples and tests use."""
    return len(value) < 24 and bool(_STAND_IN.fullmatch(value))


def is_distinctive(value: str) -> bool:
    """Whether a value is so unlike a word or a number that it can be redacted wherever it is."""
    if len(value) < 8:
        return False
    if value.isdigit() or (value.isalpha() and value[1:].islower()):
        return len(value) >= 16
    if is_stand_in(value):
        return False
    return len(value) >= 12 or not re.fullmatch(r"[A-Za-z._ -]+", value) or looks_random(value)


def secrets_of_variable(name: str, value: str, is_key: bool = False) -> Iterator[Secret]:
    """The value itself if its name says so, and any password in a URL or an option within it."""
    value = value.strip()
    if "\n" in value:  # shown with line numbers, it would no longer be found whole
        yield from secrets_of_file(value)
    if is_key or is_secret_name(name):
        yield from if_secret(name, value)
    yield from in_urls(value)
    yield from _assigned(value, _ONE_OPTION)


def secrets_of_file(text: str) -> Iterator[Secret]:
    """The secrets of a credentials file, whether it is dotenv, INI, TOML, YAML, JSON or XML."""
    yield from named_secrets(text)
    # A long random value is taken for a secret under any variable's name, or alone on its line.
    for line in text.splitlines():
        value = re.sub(r"^(?:export )?[A-Z]\w{0,30}=(?=[^=])", "", line.strip()).strip("\"'")
        if _OPAQUE.fullmatch(value) and looks_random(value):
            yield Secret("", value)


def named_secrets(text: str) -> Iterator[Secret]:
    """The values that a file's own syntax marks as passwords, tokens or keys."""
    yield from in_urls(text)
    yield from _assigned(text, _REST_OF_LINE)
    yield from _assigned(text, _ONE_OPTION)
    for pattern in _OTHER_FORMATS:
        for name, value in re.findall(pattern, text, re.MULTILINE):
            yield from if_secret(name, value)


def in_urls(text: str) -> Iterator[Secret]:
    for user, password in URL_CREDENTIALS.findall(text):
        if password and not _REFERENCE.fullmatch(password):
            yield Secret(f"://{user}", password)
            yield Secret(f"://{user}", unquote(password))
        if len(user) >= 16 and looks_random(user):  # a token in the user's place
            yield Secret("", user)


def _assigned(text: str, value_pattern: re.Pattern[str]) -> Iterator[Secret]:
    position = 0
    while name := _ASSIGNED_NAME.search(text, position):
        position = name.end()
        if is_secret_name(name[1]) and (match := value_pattern.match(text, position)):
            value = match[match.lastindex or 0].strip()
            if value.startswith(("{", "[")):  # a nested table, whose own names decide
                continue
            position = match.end()
            # Alone, these two names are as often a map's key or a method of signing in.
            if name[1].lower() not in ("key", "auth") or looks_random(value):
                yield from if_secret(name[1], value)


def if_secret(name: str, value: str) -> Iterator[Secret]:
    is_path = value.startswith(("/", "./", "~/")) and os.path.exists(os.path.expanduser(value))
    if not (value.lower() in _NO_VALUE or is_path or _REFERENCE.fullmatch(value)):
        yield Secret(name, value)
