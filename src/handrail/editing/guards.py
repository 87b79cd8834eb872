"""Checks a file's new content against its old. Only errors that the edit adds count."""

import codecs
import re
from collections.abc import Iterable
from dataclasses import dataclass

from handrail.config.interface import InterfaceSettings
from handrail.editing import lint, syntax
from handrail.editing.document import Difference, Document
from handrail.editing.lint import Finding
from handrail.editing.statements import is_python, parse
from handrail.editing.structure import added_flaws

_MOST_CHARACTERS = 2_000_000
_UNDEFINED = ("F821", "F822")
# What Python's compiler refuses although it parses, such as `return` outside a function.
_UNCOMPILABLE = (
    *("F404", "F407", "F622", "F701", "F702", "F704", "F706", "F707"),
    *("PLE0115", "PLE0117", "PLE0118", "PLE1142", "PLE1700"),
)
_RULES = _UNDEFINED + _UNCOMPILABLE

ENCODING = "encoding"
_NOT_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")  # as Document decodes such a byte
_DECLARATION = re.compile(r"""\s*(?:#|<\?xml).*?coding[:=]\s*["']?([-\w.]+)""", re.ASCII)


@dataclass(frozen=True)
class Review:
    errors: tuple[Finding, ...] = ()  # reasons to refuse the edit
    doubts: tuple[Finding, ...] = ()  # errors from a parser that may be wrong
    flaws: tuple[Finding, ...] = ()  # valid code that is probably a mistake
    undefined: tuple[Finding, ...] = ()


def breaks_syntax(errors: Iterable[Finding]) -> bool:
    return any(error.code in (lint.SYNTAX, *_UNCOMPILABLE) for error in errors)


def is_guarded(path: str, settings: InterfaceSettings) -> bool:
    return is_python(path) or (settings.guard_other_languages and syntax.is_known(path))


def is_too_large(document: Document) -> bool:
    return sum(map(len, document.raw_lines)) > _MOST_CHARACTERS


def review(path: str, before: Document, after: Document, settings: InterfaceSettings) -> Review:
    """Raises CheckerFailed where the file could not be checked."""
    if not is_guarded(path, settings):
        return Review()
    if is_too_large(after):
        raise lint.CheckerFailed(f"the file is over {_MOST_CHARACTERS // 1_000_000} MB")
    if not is_python(path):
        errors, trusted = syntax.added_errors(path, before, after)
        return Review(errors=tuple(errors)) if trusted else Review(doubts=tuple(errors))
    if settings.guard == "compile":
        lint.begin(path, after, _RULES)  # ruff works while we read the structure
    readable = settings.catch_damage and not (parse(after).faults or parse(before).faults)
    flaws = added_flaws(before, after) if readable else []
    errors = []
    undefined: list[Finding] = []
    if settings.guard == "lint":
        errors = lint.paper_errors(path, before, after)
    elif settings.guard == "compile":
        for finding in lint.added_findings(path, before, after, _RULES):
            allowed = settings.allow_undefined_names and finding.code in _UNDEFINED
            (undefined if allowed else errors).append(finding)
    return Review(tuple(errors), flaws=tuple(flaws), undefined=tuple(undefined))


def marked_encoding(data: bytes) -> str:
    """The encoding, other than UTF-8, that a file's byte order mark names."""
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "UTF-32"
    return "UTF-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else ""


def encoding_errors(difference: Difference) -> list[Finding]:
    """Edits are written as UTF-8, so a file in another encoding can only be given ASCII."""
    added = difference.first_added(_NOT_ASCII)
    if not added:
        return []
    cause = _declared_encoding(difference.after) or _foreign_byte(difference.before)
    if not cause:
        return []
    message = (
        f"`{added[1]}` would be written as UTF-8, but {cause}. Use only ASCII, such as an escape "
        "sequence, or write the bytes from the shell"
    )
    return [Finding(added[0], ENCODING, message)]


def _declared_encoding(document: Document) -> str:
    for match in filter(None, map(_DECLARATION.match, document.lines[:2])):
        try:
            if not codecs.lookup(match[1]).name.startswith("utf-8"):
                return f"the file declares the encoding {match[1]}"
        except LookupError:
            continue
    return ""


def _foreign_byte(document: Document) -> str:
    for number, line in enumerate(document.lines, 1):
        if match := _NOT_UTF8.search(line):
            byte = ord(match[0]) - 0xDC00
            return f"the file is not UTF-8 (line {number} has the byte 0x{byte:02x})"
    return ""
