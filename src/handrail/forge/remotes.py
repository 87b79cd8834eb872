"""Runs git against a forge: clones the issue's project, and checks out a pull request's base."""

import base64
import contextlib
import os
import re
import tempfile
from pathlib import Path

from handrail.errors import InputError, ProviderError
from handrail.forge.api import Unavailable, retrying
from handrail.forge.services import Forge
from handrail.repository.checkouts import Checkout
from handrail.repository.git import GitError, git, line
from handrail.repository.locating import surrounding_repository, tracking_repository
from handrail.repository.removal import remove_tree
from handrail.runs.events import Base
from handrail.storage import runs_folder

_PASSING_FAULT = re.compile(
    r"(error:|HTTP) (5\d\d|429)\b|Empty reply from server|Connection reset|unexpected disconnect"
)

_BRANCHES = "refs/heads/"
# None of the user's settings may change the files. A filter can put a password into one.
_SETTINGS = {"core.autocrlf": "false", "core.eol": "lf", "core.attributesFile": os.devnull}
_NO_FILTERS = "* -filter\n"


def remote_git(forge: Forge, *arguments: str, cwd: Path) -> str:
    def attempt() -> str:
        try:
            return os.fsdecode(git(*arguments, cwd=cwd, env=_git_env(forge)))
        except GitError as error:
            kind = Unavailable if _PASSING_FAULT.search(str(error)) else ProviderError
            raise kind(str(error)) from None

    return retrying(attempt, forge.note)


def require_push_access(forge: Forge) -> None:
    """Asks git's own endpoint, since the APIs tell a user's role and not what a token may do."""
    address = forge.address
    with tempfile.TemporaryDirectory() as temporary:
        git("init", "--quiet", "--bare", "--template=", cwd=Path(temporary))
        probe = f":refs/heads/{forge.branch_prefix}probe"
        try:
            remote_git(forge, "push", "--dry-run", address.clone_url, probe, cwd=Path(temporary))
        except Unavailable:
            raise
        except ProviderError as error:
            raise InputError(f"the token cannot push to {address.project}: {error}") from None


def _git_env(forge: Forge) -> dict[str, str]:
    """The token goes in the environment, to keep it out of argument lists and files."""
    env = {name: value for name, value in os.environ.items() if name.startswith("GIT_SSL")}
    env["GIT_TERMINAL_PROMPT"] = "0"
    if forge.token:
        login = base64.b64encode(f"{forge.git_user}:{forge.token}".encode()).decode()
        env |= {
            "GIT_CONFIG_COUNT": "2",
            "GIT_CONFIG_KEY_0": f"http.{forge.address.site}/.extraHeader",
            "GIT_CONFIG_VALUE_0": f"Authorization: Basic {login}",
            "GIT_CONFIG_KEY_1": "http.followRedirects",
            "GIT_CONFIG_VALUE_1": "false",
        }
    return env


def _is_clone_of(forge: Forge, folder: Path) -> bool:
    """Whether one of the checkout's remotes is the issue's project."""
    try:
        remotes = git("config", "--local", "--get-regexp", r"^remote\..*\.url$", cwd=folder)
    except GitError:
        return False
    return any(map(forge.address.is_remote, os.fsdecode(remotes).split()))


def find_or_clone(forge: Forge) -> Path:
    """The current checkout if it is the issue's project, and otherwise a new clone."""
    address = forge.address
    with contextlib.suppress(InputError):
        here = surrounding_repository()
        if _is_clone_of(forge, here):
            return here
    clones = runs_folder().with_name("clones")
    clones.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{Path(address.project).name}-", dir=clones)).resolve()
    forge.note(f"Cloning {address.clone_url} into {folder}")
    try:
        remote_git(forge, "clone", "--quiet", address.clone_url, ".", cwd=folder)
    except ProviderError:
        remove_tree(folder)
        raise
    return folder


class Unpublishable(InputError):
    """The patch itself cannot be pushed, so trying again would not help."""


def choose_base(forge: Forge, repo: Path, branch: str | None) -> Base:
    """The tip of `branch`, or else of the checkout's upstream, or else of the default branch."""
    top = tracking_repository(repo) or repo
    _refuse_submodule(forge, top)
    branch = branch or _upstream(top)
    ref = _BRANCHES + branch if branch else "HEAD"
    answer = remote_git(forge, "ls-remote", "--symref", forge.address.clone_url, ref, cwd=Path("/"))
    commit = None
    for value, _, name in (row.partition("\t") for row in answer.splitlines()):
        if name == ref and value.startswith("ref: "):
            branch = branch or value.removeprefix(f"ref: {_BRANCHES}")
        elif name == ref:
            commit = value
    if not (branch and commit):
        missing = f"branch {branch}" if branch else "default branch"
        raise InputError(f"{forge.address.project} has no {missing}; name one with --base")
    return Base(branch, commit, "" if top == repo else f"{repo.relative_to(top)}/")


def _refuse_submodule(forge: Forge, top: Path) -> None:
    """Raise if `top` is a submodule, and the issue belongs to the project around it."""
    if not Checkout.at(top) or _is_clone_of(forge, top):
        return
    outer = line(git("rev-parse", "--show-superproject-working-tree", cwd=top))
    if outer and _is_clone_of(forge, Path(outer)):
        raise InputError(
            f"{top} is a submodule, so a fix in it cannot be pushed to {forge.address.project}; "
            f"use an issue of the submodule's own project, or --repo {outer}"
        )


def submodules(clone: Path) -> dict[str, str]:
    checkout = Checkout.at(clone)
    return checkout.submodules() if checkout else {}


def _upstream(top: Path) -> str | None:
    if checkout := Checkout.at(top):
        with contextlib.suppress(GitError):  # HEAD is detached
            branch = line(checkout.git("symbolic-ref", "HEAD")).removeprefix(_BRANCHES)
            return checkout.config.get(f"branch.{branch}.merge", "").removeprefix(_BRANCHES) or None
    return None


def check_out(forge: Forge, base: Base, folder: Path, repo: Path, with_history: bool) -> None:
    """Make a repository in `folder` that holds the base commit, and nothing unpublished.

    Objects that the user's `repo` has already are copied from there, and not downloaded.
    """
    top = tracking_repository(repo) or repo
    checkout = Checkout.at(top)
    ref = _BRANCHES + base.branch
    _create(folder)
    fetch = ["fetch", "--quiet", "--no-auto-gc", "--no-recurse-submodules", "--update-head-ok"]
    wanted = (forge.address.clone_url, f"{base.commit}:{ref}")
    if with_history and checkout and _has_whole_history(checkout):
        alternates = folder / ".git/objects/info/alternates"
        alternates.write_bytes(os.fsencode(checkout.common_dir / "objects") + b"\n")
        remote_git(forge, *fetch, *wanted, cwd=folder)
        git("repack", "-a", "-d", "-q", cwd=folder)  # copies only what the published refs reach
        alternates.unlink()
    else:
        remote_git(forge, *fetch, "--depth=1", *wanted, cwd=folder)
    git("symbolic-ref", "HEAD", ref, cwd=folder)
    _reset(folder, base.commit)
    if not (folder / base.prefix).is_dir():
        raise InputError(f"{forge.address.project}'s {base.branch} has no folder {base.prefix}")
    _add_submodules(forge, folder, top)


def _reset(folder: Path, commit: str) -> None:
    git("reset", "--quiet", "--hard", "--no-recurse-submodules", commit, cwd=folder)


def _create(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    git("init", "--quiet", "--template=", cwd=folder)
    for name, value in _SETTINGS.items():
        git("config", name, value, cwd=folder)
    (folder / ".git/info").mkdir()
    (folder / ".git/info/attributes").write_text(_NO_FILTERS)


def _has_whole_history(checkout: Checkout) -> bool:
    is_partial = any(key.endswith((".promisor", ".partialclone")) for key in checkout.config)
    is_shallow = (checkout.common_dir / "shallow").exists()
    return checkout.object_format == "sha1" and not is_partial and not is_shallow


def _add_submodules(forge: Forge, folder: Path, users: Path) -> None:
    """Check out each submodule that the user has, at the commit that `folder` names for it."""
    for name, commit in submodules(folder).items():
        if not (checkout := Checkout.at(users / name)):
            continue
        if not checkout.resolve(f"{commit}^{{commit}}"):
            forge.note(f"The submodule {name} is left empty, since yours lacks {commit[:7]}.")
            continue
        _create(folder / name)
        git("fetch", "--quiet", "--depth=1", str(users / name), commit, cwd=folder / name)
        _reset(folder / name, commit)
        _add_submodules(forge, folder / name, users / name)
