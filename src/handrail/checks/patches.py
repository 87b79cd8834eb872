"""Finds the old side of the uncommitted work, or of a branch."""

import os
import posixpath
from collections.abc import Mapping

from handrail.errors import InputError
from handrail.repository.checkouts import Checkout
from handrail.repository.folder import LINK, File
from handrail.repository.git import GitError, line, names
from handrail.repository.store import Entry, Store
from handrail.site.project import Project


def committed_versions(project: Project, store: Store, base: str | None) -> dict[str, Entry | None]:
    """For each file that differs from HEAD, or from where HEAD left `base`, its version there.

    The user's git decides what differs, so that line ends and filters do not count. Each
    version is as git would check it out.
    """
    checkouts = project.listing.checkouts
    if "" not in checkouts:
        raise InputError(f"{project.folder} is not in a git repository, so name a patch to check")
    versions = _versions(checkouts, "", _starting_commit(checkouts[""], base), store)
    versions = dict.fromkeys(project.listing.untracked) | versions
    left_out = project.masked | project.listing.huge
    inside = project.inside(name for name in versions if name not in left_out)
    return {name: versions[project.prefix + name] for name in inside}


def _starting_commit(checkout: Checkout, base: str | None) -> str:
    if not (head := checkout.resolve("HEAD")):
        raise InputError("the repository has no commit yet, so there is nothing to compare with")
    if not base:
        return head
    if base.startswith("-") or not (commit := checkout.resolve(f"{base}^{{commit}}")):
        raise InputError(f"--base {base} is not a commit of this repository; fetch it first")
    try:
        return line(checkout.git("merge-base", head, commit))
    except GitError:
        raise InputError(
            f"HEAD shares no history with {base}; in a shallow clone, run git fetch --unshallow"
        ) from None


def _versions(
    checkouts: Mapping[str, Checkout], at: str, commit: str, store: Store
) -> dict[str, Entry | None]:
    checkout = checkouts[at]
    versions = dict[str, Entry | None]()
    asked = ("--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none")
    fields = names(checkout.diff(*asked, commit, "--"))
    tagged = names(checkout.git("ls-files", "-z", "-t"))
    skipped = {row[2:] for row in tagged if row.startswith("S")}
    skipped_folders = set(map(posixpath.dirname, skipped))
    for facts, path in zip(fields[::2], fields[1::2], strict=True):
        mode, _, id, *_ = facts[1:].split()
        # What lies outside a sparse checkout is on neither side, even if it has been deleted.
        folder = posixpath.dirname(path)
        if path in skipped and not os.path.lexists(checkout.folder / path):
            continue
        if folder in skipped_folders and not (checkout.folder / folder).exists():
            continue
        if mode == "160000":
            if (inner := checkouts.get(f"{at}{path}/")) and inner.resolve(f"{id}^{{commit}}"):
                versions |= _versions(checkouts, f"{at}{path}/", id, store)
        elif mode == "000000":
            versions[at + path] = None
        else:
            form = ["blob"] if mode == LINK else ["--filters", f"--path={path}"]
            versions[at + path] = store.add(File(mode, checkout.git("cat-file", *form, id)))
    return versions
