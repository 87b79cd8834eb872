"""Tells those who are not at the terminal how a run went: --comment, and a job's summary."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from handrail.checks.report import MEANINGS
from handrail.cli import flags, outcome
from handrail.cli.terminal import Terminal
from handrail.errors import HandrailError, InputError
from handrail.forge import workflow
from handrail.forge.address import find_token, parse_address, token_advice
from handrail.forge.description import account
from handrail.forge.inert import as_block, within_limit
from handrail.secrets.redaction import Redactor

if TYPE_CHECKING:
    from handrail.forge.services import Forge


class Announcer:
    def __init__(self, options: Namespace, terminal: Terminal) -> None:
        self._options, self._terminal = options, terminal
        self._token = ""
        self._commenting_on: Forge | None = None

    def connect(self, issue_url: str | None, is_new_run: bool = False) -> "Forge | None":
        """The forge that --pr or --comment writes to. Refuses an issue that needs no run."""
        options = self._options
        if not (flags.wants_pull_request(options) or options.comment):
            return None
        from handrail.forge.services import connect

        flag = "--pr" if options.pr else "--comment"
        if not (address := parse_address(issue_url or "")):
            raise InputError(f"{flag} needs the issue to be given by its URL on GitHub or GitLab")
        self._token = find_token(address, options.token_env) or ""
        if not self._token:
            raise InputError(f"{flag} needs a token for {address.host}: {token_advice(address)}")
        forge = connect(address, options.token_env, self._terminal.note)
        if options.pr and forge.is_closed():
            raise InputError(f"{forge.address.url} is closed; reopen it, or leave out --pr")
        if options.pr and is_new_run:
            self._refuse_second_draft(forge)
        if options.comment:
            # This also shows, before anything is spent, that the token may comment.
            forge.keep_comment(_with_job(["Handrail has started on this issue."]))
            self._commenting_on = forge
        return forge

    def _refuse_second_draft(self, forge: "Forge") -> None:
        for draft in forge.drafts():
            if self._options.base in (None, draft.base):
                if self._options.comment:  # the job that opened it may have died before saying so
                    forge.keep_comment(f"Handrail's draft is at {draft.url}", draft.url)
                raise InputError(
                    f"the issue already has a draft, so nothing was run; to start anew, close "
                    f"{draft.url}"
                )

    def finish(self, error: BaseException | None) -> None:
        try:
            self._write_summary(error)
        finally:
            self._write_comment(error)

    def _outcome(self, error: BaseException | None, draft_url: str | None) -> list[str]:
        result = self._terminal.result
        parts = [f"**Handrail:** {outcome.ending(result) if result else 'Stopped with no result.'}"]
        if draft_url:
            parts.append(f"The draft is at {draft_url}")
        if error and result and result.patch and self._options.pr and not self._terminal.draft_url:
            parts.append("This patch is in no draft, for a reason that the log gives.")
        return parts

    def _write_summary(self, error: BaseException | None) -> None:
        if not (file := workflow.summary_file()):
            return
        redact = Redactor(variables={"FORGE_TOKEN": self._token})
        parts = self._outcome(error, self._terminal.draft_url)
        if isinstance(error, HandrailError):
            parts += ["**The error:**", as_block(redact(str(error)))]
        if self._terminal.result:
            parts += account(self._terminal.result, redact)
        with file.open("a", encoding="utf-8") as stream:
            stream.write(within_limit("\n\n".join(parts)) + "\n\n")

    def _write_comment(self, error: BaseException | None) -> None:
        """It quotes no model and no error, either of which could hold something private."""
        if not (forge := self._commenting_on):
            return
        url = self._terminal.draft_url or next((each.url for each in forge.drafts()), None)
        parts, result = self._outcome(error, url), self._terminal.result
        if result and result.evidence:
            verdict = result.evidence.verdict
            parts.insert(1, f"**Evidence: {verdict}**: {MEANINGS[verdict]}.")
        forge.keep_comment(_with_job(parts))


def _with_job(parts: list[str]) -> str:
    url = workflow.job_url()
    return "\n\n".join([*parts, f"The job's log and files are at {url}"] if url else parts)


@contextlib.contextmanager
def announcing(options: Namespace, terminal: Terminal) -> Iterator[Announcer]:
    announcer = Announcer(options, terminal)
    try:
        yield announcer
    except BaseException as error:
        try:
            announcer.finish(error)
        except (HandrailError, OSError) as second:
            terminal.note(f"The outcome could not be reported: {second}")
        raise
    announcer.finish(None)
