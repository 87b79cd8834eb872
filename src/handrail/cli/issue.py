"""Reads the ISSUE argument: text, a file's path, or - for standard input."""

import os
import re
import sys
from pathlib import Path

from handrail.agent.issue import read_text
from handrail.errors import InputError
from handrail.forge.address import parse_address

_URL = re.compile(r"(\w+://|www\.|git(hub|lab)\.com/)\S+")
# One word with a slash or a file's ending; or any one line that starts and ends like a path.
_PATH = re.compile(r"\S*[/\\]\S*|\S+\.\w{1,8}|(~|\.{0,2}|[\w-]+)/.*\.(md|txt|rst)")


def read_issue(argument: str) -> str | Path:
    if parse_address(argument):
        return argument
    path = os.path.expanduser(argument)
    if argument == "-" and sys.stdin.isatty():  # the terminal itself would cut a long line
        from handrail.keyboard.prompt import ask

        return ask("Type or paste the issue, and then press Ctrl-D.", "", lambda _: False) or ""
    if argument == "-":
        return read_text(sys.stdin.buffer, "standard input")
    if os.path.isdir(path) and argument:
        raise InputError(f"{argument} is a folder; give the repository with --repo")
    if os.path.exists(path):
        return Path(argument)
    if _URL.fullmatch(argument.strip()):
        raise InputError("the issue is only a URL, and not that of an issue on GitHub or GitLab")
    if _PATH.fullmatch(argument.strip()):
        raise InputError(f"there is no file {argument}; give an issue's file, or its text")
    return argument
