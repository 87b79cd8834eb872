"""A run's branch on the forge. Commits are only ever added to it."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from handrail.errors import InputError
from handrail.forge.remotes import remote_git
from handrail.forge.services import Forge
from handrail.repository.git import GitError, git, line, private_env
from handrail.runs import events

_NAME = "Handrail"
_EMAIL = "handrail@localhost"


class Branch:
    def __init__(self, forge: Forge, log: Sequence[events.Event], clone: Path) -> None:
        """Fetches into `clone` what the forge has of the branch."""
        # A run is known by when it began, which survives an upload. A fork is a run of its own.
        forks = [e for e in log if isinstance(e, events.Resumed) and e.forked_from]
        began = (forks[-1] if forks else log[0]).time
        self.name = forge.branch_prefix + hashlib.sha256(repr(began).encode()).hexdigest()[:7]
        self._forge = forge
        self._clone = clone
        self._ref = f"refs/heads/{self.name}"
        identity = {"NAME": _NAME, "EMAIL": _EMAIL, "DATE": f"{int(began)} +0000"}
        self._env = private_env(clone / ".git", clone) | {
            f"GIT_{role}_{key}": value
            for role in ("AUTHOR", "COMMITTER")
            for key, value in identity.items()
        }
        self._tip: str | None = None
        self.own: list[str] = []  # the run's commits on it, the oldest first
        if self._remote("ls-remote", forge.address.clone_url, self._ref):
            quietly = ("--quiet", "--no-tags", "--no-auto-gc", "--no-recurse-submodules")
            self._remote("fetch", *quietly, forge.address.clone_url, self._ref)
            self._tip = self._git("rev-parse", "FETCH_HEAD")
            order = ("--no-merges", "--topo-order", "--reverse")
            rows = self._git("log", *order, "--format=%H %ct %ce", f"HEAD..{self._tip}")
            stamp = f" {int(began)} {_EMAIL}"
            self.own = [row.split()[0] for row in rows.split("\n") if row.endswith(stamp)]

    def push(self, tree: str) -> bool:
        """Commit the tree and push it. Returns whether the branch holds others' changes too."""
        address = self._forge.address
        commit = self.own[-1] if self.own else self._git("rev-parse", "HEAD")
        if self._tree(commit) != tree:
            subject = "Revise the fix of" if self.own else "Fix"
            message = f"{subject} issue {address.number}\n\n{address.url}"
            commit = self._git("commit-tree", "-p", commit, "-m", message, tree)
        if self._tip and [self._tip] != self.own[-1:]:
            commit = self._merged(self._tip, commit)
        only_the_branch = ("--quiet", "--no-follow-tags", "--recurse-submodules=no")
        self._remote("push", *only_the_branch, address.clone_url, f"{commit}:{self._ref}")
        return self._tree(commit) != tree

    def _merged(self, tip: str, commit: str) -> str:
        self._git("checkout", "--quiet", "--force", "--detach", tip)
        try:
            self._git("merge", "--quiet", "-m", "Merge Handrail's revision", commit)
        except GitError:
            raise InputError(
                f"nothing was pushed, since the patch conflicts with others' commits on {self.name}"
            ) from None
        return self._git("rev-parse", "HEAD")

    def _tree(self, commit: str) -> str:
        return self._git("rev-parse", f"{commit}^{{tree}}")

    def _git(self, *arguments: str) -> str:
        return line(git(*arguments, cwd=self._clone, env=self._env))

    def _remote(self, *arguments: str) -> str:
        return remote_git(self._forge, *arguments, cwd=self._clone)
