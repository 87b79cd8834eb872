"""Runs `fix`, `resume` or `fork` at the terminal: the report, and the choice of what is next."""

import contextlib
from argparse import Namespace
from collections.abc import Callable
from functools import partial

from handrail.cli import flags, outcome
from handrail.cli.apply import applied_message
from handrail.cli.json_lines import reporting
from handrail.cli.terminal import Terminal, ask, has_terminal
from handrail.errors import HandrailError, InputError
from handrail.forge import description, workflow
from handrail.forge.address import Publication
from handrail.forge.inert import as_block, within_limit
from handrail.runs.result import Result
from handrail.secrets.redaction import Redactor
from handrail.serving import api
from handrail.stop_reasons import StopReason


def at_terminal(options: Namespace, call: Callable[..., Result]) -> int:
    """`call` gets the arguments that the three commands share. Returns the exit status."""
    with reporting(options) as terminal:
        terminal.on_result = partial(close, terminal, options)
        shared = {name: getattr(options, name) for name in Publication._fields}
        try:
            result = call(settings=flags.overrides(options), _terminal=terminal, **shared)
        except BaseException as error:
            with contextlib.suppress(OSError):  # the first error matters more
                _write_job_summary(terminal, options, error)
            raise
        _write_job_summary(terminal, options, None)
        return 0 if result.succeeded else 1


def _write_job_summary(terminal: Terminal, options: Namespace, error: BaseException | None) -> None:
    if not (file := workflow.summary_file()):
        return
    redact = Redactor(variables={"FORGE_TOKEN": terminal.forge_token})
    is_unpublished = bool(error and options.pr and not terminal.draft_url)
    parts = description.outcome(terminal.result, terminal.draft_url, is_unpublished)
    if isinstance(error, HandrailError):
        parts += ["**The error:**", as_block(redact(str(error)))]
    if terminal.result:
        parts += description.account(terminal.result, redact)
    with file.open("a", encoding="utf-8") as stream:
        stream.write(within_limit("\n\n".join(parts)) + "\n\n")


def close(terminal: Terminal, options: Namespace, result: Result) -> Result:
    """Returns the last result, or raises the error that ended the run."""
    terminal.on_result = None  # the result of a follow-up comes back to the loop below
    is_decided = options.apply or options.json or options.pr
    while True:
        offers = terminal.is_interactive and has_terminal() and not is_decided
        if not (offers and result.stop_reason == StopReason.SUBMITTED):
            return outcome.report(result, terminal, options.apply)
        outcome.describe(result, terminal)
        if not (later := _offer(result, terminal)):
            return result
        result = later


def _offer(result: Result, terminal: Terminal) -> Result | None:
    """The result of a follow-up, if the user asks for one."""
    choices = "[a]pply, show the [d]iff, ask for [m]ore," if result.patch else "Ask for [m]ore,"
    while True:
        answer = (_ask(f"\n{choices} or [l]eave it? ") or "l").lower()
        try:
            if answer in ("a", "apply") and result.patch:
                terminal.say(applied_message(result.apply(), result.repo), "bold")
                return None
            if answer in ("d", "diff") and result.patch:
                terminal.show_diff(result.patch, whole=True)
            elif answer in ("m", "more") and (hint := _ask("What else should it do? ")):
                return api.resume(result.run, hint=hint, _terminal=terminal)
            elif answer in ("l", "leave", "q"):
                outcome.name_next_commands(result, terminal)
                return None
            elif answer not in ("d", "diff", "m", "more"):
                terminal.note("Answer with one of the letters in brackets. Up recalls your text.")
        except InputError as error:  # a conflict or a limit, which leaves the other choices open
            terminal.note(f"{str(error)[0].upper()}{str(error)[1:]}.")


def _ask(question: str) -> str | None:
    try:
        return ask(question)
    except KeyboardInterrupt:  # the run is safe, so this only declines
        print()
        return None
