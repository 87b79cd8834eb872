"""Ends a run at the terminal: the report and, under --interactive, the choice of what is next."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from handrail.agent import launch
from handrail.cli import flags, outcome
from handrail.cli.announcing import Announcer
from handrail.cli.apply import applied_message
from handrail.cli.terminal import Terminal, ask, has_terminal
from handrail.errors import InputError
from handrail.runs.log import read_start
from handrail.runs.result import Result
from handrail.stop_reasons import StopReason


def proposal_for_stored_run(
    options: Namespace, terminal: Terminal, announcer: Announcer, repo: Path | None
) -> Callable[[Result], None] | None:
    """Under --pr, what opens or updates the draft. Whatever can be refused is refused now."""
    forge = announcer.connect(read_start(options.run).issue_url)
    if not (forge and options.pr):
        return None
    from handrail.cli.pull_request import PullRequest

    request = PullRequest(options, forge, terminal)
    request.continuing(options.run, flags.overrides(options), repo)
    return request.open_draft


def close(
    result: Result,
    terminal: Terminal,
    options: Namespace,
    propose: Callable[[Result], None] | None = None,
) -> int:
    """Returns the exit status, or raises the error that ended the run."""
    is_decided = options.apply or options.json or propose
    while True:
        terminal.result = result
        offers = terminal.is_interactive and has_terminal() and not is_decided
        if not (offers and result.stop_reason == StopReason.SUBMITTED):
            return outcome.report(result, terminal, options.apply, propose)
        outcome.describe(result, terminal)
        if not (later := _offer(result, terminal)):
            return 0 if result.patch else 1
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
                with terminal.taking_signals():
                    return launch.resume(result.run, {}, terminal, hint)
            elif answer in ("l", "leave", "q"):
                outcome.name_next_commands(result, terminal)
                return None
        except InputError as error:  # a conflict or a limit, which leaves the other choices open
            terminal.note(f"{str(error)[0].upper()}{str(error)[1:]}.")


def _ask(question: str) -> str | None:
    try:
        return ask(question)
    except KeyboardInterrupt:  # the run is safe, so this only declines
        print()
        return None
