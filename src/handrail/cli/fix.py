"""handrail fix"""

import os
import re
import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any

import handrail
from handrail.agent.issue import read_text, read_text_file
from handrail.cli import flags
from handrail.errors import InputError
from handrail.forge.address import parse_address

_URL = re.compile(r"(\w+://|www\.|git(hub|lab)\.com/)\S+")
# One word with a slash or a file's ending; or any one line that starts and ends like a path.
_PATH = re.compile(r"\S*[/\\]\S*|\S+\.\w{1,8}|(~|\.{0,2}|[\w-]+)/.*\.(md|txt|rst)")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "issue",
        metavar="ISSUE",
        help="its text, a file's path, its URL on GitHub or GitLab, or - for standard input",
    )
    add = parser.add_argument
    add("--image", metavar="FILE", action="append", default=[], help="a screenshot; repeatable")
    add("--instructions", metavar="FILE", help="your own rules for the model")
    flags.add_project_flags(parser)
    flags.add_settings(parser, "choice")
    flags.add_run_flags(parser)
    parser.epilog = (
        "Exit status: 0 a non-empty patch was submitted, 1 the run ended otherwise, "
        "2 bad usage or input, 3 the provider or sandbox failed."
    )


def run(options: Namespace) -> int:
    from handrail.cli.outcome import at_terminal

    def fix(settings: dict[str, object], **shared: Any) -> "handrail.Result":
        if options.instructions:
            settings["agent.instructions"] = read_text_file(options.instructions)
        shared["_terminal"].advise = partial(flags.subfolder_hint, options)
        return handrail.start(
            _read_issue(options.issue),
            options.repo,
            images=options.image,
            preset=options.preset,
            out=options.out,
            settings=settings,
            **shared,
        ).result()

    return at_terminal(options, fix)


def _read_issue(argument: str) -> str | Path:
    """The ISSUE argument is text, a URL, a file's path, or - for standard input."""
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
