"""Which commits a job of GitHub Actions is to compare."""

import os
import re

from handrail.errors import InputError
from handrail.forge import workflow
from handrail.repository.checkouts import Checkout
from handrail.repository.git import if_able

_HUNK = re.compile(rb"(?m)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


class JobCommits:
    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._event = workflow.event()
        self._pull_request = self._event.get("pull_request")
        # A shallow clone hides the parents from every command but this one.
        header = checkout.git("cat-file", "commit", "HEAD").partition(b"\n\n")[0]
        self._parents = re.findall(r"(?m)^parent (\w+)$", os.fsdecode(header))

    @property
    def _is_trial_merge(self) -> bool:
        """Whether HEAD is the merge that GitHub makes of a pull request into its base's tip."""
        is_events = self._checkout.resolve("HEAD") == os.environ.get("GITHUB_SHA")
        is_merge = len(self._parents) == 2
        return os.environ.get("GITHUB_EVENT_NAME") == "pull_request" and is_events and is_merge

    def base(self) -> str:
        """An event's own `base.sha` is stale once the base branch has moved."""
        if self._is_trial_merge:
            return self._fetched(self._parents[0], "--depth=2")
        if self._pull_request:
            if self._checkout.resolve("HEAD") != self._pull_request["head"]["sha"]:
                raise InputError("the checkout is not the pull request; run this on pull_request")
            return self._fetched(f"refs/remotes/origin/{self._pull_request['base']['ref']}")
        if queued := self._event.get("merge_group"):
            return self._fetched(queued["base_sha"], "--unshallow")
        if (before := self._event.get("before", "")).strip("0"):
            return self._fetched(before, "--unshallow")
        raise InputError("this event has no commit to compare with, so give the input `base`")

    def _fetched(self, commit: str, deepening: str | None = None) -> str:
        """By default, actions/checkout fetches one commit and none of its history."""
        checkout = self._checkout
        if deepening and not checkout.resolve(f"{commit}^{{commit}}"):
            head = checkout.resolve("HEAD") or ""
            if_able(checkout.git, "fetch", "--quiet", "--no-tags", deepening, "origin", head)
        if not checkout.resolve(f"{commit}^{{commit}}"):
            raise InputError(f"the checkout lacks {commit}; give actions/checkout fetch-depth: 0")
        return commit

    def is_unchanged_since(self, base: str) -> bool:
        checkout = self._checkout
        is_same = checkout.resolve(f"{base}^{{tree}}") == checkout.resolve("HEAD^{tree}")
        return is_same and not checkout.git("status", "--porcelain")

    def line_in_pull_request(self, file: str, line: int) -> int:
        """GitHub shows annotations on the pull request's own files, and not on the merged ones."""
        if not self._is_trial_merge:
            return line
        plain = ("-U0", "--inter-hunk-context=0", "--no-ext-diff", "--no-textconv", "--no-color")
        asked = ("diff", *plain, "HEAD", self._parents[1], "--", file)
        shift = 0
        for hunk in _HUNK.finditer(if_able(self._checkout.unfiltered, *asked) or b""):
            start, count, new_start, new_count = (int(each or 1) for each in hunk.groups())
            if line < start + (count == 0):  # an empty range names the line before it
                break
            if line < start + count:
                return max(new_start, 1)
            shift += new_count - count
        return line + shift
