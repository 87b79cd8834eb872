"""The --pr flag. Whatever can be refused is refused before any money is spent."""

import contextlib
import shlex
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path

from handrail.cli.terminal import Terminal, ask, has_terminal
from handrail.config.settings import Settings
from handrail.episode.episode import PublishedCheckout
from handrail.errors import HandrailError, InputError, ProviderError
from handrail.forge import lfs, published
from handrail.forge.exposure import run_exposure, sandbox_exposure
from handrail.forge.proposal import propose
from handrail.forge.remotes import require_push_access
from handrail.forge.services import Forge
from handrail.printable import listed
from handrail.runs import stored_settings
from handrail.runs.events import Base
from handrail.runs.folder import RunFolder
from handrail.runs.log import read_events
from handrail.runs.result import Result
from handrail.runs.state import RunState


class PullRequest:
    def __init__(self, options: Namespace, forge: Forge, terminal: Terminal) -> None:
        self.forge = forge
        if self.forge.is_confidential():
            raise InputError(
                f"{forge.address.url} is confidential, and --pr would publish its title and its "
                "fix; leave out --pr"
            )
        require_push_access(forge)
        self._terminal = terminal
        self._comments: bool = options.comment
        self._repo: Path | None = None
        self._branch: str | None = options.base
        self._base: Base | None = None
        self._settings: Settings | None = None
        self.caveats = ""  # for the model, once a new run is starting

    @contextlib.contextmanager
    def starting(self, repo: Path, settings: Settings) -> Iterator[PublishedCheckout]:
        """The files for a new run to start from."""
        sandbox = settings.sandbox
        if sandbox.in_place:
            raise InputError("--pr needs a private copy, so it cannot go with sandbox.in_place")
        self._require_review(sandbox_exposure(sandbox, repo), "use a sandbox that hides them")
        self._settings = settings
        self._base = base = published.choose_base(self.forge, repo, self._branch)
        self._terminal.note(
            f"Starting from {self.forge.address.project}'s {base.branch} ({base.commit[:7]}), "
            "without your local changes and ignored files."
        )
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "checkout")
            published.check_out(self.forge, base, folder, repo, with_history=True)
            self._note_limits(folder)
            yield PublishedCheckout(folder, base)

    def _note_limits(self, clone: Path) -> None:
        if in_lfs := lfs.files_in_lfs(clone):
            lfs.require_program(clone)
            self.caveats += (
                f"\n\n(Git LFS files appear as their pointers: {listed(sorted(in_lfs))}. "
                "You can replace such a file whole, but do not edit its pointer.)"
            )
        if submodules := published.submodules(clone):
            limit = f"A pull request cannot hold changes inside a submodule: {listed(submodules)}."
            self._terminal.note(limit)
            self.caveats += f"\n\n({limit} If the fix belongs there, say so and change nothing.)"

    def continuing(self, run: Path, overrides: Mapping[str, object], repo: Path | None) -> None:
        """Prepare to publish a run that is resumed or forked, in `repo` or else in its own."""
        log = list(read_events(RunFolder.open(run).path))
        state = RunState(log)
        self._repo = repo
        repo, base = repo or Path(state.started.repo), state.started.base
        self._settings = stored_settings.from_log(state.settings, overrides)
        self._require_review(
            run_exposure(log) or sandbox_exposure(self._settings.sandbox, repo),
            f"start anew, with handrail fix {self.forge.address.url} --pr",
        )
        if base and self._branch not in (None, base.branch):
            raise InputError(f"the run started from {base.branch}, so --base cannot change that")
        self._base = base or published.choose_base(self.forge, repo, self._branch)

    def _require_review(self, exposure: str | None, alternative: str) -> None:
        if not exposure:
            return
        danger = f"the model of this run can read your private files, since {exposure}"
        if not has_terminal():
            raise InputError(
                f"--pr is refused: {danger}. Run this at a terminal, to read the patch and "
                f"approve it, or {alternative}"
            )
        self._terminal.note(f"You will be asked to approve the patch: {danger}.")

    def open_draft(self, result: Result) -> None:
        assert self._base and self._settings
        log = list(read_events(result.run))
        if run_exposure(log) and not self._is_approved(result.patch):
            raise InputError("the patch was not approved, so nothing was pushed")
        try:
            url = propose(self.forge, result, log, self._base, self._settings)
        except published.Unpublishable as error:
            raise ProviderError(
                f"{error}. To change the patch: handrail resume {shlex.quote(str(result.run))} "
                "--hint TEXT --pr"
            ) from None
        except HandrailError as error:
            again = ["handrail", "resume", str(result.run), "--pr"]
            if self._branch:
                again.append(f"--base={self._branch}")
            if self._comments:
                again.append("--comment")
            if self._repo:
                again.append(f"--repo={self._repo}")
            raise ProviderError(
                f"{error}. The patch is saved; to try again: {shlex.join(again)}"
            ) from None
        self._terminal.draft_url = url
        self._terminal.say(f"The draft is at {url}", "bold")
        with contextlib.suppress(HandrailError):  # the work is done, whatever the forge says now
            for other in (each.url for each in self.forge.drafts() if each.url != url):
                self._terminal.note(f"Another run has a draft for this issue too: {other}")

    def _is_approved(self, patch: bytes) -> bool:
        self._terminal.say("\nThis is the whole patch. Look for anything private in it.", "bold")
        self._terminal.show_diff(patch, whole=True)
        answer = ask(f"Publish it on {self.forge.address.project}? [y/N] ")
        return (answer or "").lower() in ("y", "yes")
