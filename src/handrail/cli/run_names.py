"""The RUN argument."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from handrail.cli import flags
from handrail.errors import InputError
from handrail.printable import warn


def add_argument(parser: ArgumentParser) -> None:
    help = "a run's folder, or the start of its name; default: this repository's latest run"
    parser.add_argument("run", metavar="RUN", nargs="?", help=help)


def chosen(options: Namespace) -> Path:
    from handrail.runs import catalogue
    from handrail.runs.folder import RunFolder
    from handrail.runs.log import read_start

    if options.run == "":  # as from a shell variable that was never set
        raise InputError("RUN is empty; name a run, or leave it out for the latest")
    if options.run:
        return RunFolder.open(catalogue.find(options.run)).path
    folder = catalogue.latest(flags.repository(options))
    title = read_start(folder).issue.partition("\n")[0][:60]
    warn(f"The latest run is {catalogue.short_name(folder)}: {title}")
    return folder
