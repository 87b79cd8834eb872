"""Finds unknown secrets by their shape. Every search takes linear time."""

import functools
import re
from collections.abc import Iterator

from handrail.secrets.values import URL_CREDENTIALS, is_distinctive, is_secret_name, looks_random

Span = tuple[int, int]

# Not from detect-secrets, which is slow to import and lacks Anthropic's and Hugging Face's keys.
# For each issuer: how its tokens start, and the fewest characters that follow.
_TOKEN_PREFIXES = {
    "1Password": (["ops_eyJ"], 40),
    "age": (["AGE-SECRET-KEY-1"], 50),
    "Alibaba": (["LTAI"], 16),
    "Artifactory": (["AKCp", "cmVmdGtu"], 50),
    "Atlassian": (["ATATT3"], 50),
    "AWS": (["AKIA", "ASIA"], 16),
    "AWS Bedrock": (["ABSK", "bedrock-api-key-"], 60),
    "Databricks": (["dapi"], 32),
    "DigitalOcean": (["dop_v1_", "doo_v1_", "dor_v1_"], 40),
    "Docker Hub": (["dckr_pat_", "dckr_oat_"], 20),
    "Doppler": (["dp.pt.", "dp.st."], 40),
    "GitHub": (["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"], 30),
    "GitLab": (["glpat-", "gldt-", "glrt-", "glcbt-", "glptt-", "gloas-", "glagent-"], 20),
    "Google": (["AIza", "GOCSPX-", "ya29."], 28),
    "Grafana": (["glc_", "glsa_"], 32),
    "Groq, Perplexity, Replicate, xAI": (["gsk_", "pplx-", "r8_", "xai-"], 32),
    "Hugging Face": (["hf_"], 30),
    "Linear, Notion, Postman, Pulumi": (["lin_api_", "ntn_", "PMAK-", "pul-"], 40),
    "npm": (["npm_"], 30),
    "OpenAI, Anthropic, OpenRouter, DeepSeek": (["sk-"], 20),
    "PyPI": (["pypi-Ag"], 30),
    "RubyGems": (["rubygems_"], 40),
    "SendGrid": (["SG."], 60),
    "Sentry": (["sntrys_", "sntryu_"], 40),
    "Shopify": (["shpat_", "shpca_", "shppa_", "shpss_"], 32),
    "Slack": (["xoxa-", "xoxb-", "xoxe-", "xoxp-", "xoxr-", "xoxs-", "xapp-"], 20),
    "Slack's webhooks": (["hooks.slack.com/services/"], 40),
    "Stripe": (["sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"], 20),
    "Vault": (["hvs.", "hvb."], 24),
}
_SHORTEST_BODY = {prefix: n for prefixes, n in _TOKEN_PREFIXES.values() for prefix in prefixes}
TOKEN_STARTS = list(_SHORTEST_BODY)
# A dot or a slash belongs to a token only where more of the token follows, not a file's suffix.
_BODY = re.compile(r"[\w-]*(?:[./+]+[\w-]{8,}|\+[\w-]*|/[\w-]*(?=[/+=]))*=*", re.ASCII)

_LABELLED = re.compile(
    r"""[=:](?: {0,3}| ?(?:Bearer|Basic|basic|token) )\\?["']?"""
    r"((?>[\w+/.~-]{16,})=*)(?![(\[])",
    re.ASCII,
)
_BEARER = re.compile(r"Bearer ([\w+/.~-]{16,}=*)", re.ASCII)
_LABEL = re.compile(r"""(?<![\w-])((?>[\w-]+))\\?["']?\]? {0,20}\Z""", re.ASCII)
# Code gives lower-case names such as `token` to all sorts of things, so only these count.
_LOWER_CASE_LABEL = re.compile(
    r"secret_?access_?key|session_?token|_authToken|^_password|authorization|accountkey", re.I
)

_ARMOUR = re.compile(r"-----(BEGIN|END) ([A-Z0-9 ]{1,40})-----")
_BASE64 = re.compile(r"\\[nrt]|^\+|((?:[A-Za-z0-9+/]|\\/)+=*)", re.MULTILINE)
_LINE_END = re.compile(r"""\\[rn]|[\r\n"']| ?-----END|\Z""")
_KEY_LINE = 40  # the fewest characters in a full line of a key
_KEY_GAP = 300  # the most between two lines of a key: headers, quotes, line numbers or paths


@functools.lru_cache(1)  # a redaction asks three times about one text
def find_shapes(text: str) -> tuple[Span, ...]:
    finders = (_tokens, _labelled_values, _url_passwords, private_key_lines)
    return tuple(span for find in finders for span in find(text))


@functools.cache
def _prefix_pattern() -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, _SHORTEST_BODY)))


def _tokens(text: str) -> Iterator[Span]:
    position = 0
    while prefix := _prefix_pattern().search(text, position):
        start, position = prefix.span()
        if _starts_a_word(text, start) and (body := _BODY.match(text, position)):
            if len(body[0]) >= _SHORTEST_BODY[prefix[0]] and _is_token_body(prefix[0], body[0]):
                yield start, body.end()
                position = body.end()
            elif len(body[0]) > 200:  # or each prefix within it would have the rest read again
                position = body.end()


def _starts_a_word(text: str, start: int) -> bool:
    """Whether a token can start here: not within a word, as `sk-` is in `task-`.

    It may follow an escaped newline, a `%3D` or a colour code.
    """
    before = text[max(0, start - 8) : start]
    is_escape = re.search(r"(?:\\[nrt]|%[0-9A-F]{2}|\[[\d;]*m)\Z", before)
    return not before[-1:].isalnum() or not before[-1].isascii() or bool(is_escape)


def _is_token_body(prefix: str, body: str) -> bool:
    """Distinguishes a token from a name such as `npm_config_user_agent`, and from a placeholder."""
    if "EXAMPLE" in body or body.startswith(("ecdsa-", "ssh-")):  # OpenSSH's sk- key types
        return False
    if prefix in ("AKIA", "ASIA"):
        return bool(re.match(r"[A-Z0-9]{16}(?![A-Za-z0-9])", body))
    longest = max(re.split(r"[-_./+]", body), key=len)
    has_digits = len(longest) >= 16 and not longest.isalpha()
    return has_digits or looks_random(longest) or (len(longest) >= 4 and looks_random(body))


def _labelled_values(text: str) -> Iterator[Span]:
    for match in _BEARER.finditer(text):
        if looks_random(match[1]):
            yield match.span(1)
    for match in _LABELLED.finditer(text):
        if not looks_random(match[1]) or "EXAMPLE" in match[1]:
            continue
        before = re.sub(r"\\[nrt]", " ", text[max(0, match.start() - 80) : match.start()])
        name = label[1] if (label := _LABEL.search(before)) else ""
        if (name.isupper() and is_secret_name(name)) or _LOWER_CASE_LABEL.search(name):
            yield match.span(1)


def _url_passwords(text: str) -> Iterator[Span]:
    for match in URL_CREDENTIALS.finditer(text):
        password = match[2] or ""
        is_template = re.search(r"^[$%]\D|[{}()\[\]]", password)
        if is_distinctive(password) and not is_template:
            yield match.span(2)


def private_key_lines(text: str) -> Iterator[Span]:
    """The encoded lines of private keys, also where only a key's start or its end is in view.

    The BEGIN and END lines stay, since they are no secret and code that reads keys has them too.
    """
    if "PRIVATE KEY" not in text:
        return
    marks = list(_ARMOUR.finditer(text))
    for left, right in zip([None, *marks], [*marks, None], strict=True):
        opened = bool(left and left[1] == "BEGIN" and "PRIVATE KEY" in left[2])
        closed = bool(right and right[1] == "END" and "PRIVATE KEY" in right[2])
        if opened or closed:
            start = left.end() if left else 0
            end = right.start() if right else len(text)
            yield from _key_lines(text, start, end, opened, closed)


def _key_lines(text: str, start: int, end: int, opened: bool, closed: bool) -> Iterator[Span]:
    runs = [match for match in _BASE64.finditer(text, start, end) if match[1]]
    full = [run.span() for run in runs if len(run[1]) >= _KEY_LINE and not run[1].islower()]
    lines = set()
    if opened:
        edge = start
        for line in full:
            if line[0] - edge > _KEY_GAP:
                break
            lines.add(line)
            edge = line[1]
    if closed:
        edge = end
        for line in reversed(full):
            if edge - line[1] > _KEY_GAP:
                break
            lines.add(line)
            edge = line[0]
    yield from lines
    # The last line is shorter, and so is one that was cut off.
    last = max((line[1] for line in lines), default=start)
    for run in runs:
        if last <= run.start() <= last + _KEY_GAP and _LINE_END.match(text, run.end()):
            ends_the_key = closed and bool(lines) and len(run[1]) >= 3 and not run[1].isdigit()
            if ends_the_key or (opened and len(run[1]) >= 12 and looks_random(run[1])):
                yield run.span()
