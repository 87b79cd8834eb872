"""Finds the values that stand under a telling name, in a text of any language or format."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterator

from handrail.secrets.shapes import find_shapes
from handrail.secrets.values import (
    Secret,
    if_secret,
    in_urls,
    is_distinctive,
    is_secret_name,
    is_stand_in,
    looks_random,
)

TELLING_WORDS = (
    "password passwd passphrase pass pwd pw _pat secret token key credential credentials webhook "
    "auth authorization"
).split()

_TELLING_WORD = re.compile("|".join(TELLING_WORDS))
_NAME_START = re.compile(r"[\w.-]{0,60}", re.ASCII)
_NAME_END = re.compile(r"[\w.-]*", re.ASCII)
_VALUE = r"""(?: [rbu]?(?P<quote>\\?["'`]) (?P<quoted>(?:\\.|[^\\\n]){0,4000}?) (?P=quote)
               | (?P<bare>[^\s"'`<>=:][^\s\0-\x1f]{0,4000}) )"""
_END_OF_NAME = r"""(?:\\?["'])?"""
# What may stand between a name and its value. The first that fits is taken.
_XML_TEXT = re.compile(r">\s{0,80}(?P<quoted>[^<\n]{1,4000})\s{0,80}</")
_PAIRED = re.compile(
    rf"""{_END_OF_NAME} ,? \s{{1,80}} ["']?value["']? [ ]?[=:][ ]? {_VALUE}""", re.VERBOSE | re.I
)
_ASSIGNED = re.compile(
    rf"""{_END_OF_NAME} \]? (?: :[ ]?[\w&|\[\] ]{{1,30}}(?==[ ]*["']) | [ ]string(?=[ ]=) )?
    [ \t]{{0,40}} (?: => | [:?]?= | :(?:[ ][|>]-?(?=\r?\n))? | (?:\|\||\?\?)(?=[ ]["']) )
    (?: [ ]?\(?\r?\n[ \t]{{1,40}}(?![\w"'.-]+:) | [ \t]{{0,40}} ) {_VALUE}""",
    re.VERBOSE,
)
_NEXT_ARGUMENT = re.compile(
    rf"""\\?["'] (?: ,\s{{0,80}} | \)[ ](?:or|\|\||\?\?)[ ] ) (?=\\?["']) {_VALUE}""", re.VERBOSE
)
_NEXT_WORD = re.compile(rf"""(?: \r?\n[ ]{{0,40}}- )? [ \t]{{1,40}} {_VALUE}""", re.VERBOSE)
# These set a value with a space alone: a Dockerfile, csh, fish and netrc.
_BEFORE_SPACED_NAME = re.compile(r"(?:\bENV|\bsetenv|\bset(?: -\w+)?|\blogin \S+)[ \t]+\Z")
_BEARER = re.compile(r"\b(Bearer|Basic) ([\w+/.=~-]{8,})")

_SIGN_OF_CODE = re.compile(
    r"\b(?:def|function|func|fn|class) \w+ ?[(:{]|\b(?:const|let|var) \w+ =|\b(?:self|this)\.\w"
    r"|\bfrom [\w.]+ import |<\?php"
)
# Under these names even a plain word is a credential. Code calls many other things a key or token.
_SURE_NAME = re.compile(
    r"(?:PASSWORD|PASSWD|PASSPHRASE|SECRET|[A-Z]_(?:PASS|PWD?)|^PWD|REQUIREPASS"
    r"|(?:API|ACCESS|SECRET|PRIVATE|AUTH|APP|MASTER|SIGNING|ENCRYPTION|LICENSE)_?(?:KEY|TOKEN))"
    r"(?:_?\d+|_(?:BASE|PROD|PRODUCTION|STAGING|LIVE|DEV|TEST|OLD|NEW))?$"
)
_EXPRESSION = re.compile(r"^[\w.$@:>-]*[(\[{]|^[$%@*&!][A-Za-z_]+$|^[A-Za-z_]\w*(?:\.[A-Za-z_]+)+$")
_TEMPLATE = re.compile(r"\$\{|\{\w*\}|\{\{|%\(|%[sd]\b|<[\w -]+>|\.\.\.|EXAMPLE|\[redacted|^--\w")
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SHORTEST = 4
_NEAR = 160  # characters
_MOST_ROWS = 1000
_OPAQUE_WORD = re.compile(r"""(?<![\w+/.~@#!-])(["'`]?)([\w+~@#!-]{10,})(?![\w+/(~@#!-]|\.\w)""")


def named_values(text: str, is_code: bool | None = None) -> Iterator[Secret]:
    """The passwords, keys and tokens in a text that may hold anything else too.

    In code, a word without quotes is a variable. The text shows whether it is code, unless told.
    """
    if is_code is None:
        is_code = bool(_SIGN_OF_CODE.search(text))
    for name, start, end in _telling_names(text):
        values = []
        if match := _value_after(text, name, start, end):
            readings = _readings(name, match, is_code)
            values = [value for value in readings if _is_credential(name, value, is_code)]
        if not values and is_sure_name(name):
            values = _random_words_after(text, end, is_code)
        for value in values:
            yield from if_secret(name, value)
    for secret in [*in_urls(text), *map(Secret._make, _BEARER.findall(text))]:
        is_in_prose = secret.name in ("Bearer", "Basic") and is_wordy(secret.value)
        if not (is_in_prose or _TEMPLATE.search(secret.value)):
            yield secret
    yield from (Secret("", text[start:end]) for start, end in find_shapes(text))


def _telling_names(text: str) -> Iterator[tuple[str, int, int]]:
    # The case of other letters is kept, since lowering one can change the text's length.
    lowered = text.encode("ascii", "replace").lower().decode()
    end = 0
    while word := _TELLING_WORD.search(lowered, end):
        before = text[max(end, word.start() - 60) : word.start()]
        start = word.start() - _length(_NAME_START, before[::-1], 0)
        end = word.end() + _length(_NAME_END, text, word.end())
        name = text[start:end]
        if name == "PASS" and not text.startswith("=", end):  # a test runner's verdict
            continue
        if len(name) < 100 and (is_secret_name(name) or name in ("pwd", "Pwd")):
            yield name, start, end


def _length(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return len(match[0]) if match else 0


def _value_after(text: str, name: str, start: int, end: int) -> re.Match[str] | None:
    before = text[max(0, start - 80) : start]
    forms = [_PAIRED, _ASSIGNED]
    if before.endswith("<"):
        forms.append(_XML_TEXT)
    # In a list of names, the next string is only another name.
    if name.startswith("--") or re.search(r"""\( ?["']\Z""", before):
        forms.append(_NEXT_ARGUMENT)
    starts_its_line = not before.rpartition("\n")[2].strip()
    is_set_apart = is_sure_name(name) and (starts_its_line or text.startswith((" '", ' "'), end))
    if name.startswith("--") or is_set_apart or _BEFORE_SPACED_NAME.search(before):
        forms.append(_NEXT_WORD)
    return next(filter(None, (form.match(text, end) for form in forms)), None)


def _random_words_after(text: str, end: int, is_code: bool) -> list[str]:
    """Whatever the syntax, a random word soon after a password's name is taken for the password."""
    near, _, rest = text[end : end + _NEAR].partition("\n")
    if near.rstrip().endswith(("=", "(")):
        near += rest.partition("\n")[0]
    words = _OPAQUE_WORD.findall(near.replace(":-", ": "))  # a default in the shell
    return [
        word
        for quote, word in words
        if (quote or not is_code) and looks_random(word) and re.search(r"\d", word)
    ][:1]


def in_columns(text: str, delimiter: str) -> Iterator[Secret]:
    """The values of a table's columns whose headings name a password."""
    with contextlib.suppress(csv.Error):
        rows = csv.reader(text.splitlines(), delimiter=delimiter)
        headings = next(rows, [])
        columns = [n for n, heading in enumerate(headings) if is_sure_name(heading.strip())]
        for row in itertools.islice(rows, _MOST_ROWS) if columns else ():
            for column in columns:
                if column < len(row) and is_distinctive(row[column]):
                    yield Secret(headings[column], row[column])


def _readings(name: str, match: re.Match[str], is_code: bool) -> Iterator[str]:
    """A value without quotes may end at a comma or an ampersand, or may have one in it."""
    if (quoted := match["quoted"]) is not None:
        yield quoted.strip()
        yield re.sub(r"""\\([\\"'/])""", r"\1", quoted.strip())
        return
    whole = match["bare"].rstrip(",;)]}\"'`\\")
    rest = match.string[match.end() : match.end() + 200].partition("\n")[0]
    starts_a_phrase = bool(re.match(r" [A-Za-z]", rest)) and is_wordy(whole)
    if starts_a_phrase and not (name.isupper() or name.startswith("--")):
        return
    for value in (whole, re.split(r"""[;&,"'<]|\\n""", whole)[0]):
        is_random = looks_random(value) and bool(re.search(r"\d", value))
        is_expression = _EXPRESSION.search(value) and (is_code or not is_random)
        is_variable = is_wordy(value) and "_" in value and is_secret_name(value) and name.islower()
        if not (is_expression or is_variable) and (is_random or not is_code):
            yield value


def _is_credential(name: str, value: str, is_code: bool) -> bool:
    if len(value) < _SHORTEST or _TEMPLATE.search(value) or not re.search(r"\w", value):
        return False
    if not value.isprintable() or "\ufffd" in value:
        return False
    if re.fullmatch(r"[~^<>=v]*\d+(?:\.[\dx]+)+\S*|\w+://[^@]*", value):
        return "webhook" in name.lower() and "://" in value
    name_words = {word.lower() for word in _WORDS.findall(name)}
    words = {word.lower() for word in _WORDS.findall(value)}
    if is_wordy(value) and words <= name_words:  # it only repeats the name
        return False
    if re.fullmatch(r"[A-Z]+(?:_[A-Z]+)+", value) and is_secret_name(value):  # a variable's name
        return False
    if re.search(r"\s", value):
        is_a_phrase = bool(re.fullmatch(r"[a-z ]+", value)) or name.isupper()
        is_a_label = bool(words & name_words) or not (is_a_phrase or re.search(r"\d", value))
        return is_sure_name(name) and not is_a_label
    if is_sure_name(name):
        return True
    if name.lower() in ("key", "auth") or name.lower().endswith(".key"):
        return len(value) >= 16 and looks_random(value)
    if not is_code and (name.isupper() or name.lower().endswith(("token", "pass"))):
        return not re.fullmatch(r"[a-z]+(?:\.[a-z]+)+", value)
    is_one_word = name.upper().endswith("_TOKEN") and len(value) >= 8 and value.isalpha()
    return is_one_word or _is_opaque(value)


def _is_opaque(value: str) -> bool:
    """Whether a value is unlike anything that a programmer would call a thing."""
    if not is_distinctive(value) or is_stand_in(value):
        return False
    is_one_long_word = len(value) >= 16 and value.isalpha() and value[1:].islower()
    return is_one_long_word or not is_wordy(value)


def is_wordy(value: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z_./:@$ -]*", value)) and not looks_random(value)


def is_sure_name(name: str) -> bool:
    return bool(_SURE_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name).upper()))
