"""Reads the ISSUE argument: text, a file's path, or - for standard input."""

import os
import re
import sys
from typing import BinaryIO

from handrail.agent.launch import MOST_ISSUE_CHARACTERS
from handrail.errors import InputError

_URL = re.compile(r"(\w+://|www\.|git(hub|lab)\.com/)\S+")
# One word with a slash or a file's ending; or any one line that starts and ends like a path.
_PATH = re.compile(r"\S*[/\\]\S*|\S+\.\w{1,8}|(~|\.{0,2}|[\w-]+)/.*\.(md|txt|rst)")


def read_issue(argument: str) -> str:
    path = os.path.expanduser(argument)
    if argument == "-" and sys.stdin.isatty():  # the terminal itself would cut a long line
        from handrail.keyboard.prompt import ask

        return ask("Type or paste the issue, and then press Ctrl-D.", "", lambda _: False) or ""
    if argument == "-":
        return _read(sys.stdin.buffer, "standard input")
    if os.path.isdir(path) and argument:
        raise InputError(f"{argument} is a folder; give the repository with --repo")
    if os.path.exists(path):
        return read_text_file(argument)
    if _URL.fullmatch(argument.strip()):
        raise InputError("the issue is only a URL, and not that of an issue on GitHub or GitLab")
    if _PATH.fullmatch(argument.strip()):
        raise InputError(f"there is no file {argument}; give an issue's file, or its text")
    return argument


def read_text_file(path: str) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return _read(file, path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _read(file: BinaryIO, name: str) -> str:
    most_bytes = 4 * MOST_ISSUE_CHARACTERS
    data = file.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise InputError(f"{name} is over the limit of {MOST_ISSUE_CHARACTERS:,} characters")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{name} is not UTF-8 text; save it as UTF-8")
    return re.sub(r"\r\n?", "\n", text)
