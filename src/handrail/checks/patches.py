"""Turns what the user wants checked into two trees: the old and the new."""

from collections.abc import Mapping
from itertools import product

from handrail.errors import InputError
from handrail.repository.checkouts import Checkout
from handrail.repository.folder import File
from handrail.repository.git import GitError, line, names
from handrail.repository.store import Entry, Store
from handrail.site.project import Project


def committed_versions(project: Project, store: Store, base: str | None) -> dict[str, Entry | None]:
    """For each file that differs from HEAD, or from where HEAD left `base`, its version there.

    The user's git decides what differs, so that line ends and filters do not count.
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
    for facts, path in zip(fields[::2], fields[1::2], strict=True):
        mode, _, id, *_ = facts[1:].split()
        if mode == "160000":
            if (inner := checkouts.get(f"{at}{path}/")) and inner.resolve(f"{id}^{{commit}}"):
                versions |= _versions(checkouts, f"{at}{path}/", id, store)
        elif mode == "000000":
            versions[at + path] = None
        else:
            versions[at + path] = store.add(File(mode, checkout.git("cat-file", "blob", id)))
    return versions


def patched(store: Store, tree: str, patch: bytes, *options: str) -> str:
    """The tree with the patch. Raises InputError if it does not apply."""
    texts = [patch]
    if patch.partition(b"\n")[0].endswith(b"\r"):  # an editor has converted the whole file
        texts.insert(0, patch.replace(b"\r\n", b"\n"))
    failures = []
    for text, leniency in product(texts, [(), ("--ignore-whitespace",), ("--recount",)]):
        try:
            return store.patched(tree, text, *options, *leniency)
        except GitError as error:
            failures.append(str(error).removeprefix("git apply failed: ").replace("error: ", ""))
    raise InputError(f"the patch does not apply: {failures[0][:300]}")
