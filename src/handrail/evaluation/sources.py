"""Builds a task's repository from git or an image, without any later commit, once for a machine."""

import fcntl
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from handrail.config.sandbox import SandboxSettings
from handrail.errors import InputError, SandboxError
from handrail.evaluation.task import ENGINES, ROOT, digest, with_image
from handrail.repository.checkouts import Checkout
from handrail.repository.git import git, start_from
from handrail.repository.removal import remove_tree
from handrail.runs.log import folder_name
from handrail.sandbox.engines import platform_options
from handrail.secrets.excerpts import excerpt

_BUILD_SECONDS = 3600

_PLAIN = {"GIT_CONFIG_GLOBAL": os.devnull}
_LAYOUT = 2  # increase it when what is built changes, so that an older cache is not used


def cached(name: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills. It is built where it stays, as a virtualenv must be."""
    home = platformdirs.user_cache_path("handrail").resolve()
    entry = home / "environments" / f"{folder_name(name)[:80]}-{digest(key)}"
    folder = entry / "content"
    ready = entry / "ready"
    try:
        home.mkdir(parents=True, exist_ok=True)
        if home.stat().st_mode & 0o077:  # it holds copies of private repositories
            home.chmod(0o700)
        if ready.exists() and folder.exists():
            return folder
        entry.mkdir(parents=True, exist_ok=True)
        with (entry / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (ready.exists() and folder.exists()):
                ready.unlink(missing_ok=True)
                remove_tree(folder)
                folder.mkdir()
                build(folder)
                ready.touch()
    except OSError as error:
        raise SandboxError(f"cannot build {name}: {error}") from error
    return folder


def discard(folder: Path, if_built_after: float) -> None:
    """Removes a folder of `cached`. An older one may be in another batch's use."""
    if (ready := folder.with_name("ready")).stat().st_mtime > if_built_after:
        ready.unlink()
        remove_tree(folder.parent)


def run_program(what: str, *command: str | Path, output: int = subprocess.PIPE) -> None:
    """Runs one step of a build. `output` is a file descriptor for its standard output."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.PIPE,
            timeout=_BUILD_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SandboxError(f"cannot {what}: it took over an hour") from None
    if done.returncode:
        said = (done.stderr or done.stdout or b"").decode(errors="replace").strip().splitlines()
        end = " | ".join(said[-3:])
        raise SandboxError(f"cannot {what}: {excerpt(end, max(0, len(end) - 600), len(end))}")


def from_git(address: str, commit: str, without: str | None = None) -> Path:
    """If the file `without` was ever committed, it is left out, and so is the whole history."""

    def build(folder: Path) -> None:
        _check_out(folder, address, commit)
        if without and _has_held(folder, without):
            (folder / without).unlink(missing_ok=True)
            for data in [*folder.rglob(".git")]:
                remove_tree(data)
            commit_all(folder)

    key = (address, commit, _LAYOUT, *filter(None, [without]))
    return cached(Path(address).name, key, build)


def _has_held(folder: Path, path: str) -> bool:
    asked = ("--literal-pathspecs", "rev-list", "-1", "--full-history", "HEAD", "--", path)
    return (folder / path).exists() or bool(git(*asked, cwd=folder))


def _check_out(folder: Path, address: str, commit: str) -> None:
    """With the submodules that are checked out at `address`, if that is a folder."""
    start_from(folder, address, commit, "main")
    git("read-tree", "--reset", "-u", "HEAD", cwd=folder, env=_PLAIN)
    checkout = Checkout.at(folder)
    for path, wanted in checkout.submodules().items() if checkout else ():
        if (source := Checkout.at(Path(address, path))) and source.resolve(f"{wanted}^{{commit}}"):
            _check_out(folder / path, str(source.folder), wanted)


def _drop_later_history(checkout: Checkout, spare: Path) -> None:
    """Replace its git data with HEAD's history. `spare` is a free path on the same disk."""
    folder = checkout.folder
    for path in checkout.submodules():  # first, since their git data lies within this one's
        if inner := Checkout.at(folder / path):
            _drop_later_history(inner, spare)
        elif (folder / path / ".git").is_file():  # it names a path inside the image
            (folder / path / ".git").unlink()
            commit_all(folder / path)
    if not checkout.git_dir.is_relative_to(spare.parent.resolve()):
        raise InputError(f"the git data of {folder.name} lies outside the image")
    remove_tree(spare)
    checkout.git_dir.rename(spare)
    (folder / ".git").unlink(missing_ok=True)
    git("config", "--file", f"{spare}/config", "core.worktree", str(folder), cwd=spare.parent)
    start_from(folder, str(spare), "HEAD", "main")
    git("read-tree", "HEAD", cwd=folder)
    remove_tree(spare)


def commit_all(folder: Path) -> None:
    identity = ("-c", "user.name=Handrail", "-c", "user.email=handrail@localhost")
    git("init", "--quiet", "--template=", cwd=folder, env=_PLAIN)
    git("add", "--all", "--force", cwd=folder, env=_PLAIN)
    git(*identity, "commit", "--quiet", "-m", "Starting point", cwd=folder, env=_PLAIN)


def in_engine(sandbox: SandboxSettings, task_id: str, image: str) -> SandboxSettings:
    """The settings for a task that needs its image. `auto` is the first engine installed."""
    if sandbox.kind == "auto" and (engine := next(filter(shutil.which, ENGINES), None)):
        sandbox = sandbox.model_copy(update={"kind": f"{engine}:{{image}}"})
    if ":" not in sandbox.kind:
        raise InputError(
            f"{task_id} runs in its image, which needs Docker, Podman or Apptainer as the sandbox; "
            "without one, give a recipe for its environment with --recipes"
        )
    return with_image(sandbox, task_id, image)


def in_official_image(sandbox: SandboxSettings, task_id: str, image: str) -> SandboxSettings:
    """As `in_engine`. Benchmarks publish their images for x86-64, which other machines emulate."""
    is_official = sandbox.kind == "auto" or "{image}" in sandbox.kind
    if is_official and "arm64" not in image and platform.machine() != "x86_64":
        sandbox = sandbox.model_copy(update={"platform": sandbox.platform or "linux/amd64"})
    return in_engine(sandbox, task_id, image)


def from_image(sandbox: SandboxSettings, root: str = ROOT, reset_to: str | None = None) -> Path:
    """The image's `root`, with what was built there. A sandbox mounts a copy over the image's.

    With `reset_to`, which must be the image's commit, changes to tracked files are undone.
    """
    engine, _, image = sandbox.kind.partition(":")
    pack = ("-cf", "-", ".")
    if engine == "rootfs":
        image = os.path.abspath(os.path.expanduser(image))
        command: tuple[str, ...] = ("tar", "-C", image + root, *pack)
    elif engine == "apptainer":
        command = (engine, "exec", "--containall", image, "tar", "-C", root, *pack)
    else:
        options = ("--rm", "--network=none", "--user=0:0", "--entrypoint=tar")
        command = (engine, "run", *options, *platform_options(sandbox), image, "-C", root, *pack)

    def build(folder: Path) -> None:
        with tempfile.NamedTemporaryFile(dir=folder.parent) as archive:
            run_program(f"copy {root} out of {image}", *command, output=archive.fileno())
            unpack(Path(archive.name), folder)
        if not (checkout := Checkout.at(folder)):
            raise InputError(f"{root} in {image} is not a git repository")
        _drop_later_history(checkout, folder.with_name("history"))
        if reset_to:
            if not git("rev-parse", "HEAD", cwd=folder).decode().startswith(reset_to):
                raise InputError(f"{root} in {image} is not at the record's commit, {reset_to}")
            # So that the reset leaves unchanged files older than what was built from them.
            git("update-index", "-q", "--refresh", cwd=folder, env=_PLAIN)
            git("reset", "--quiet", "--hard", cwd=folder, env=_PLAIN)

    key = (image, _LAYOUT, *filter(None, [reset_to, sandbox.platform]))
    return cached(image.rpartition("/")[2], key, build)


def unpack(archive: Path, folder: Path, *options: str) -> None:
    run_program(
        f"unpack {archive.name}", "tar", "--no-same-owner", *options, "-xf", archive, "-C", folder
    )
