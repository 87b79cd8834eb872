"""Chooses the branch that a pull request targets, and checks out what the forge has of it."""

import contextlib
import os
from pathlib import Path

from handrail.errors import InputError
from handrail.forge.remotes import is_clone_of, remote_git
from handrail.forge.services import Forge
from handrail.repository.checkouts import Checkout
from handrail.repository.git import GitError, git, line
from handrail.repository.locating import tracking_repository
from handrail.runs.events import Base

_BRANCHES = "refs/heads/"
# None of the user's settings may change the files. A filter can put a password into one.
_SETTINGS = {"core.autocrlf": "false", "core.eol": "lf", "core.attributesFile": os.devnull}
_NO_FILTERS = "* -filter\n"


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
    if not Checkout.at(top) or is_clone_of(forge, top):
        return
    outer = line(git("rev-parse", "--show-superproject-working-tree", cwd=top))
    if outer and is_clone_of(forge, Path(outer)):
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
