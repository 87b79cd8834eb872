"""The test runners of each language."""

import functools
import pkgutil

from handrail.checks.runners.base import Runner

# Each is a module of this package and a class.
RUNNERS = (
    "python:Python",
    "go:Go",
    "cargo:Cargo",
    "javascript:JavaScript",
    "tap:Tap",
    "cmake:CMake",
    "ruby:Ruby",
    "jvm:Jvm",
)


@functools.cache
def all_runners() -> tuple[Runner, ...]:
    return tuple(pkgutil.resolve_name(f"{__package__}.{name}")() for name in RUNNERS)
