"""What a run writes to a forge: a draft pull request, and a comment on the issue."""

import contextlib
import re
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from handrail.checks.report import MEANINGS
from handrail.config.sandbox import SandboxSettings
from handrail.config.settings import Settings
from handrail.episode.episode import PublishedCheckout
from handrail.episode.listener import Listener
from handrail.errors import HandrailError, InputError, ProviderError
from handrail.forge import lfs, remotes, workflow
from handrail.forge.address import Publication, find_token, parse_address, token_advice
from handrail.forge.description import outcome
from handrail.forge.proposal import propose
from handrail.forge.remotes import require_push_access
from handrail.forge.services import Forge, GitHub, connect
from handrail.printable import listed
from handrail.repository.locating import tracking_repository
from handrail.runs import events
from handrail.runs.events import Base
from handrail.runs.folder import RunFolder
from handrail.runs.log import settings_from_log
from handrail.runs.result import Result
from handrail.runs.state import RunState

_WORKFLOW_REFUSED = re.compile(r"refusing to allow an? [\w ]+ to create or update workflow")


class Publisher:
    """Whatever it can refuse, it refuses before any money is spent."""

    def __init__(
        self, issue_url: str | None, listener: Listener, wanted: Publication, is_new_run: bool
    ) -> None:
        self._listener = listener
        self._wanted = wanted
        self._repo: Path | None = None
        self._base: Base | None = None
        self._settings: Settings | None = None
        self._result: Result | None = None
        self._draft_url: str | None = None
        self.caveats = ""  # for the model, once a new run is starting
        flag = "--pr" if wanted.pr else "--comment"
        if not (address := parse_address(issue_url or "")):
            raise InputError(f"{flag} needs the issue to be given by its URL on GitHub or GitLab")
        listener.forge_token = find_token(address, wanted.token_env) or ""
        if not listener.forge_token:
            raise InputError(f"{flag} needs a token for {address.host}: {token_advice(address)}")
        self.forge: Forge = connect(address, wanted.token_env, listener.note)
        if wanted.pr and self.forge.is_closed():
            raise InputError(f"{self.forge.address.url} is closed; reopen it, or leave out --pr")
        if wanted.pr and is_new_run:
            self._refuse_second_draft()

    def _refuse_second_draft(self) -> None:
        for draft in self.forge.drafts():
            if self._wanted.base in (None, draft.base):
                if self._wanted.comment:  # the job that opened it may have died before saying so
                    self.forge.keep_comment(f"Handrail's draft is at {draft.url}", draft.url)
                raise InputError(
                    f"the issue already has a draft, so nothing was run; to start anew, close "
                    f"{draft.url}"
                )

    @contextlib.contextmanager
    def announcing(self) -> Iterator[None]:
        """Keeps the issue's comment true, however the block ends."""
        if self._wanted.comment:  # this also shows that the token may comment
            self.forge.keep_comment(_with_job(["Handrail has started on this issue."]))
        try:
            if self._wanted.pr:
                self._require_draft_allowed()
            yield
        except BaseException:
            try:
                self._comment(has_failed=True)
            except (HandrailError, OSError) as error:
                self._listener.note(f"The outcome could not be reported: {error}")
            raise
        self._comment(has_failed=False)

    def _require_draft_allowed(self) -> None:
        if self.forge.is_confidential():
            raise InputError(
                f"{self.forge.address.url} is confidential, and --pr would publish its title and "
                "its fix; leave out --pr"
            )
        require_push_access(self.forge)

    def _comment(self, has_failed: bool) -> None:
        """It quotes no model and no error, either of which could hold something private."""
        if not self._wanted.comment:
            return
        url = self._draft_url or next((each.url for each in self.forge.drafts()), None)
        is_unpublished = has_failed and self._wanted.pr and not self._draft_url
        parts = outcome(self._result, url, is_unpublished)
        if self._result and self._result.evidence:
            verdict = self._result.evidence.verdict
            parts.insert(1, f"**Evidence: {verdict}**: {MEANINGS[verdict]}.")
        self.forge.keep_comment(_with_job(parts))

    def conclude(self, result: Result) -> Result:
        self._result = result  # for the comment, should the listener raise
        result = self._result = self._listener.conclude(result)
        if self._wanted.pr and result.succeeded:
            self._open_draft(result)
        return replace(result, draft_url=self._draft_url)

    @contextlib.contextmanager
    def starting(self, repo: Path, settings: Settings) -> Iterator[PublishedCheckout]:
        """The files for a new run to start from."""
        sandbox = settings.sandbox
        if sandbox.in_place:
            raise InputError("--pr needs a private copy, so it cannot go with sandbox.in_place")
        self._require_review(_sandbox_exposure(sandbox, repo), "use a sandbox that hides them")
        self._settings = settings
        self._base = base = remotes.choose_base(self.forge, repo, self._wanted.base)
        self._listener.note(
            f"Starting from {self.forge.address.project}'s {base.branch} ({base.commit[:7]}), "
            "without your local changes and ignored files."
        )
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "checkout")
            remotes.check_out(self.forge, base, folder, repo, with_history=True)
            self._note_limits(folder)
            yield PublishedCheckout(folder, base)

    def _note_limits(self, clone: Path) -> None:
        if in_lfs := lfs.files_in_lfs(clone):
            lfs.require_program(clone)
            self.caveats += (
                f"\n\n(Git LFS files appear as their pointers: {listed(sorted(in_lfs))}. "
                "You can replace such a file whole, but do not edit its pointer.)"
            )
        if submodules := list(remotes.submodules(clone)):
            limit = f"A pull request cannot hold changes inside a submodule: {listed(submodules)}."
            self._listener.note(limit)
            self.caveats += f"\n\n({limit} If the fix belongs there, say so and change nothing.)"
        if isinstance(self.forge, GitHub) and workflow.job_url():
            limit = "A workflow's own GITHUB_TOKEN cannot push changes to .github/workflows/."
            self._listener.note(limit)
            self.caveats += f"\n\n({limit} Change a file there only if the issue requires it.)"

    def continuing(self, run: Path, overrides: Mapping[str, object], repo: Path | None) -> None:
        """Prepare to publish a run that is resumed or forked, in `repo` or else in its own."""
        log = RunFolder.open(run).history()
        state = RunState(log)
        self._repo = repo
        repo = repo or Path(state.started.repo)
        base = state.started.base
        self._settings = settings_from_log(state.settings, overrides)
        self._require_review(
            _run_exposure(log) or _sandbox_exposure(self._settings.sandbox, repo),
            f"start anew, with handrail fix {self.forge.address.url} --pr",
        )
        if base and self._wanted.base not in (None, base.branch):
            raise InputError(f"the run started from {base.branch}, so --base cannot change that")
        self._base = base or remotes.choose_base(self.forge, repo, self._wanted.base)

    def _require_review(self, exposure: str | None, alternative: str) -> None:
        if not exposure:
            return
        danger = f"the model of this run can read your private files, since {exposure}"
        if not self._listener.can_approve():
            raise InputError(
                f"--pr is refused: {danger}. Run this at a terminal, to read the patch and "
                f"approve it, or {alternative}"
            )
        self._listener.note(f"You will be asked to approve the patch: {danger}.")

    def _open_draft(self, result: Result) -> None:
        assert self._base and self._settings
        log = RunFolder(result.run).history()
        project = self.forge.address.project
        if _run_exposure(log) and not self._listener.approve_patch(result.patch, project):
            raise InputError("the patch was not approved, so nothing was pushed")
        try:
            url = propose(self.forge, result, log, self._base, self._settings)
        except remotes.Unpublishable as error:
            raise ProviderError(
                f"{error}. To change the patch: handrail resume {shlex.quote(str(result.run))} "
                "--hint TEXT --pr"
            ) from None
        except HandrailError as error:
            again = ["handrail", "resume", str(result.run), "--pr"]
            if self._wanted.base:
                again.append(f"--base={self._wanted.base}")
            if self._wanted.comment:
                again.append("--comment")
            if self._repo:
                again.append(f"--repo={self._repo}")
            if _WORKFLOW_REFUSED.search(str(error)):
                raise ProviderError(
                    "nothing was pushed, since the patch changes .github/workflows/, and the token "
                    "lacks GitHub's permission for workflows. A workflow's own GITHUB_TOKEN never "
                    f"has it. The patch is saved; with a token that has it: {shlex.join(again)}"
                ) from None
            raise ProviderError(
                f"{error}. The patch is saved; to try again: {shlex.join(again)}"
            ) from None
        self._draft_url = url
        self._listener.see_draft(url)
        with contextlib.suppress(HandrailError):  # the work is done, whatever the forge says now
            for other in (each.url for each in self.forge.drafts() if each.url != url):
                self._listener.note(f"Another run has a draft for this issue too: {other}")


def _with_job(parts: list[str]) -> str:
    if url := workflow.job_url():
        parts = [*parts, f"The job's log and files are at {url}"]
    return "\n\n".join(parts)


def _sandbox_exposure(sandbox: SandboxSettings, repo: Path | None) -> str | None:
    """What lets the model reach the user's own checkout with these settings, if anything does."""
    if sandbox.kind == "host":
        return "it has no sandbox"
    if sandbox.workdir and sandbox.kind in ("auto", "bwrap"):
        return "with sandbox.workdir, its copy does not cover your checkout"
    if repo:
        top = tracking_repository(repo) or repo
        for mount in (Path(name).expanduser().resolve() for name in sandbox.mounts):
            if mount.is_relative_to(top) or top.is_relative_to(mount):
                return f"{mount} is mounted"
    return None


def _run_exposure(log: Iterable[events.Event]) -> str | None:
    """As `sandbox_exposure`, for a logged run and all the settings that it has had."""
    repo = None
    for event in log:
        if isinstance(event, events.Started) and not event.base:
            return "it was started without --pr"
        if isinstance(event, events.Started | events.Resumed):
            repo = Path(event.repo) if event.repo else repo
            sandbox = SandboxSettings.model_validate(event.settings["sandbox"])
            if cause := _sandbox_exposure(sandbox, repo):
                return cause
    return None
