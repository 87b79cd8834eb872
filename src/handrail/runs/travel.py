"""Lets a run go on in another clone, from only its log and its patch."""

from pathlib import Path

from handrail.errors import InputError
from handrail.repository.checkouts import Checkout
from handrail.repository.git import git
from handrail.repository.locating import repository_top
from handrail.repository.removal import remove_tree
from handrail.repository.store import Store
from handrail.runs.folders import PUBLISHED_NAME, STORE_NAME
from handrail.runs.patches import PATCH_NAME
from handrail.runs.state import RunState


def needs_rebuilding(run: Path, state: RunState) -> bool:
    """Whether its files must come from the clone and the patch, as after a workflow's upload."""
    lacks_base = state.started.base and not (run / PUBLISHED_NAME).is_dir()
    lacks_store = state.tree and not Store(run / STORE_NAME).has(state.tree)
    return bool(lacks_base or lacks_store) and (run / PATCH_NAME).is_file()


def restore_base(run: Path, state: RunState, repo: Path) -> None:
    """Check out again the published commit that the run started from, if it did."""
    if not (base := state.started.base) or (folder := run / PUBLISHED_NAME).is_dir():
        return
    checkout = Checkout.at(repository_top(repo) or repo)
    if not (checkout and checkout.resolve(f"{base.commit}^{{commit}}")):
        raise InputError(
            f"{repo} lacks the run's commit; get it with: git fetch origin {base.commit}"
        )
    remove_tree(draft := run / f"{PUBLISHED_NAME}.draft")
    draft.mkdir()
    git("init", "--quiet", "--template=", cwd=draft)
    git("symbolic-ref", "HEAD", "refs/heads/base", cwd=draft)
    options = ("--quiet", "--update-head-ok", "--update-shallow", "--no-tags")
    wanted = (str(checkout.folder), f"{base.commit}:refs/heads/base")
    git("fetch", *options, "--no-recurse-submodules", "--", *wanted, cwd=draft)
    git("reset", "--quiet", "--hard", "--no-recurse-submodules", cwd=draft)
    draft.rename(folder)
