"""Runs git on the host."""

import contextlib
import io
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from handrail.errors import InputError, SandboxError
from handrail.repository import programs


class GitError(SandboxError):
    def __init__(self, message: str, status: int, output: bytes = b"") -> None:
        super().__init__(message)
        self.output = output
        self.status = status


def git(
    *arguments: str, cwd: Path, input: bytes = b"", env: Mapping[str, str] | None = None
) -> bytes:
    try:
        done = programs.run(
            ["git", "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}", *arguments],
            cwd=cwd,
            input=input,
            env={**git_variables(), **(env or {})},
        )
    except FileNotFoundError as error:
        missing = "git is not installed" if cwd.exists() else f"{cwd} does not exist"
        raise InputError(missing) from error
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())
        said = f"it got signal {-done.returncode}" if done.returncode < 0 else said
        verb = next(word for word in arguments if word[0] != "-" and "=" not in word)
        raise GitError(f"git {verb} failed: {said}", done.returncode, done.stdout)
    return done.stdout


def git_variables() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    return inherited | {"LC_ALL": "C"}


def start_from(folder: Path, address: str, commit: str, branch: str, *options: str) -> None:
    """Make a repository whose branch is at another's commit, with nothing that came after it."""
    ref = f"refs/heads/{branch}"
    git("init", "--quiet", "--template=", "--object-format=sha1", cwd=folder)
    git("symbolic-ref", "HEAD", ref, cwd=folder)
    usual = ("--quiet", "--update-head-ok", "--update-shallow", "--no-recurse-submodules")
    wanted = ("--", address, f"{commit}:{ref}")
    git("fetch", *usual, *options, *wanted, cwd=folder, env={"GIT_TERMINAL_PROMPT": "0"})


def read_objects(run: Callable[..., bytes], ids: Collection[str]) -> dict[str, bytes]:
    """The contents of the objects that `run`, which runs git in some repository, can find."""
    answers = io.BytesIO(run("cat-file", "--batch", input=as_lines(ids)) if ids else b"")
    found = {}
    for id in ids:
        size = answers.readline().split()[-1]
        if size.isdigit():
            found[id] = answers.read(int(size) + 1)[:-1]
    return found


def rows(output: bytes) -> Iterator[tuple[str, list[str]]]:
    """Each path that `ls-tree -z` or `ls-files -z --stage` lists, with the fields before it."""
    for row in names(output):
        fields, _, path = row.partition("\t")
        yield path, fields.split()


def if_able(run: Callable[..., bytes], *arguments: str, **options: Any) -> bytes | None:
    """What git prints, or None if it fails, which is how many of its commands say no."""
    try:
        return run(*arguments, **options)
    except GitError:
        return None


@contextlib.contextmanager
def loose_files(**contents: bytes) -> Iterator[Callable[..., bytes]]:
    """Yields a way to run git on files with these names, apart from any repository or settings."""
    with tempfile.TemporaryDirectory() as temporary:
        for name, data in contents.items():
            Path(temporary, name).write_bytes(data)
        yield partial(git, cwd=Path(temporary), env=private_env(Path(temporary)))


def as_lines(words: Iterable[str]) -> bytes:
    return "".join(f"{word}\n" for word in words).encode()


def names(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def as_input(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def line(output: bytes) -> str:
    return os.fsdecode(output).removesuffix("\n")


def private_env(git_dir: Path, tree: Path | None = None) -> dict[str, str]:
    """Variables that make git use `git_dir`, and obey no configuration from anywhere else."""
    env = {
        "GIT_DIR": str(git_dir),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_LITERAL_PATHSPECS": "1",
    }
    return env | {"GIT_WORK_TREE": str(tree)} if tree else env
