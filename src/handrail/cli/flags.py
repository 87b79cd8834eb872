"""The flags that several commands share. A setting's flag has its key as its `dest`."""

import math
import os
import re
import sys
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from collections.abc import Callable
from pathlib import Path
from typing import Any

from handrail.errors import InputError
from handrail.printable import warn

EDITS_REACH_THE_FOLDER = (
    "Each edit reaches your folder at once. Commits and ignored files stay in the sandbox,\n"
    "unless the work is in place."
)

_BATCH_EPILOG = (
    "--sandbox docker, podman or apptainer uses each task's image. Exit status: 0 every task has a "
    "verdict or was set aside, 1 stopped early, 2 bad usage or input, 3 some tasks ended in an "
    "error. Run the same command again to go on."
)
_URL = re.compile(r"(\w+://|www\.|git(hub|lab)\.com/)\S+")
# One word with a slash or a file's ending; or any one line that starts and ends like a path.
_PATH = re.compile(r"\S*[/\\]\S*|\S+\.\w{1,8}|(~|\.{0,2}|[\w-]+)/.*\.(md|txt|rst)")


class _Models(Action):
    """Sets the model. Given several times, it also lists them for --best-of."""

    def __call__(
        self, parser: ArgumentParser, options: Namespace, value: object, flag: str | None = None
    ) -> None:
        if earlier := getattr(options, self.dest):
            vars(options).setdefault("agent.models", [earlier]).append(value)
        setattr(options, self.dest, value)


def add_settings(parser: ArgumentParser, *groups: str) -> None:
    """Add the flags that the settings declare for these groups."""
    from handrail.config.reference import declared

    for group in groups:
        keys = [key for key, each in declared().items() if each.flag and each.flag.group == group]
        section = parser.add_argument_group(group) if len(keys) > 1 else parser
        for key in keys:
            add_setting(section, key)


def add_setting(parser: _ActionsContainer, key: str, **changes: Any) -> None:
    """`changes` replace the arguments that argparse would be given."""
    from handrail.config.reference import declared, flag_help

    setting = declared()[key]
    assert setting.flag
    flag = setting.flag
    arguments: dict[str, Any] = {"dest": key, "help": flag_help(setting)}
    if not flag.metavar:
        arguments |= {"action": "store_const", "const": not flag.name.startswith("--no-")}
    elif setting.is_list:
        arguments |= {"action": "append", "metavar": flag.metavar}
    else:
        action = _Models if key == "model.name" else "store"
        arguments |= {"action": action, "metavar": flag.metavar}
    parser.add_argument(*filter(None, (flag.short, flag.name)), **arguments | changes)


def add_set_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="any setting, such as interface.window=50; repeatable",
    )


def add_repo_and_preset_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--repo", metavar="DIR", help="default: the repository that you are in")
    add("--preset", metavar="P", default="default", help="default, paper, or a TOML file")


def add_project_flags(parser: ArgumentParser) -> None:
    add_repo_and_preset_flags(parser)
    add = parser.add_argument
    add("--out", metavar="RUN", type=Path, help="a new folder for the patch and the log")


def add_workspace_flags(parser: ArgumentParser) -> None:
    """For the commands that serve the interface to another agent."""
    add_project_flags(parser)
    add_set_flag(parser)
    add_settings(parser, "sandbox", "commands")


def repository(options: Namespace) -> Path:
    from handrail.repository.locating import existing_folder, surrounding_repository

    named = getattr(options, "repo", None)
    return existing_folder(named) if named else surrounding_repository()


def subfolder_hint(options: Namespace, repo: Path) -> str | None:
    """Advice for a failed check, if it ran above the folder that the user is in."""
    if options.repo or repo not in (here := Path.cwd().resolve()).parents:
        return None
    return (
        f"The check ran at the repository's root, not in {here.relative_to(repo)}. "
        "To run it where you are, add `--repo .`"
    )


def add_run_flags(parser: ArgumentParser) -> None:
    """For the commands that start or continue one run of a model."""
    add = parser.add_argument
    add("--apply", action="store_true", help="apply the patch if it is submitted")
    add("--json", action="store_true", help="print events and the result as JSON lines")
    add("--verbose", action="store_true", help="at a terminal, show each command and its output")
    add("--pr", action="store_true", help="open a draft pull request with it")
    add("--base", metavar="BRANCH", help="for --pr; default: your upstream branch")
    add("--comment", action="store_true", help="keep a comment on the issue, with the outcome")
    add("--token-env", metavar="NAME", help="the variable with the issue's token")
    add_set_flag(parser)
    add_settings(parser, "model", "sandbox", "limits", "evidence", "submit", "checks", "commands")


def overrides(options: Namespace) -> dict[str, object]:
    from handrail.config.settings import parse_assignments

    flags = {key: value for key, value in vars(options).items() if "." in key and value is not None}
    return parse_assignments(getattr(options, "set", [])) | flags


def read_issue(argument: str) -> str | Path:
    """An ISSUE argument is text, a URL, a file's path, or - for standard input."""
    from handrail.agent.issue import read_text
    from handrail.forge.address import parse_address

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


def add_run_argument(parser: ArgumentParser) -> None:
    help = "a run's folder, or the start of its name; default: this repository's latest run"
    parser.add_argument("run", metavar="RUN", nargs="?", help=help)


def chosen_run(options: Namespace) -> Path:
    from handrail.runs import catalogue
    from handrail.runs.folder import RunFolder
    from handrail.runs.log import read_start

    if options.run == "":  # as from a shell variable that was never set
        raise InputError("RUN is empty; name a run, or leave it out for the latest")
    if options.run:
        return RunFolder.open(catalogue.find(options.run)).path
    folder = catalogue.latest(repository(options))
    title = read_start(folder).title[:60]
    warn(f"The latest run is {catalogue.short_name(folder)}: {title}")
    return folder


def count_up_to(most: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not (text.isdecimal() and 1 <= int(text) <= most):
            raise ArgumentTypeError(f"give a whole number from 1 to {most}")
        return int(text)

    return count


def dollars(text: str) -> float:
    amount = float(text.removeprefix("$"))
    if not (math.isfinite(amount) and amount > 0):
        raise ArgumentTypeError("give an amount above 0")
    return amount


def add_dataset(parser: ArgumentParser) -> None:
    parser.add_argument(
        "dataset",
        metavar="DATASET",
        help="lite, verified, full, multilingual, pro, rebench, humanevalfix-python (or -js, "
        "-java), OWNER/NAME on the Hugging Face Hub, or a JSON, JSONL or Parquet file",
    )


def add_batch_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("tasks").add_argument
    add("--split", metavar="S", default="test", help="of a data set on the Hub; default test")
    add("--recipes", metavar="FILE", help="build these SWE-bench tasks without their images")
    add("--harness", metavar="DIR", help="the authors' repository, for Pro and SWE-rebench V2")
    add("--only", metavar="ID", nargs="+", action="extend", default=[], help="just these")
    add("--filter", metavar="REGEX", help="just those with a match in their id")
    add("--shuffle", metavar="SEED", nargs="?", type=int, const=0, help="before slicing")
    add("--slice", metavar="START:STOP", help="as in Python")
    add(
        "--check", action="store_true", help="first set aside those whose gold fails or need no fix"
    )
    add = parser.add_argument_group("machines").add_argument
    add(
        "--workers",
        metavar="N",
        type=count_up_to(4096),
        help="tasks at a time; default 4, or a cluster's threads",
    )
    add("--cluster", metavar="ADDRESS", help="a Dask scheduler to run them on")
    add_setting(parser, "sandbox.platform")
    add("--remove-images", action="store_true", help="each official one, once its task is done")
    add_settings(parser, "sandbox")
    add_set_flag(parser)
    parser.epilog = _BATCH_EPILOG


def batch_overrides(options: Namespace) -> dict[str, object]:
    from handrail.evaluation.task import ENGINES

    if options.remove_images and options.cluster:
        raise InputError("--remove-images works on this machine, and not with --cluster")
    chosen = overrides(options)
    if (kind := chosen.get("sandbox.kind")) in ENGINES:
        chosen["sandbox.kind"] = f"{kind}:{{image}}"
    return chosen
