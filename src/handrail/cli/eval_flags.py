"""The flags that `eval` and `grade` share."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable

from handrail.cli import flags
from handrail.errors import InputError

_BATCH_EPILOG = (
    "--sandbox docker, podman or apptainer uses each task's image. Exit status: 0 every task has a "
    "verdict or was set aside, 1 stopped early, 2 bad usage or input, 3 some tasks ended in an "
    "error. Run the same command again to go on."
)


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
    flags.add_setting(parser, "sandbox.platform")
    add("--remove-images", action="store_true", help="each official one, once its task is done")
    flags.add_settings(parser, "sandbox")
    flags.add_set_flag(parser)
    parser.epilog = _BATCH_EPILOG


def batch_overrides(options: Namespace) -> dict[str, object]:
    from handrail.evaluation.task import ENGINES

    if options.remove_images and options.cluster:
        raise InputError("--remove-images works on this machine, and not with --cluster")
    chosen = flags.overrides(options)
    if (kind := chosen.get("sandbox.kind")) in ENGINES:
        chosen["sandbox.kind"] = f"{kind}:{{image}}"
    return chosen
