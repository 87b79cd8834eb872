"""Tells the user how a run ended, and what to do next."""

import shlex

from handrail.checks.report import as_text, headline
from handrail.cli.apply import applied_message
from handrail.cli.terminal import Terminal
from handrail.errors import HandrailError, InputError, ProviderError, SandboxError
from handrail.runs.catalogue import short_name
from handrail.runs.result import Result, ending
from handrail.stop_reasons import StopReason

_ERRORS: dict[str, type[HandrailError]] = {
    StopReason.BAD_INPUT: InputError,
    StopReason.PROVIDER_ERROR: ProviderError,
    StopReason.SANDBOX_ERROR: SandboxError,
    StopReason.DISK_FULL: SandboxError,
}
_RESUME_WITH: dict[str, str] = {
    StopReason.NEEDS_INPUT: " --hint ANSWER",
    StopReason.UNVERIFIED: " --verify 'BUILD && TEST'",
    StopReason.STEP_LIMIT: " --max-steps N",
    StopReason.COST_LIMIT: " --max-cost USD",
    StopReason.TOKEN_LIMIT: " --max-tokens N",
    StopReason.TIME_LIMIT: " --max-time SECONDS",
    StopReason.REFUSED: " --model NAME",
    StopReason.INTERRUPTED: "",
    StopReason.PROVIDER_ERROR: "",
    StopReason.SANDBOX_ERROR: "",
    StopReason.DISK_FULL: "",
}


def report(result: Result, terminal: Terminal, apply: bool = False) -> Result:
    """Raises the error that ended the run, if one did."""
    describe(result, terminal)
    if apply and result.succeeded:
        terminal.say(applied_message(result.apply(), result.repo), "bold")
    elif apply and result.patch:
        terminal.note("The patch was not applied, since --apply takes only a submitted one.")
    name_next_commands(result, terminal, is_applied=apply and result.succeeded)
    if result.stop_reason in _ERRORS:
        raise _ERRORS[result.stop_reason](result.detail)
    return result


def describe(result: Result, terminal: Terminal) -> None:
    """The patch, how the run ended, the model's account, and the evidence."""
    say = terminal.say
    if result.patch:
        say("")
        terminal.show_diff(result.patch)
    if not result.steps and result.stop_reason in _ERRORS:
        return
    say(f"\n{ending(result)}", "bold green" if result.succeeded else "bold yellow")
    _show_choice(result, terminal)
    if result.stop_reason == StopReason.NEEDS_INPUT:
        say(result.detail, "bold", indent="  | ")
    elif result.summary:  # marked off, so that no line of it can pass for the evidence
        say("The model says:", "bold")
        say(result.summary, indent="  | ")
    _show_evidence(result, terminal)
    if result.verified_after is False and result.stop_reason != StopReason.VERIFY_FAILED:
        terminal.note("The check fails with this patch.")
    has_evidence = result.evidence and result.evidence.verdict != "unknown"
    if result.verified_after and result.verified_before and not has_evidence:
        terminal.note("The check passed before the change too, so it does not show a fix.")
    if result.verified_after and result.touched_tests and not has_evidence:
        terminal.note("The patch changes tests: see that it has not weakened the check.")
    if result.takes_back:
        terminal.note(
            f"The patch takes back your uncommitted work in {', '.join(result.takes_back)}."
        )
    say(f"The run is in {shlex.quote(str(result.run))}")


def name_next_commands(result: Result, terminal: Terminal, is_applied: bool = False) -> None:
    run = shlex.quote(short_name(result.run))
    say = terminal.say
    if result.stop_reason == StopReason.SUBMITTED and not result.replayed:
        say(f"To ask for more: handrail resume {run} --hint TEXT")
    elif result.stop_reason in _RESUME_WITH and (result.steps or result.stop_reason not in _ERRORS):
        say(f"To go on: handrail resume {run}{_RESUME_WITH[result.stop_reason]}")
    if result.takes_back and not is_applied:
        say(f"To apply the patch all the same: handrail apply --force {run}", "bold")
    elif result.patch and not is_applied:
        what = "the patch" if result.stop_reason == StopReason.SUBMITTED else "the unfinished patch"
        say(f"To apply {what}: handrail apply {run}", "bold")


def _show_choice(result: Result, terminal: Terminal) -> None:
    if not (choice := result.best_of):
        return
    for each in choice.attempts:
        facts = [each.model, each.stop_reason]
        if each.verdict:
            facts.append(each.verdict)
        if each.tried:
            facts.append(f"passes {each.passed} of {each.tried} of the others' new tests")
        terminal.say(f"Attempt {each.number}: {', '.join(facts)}", "dim")
    if choice.winner:
        terminal.say(f"Attempt {choice.winner} was chosen. {choice.reason}", "bold")
    elif choice.reason:
        terminal.say(choice.reason, "bold")
    terminal.say(f"Each attempt is a run of its own, in {shlex.quote(f'{result.run}/attempts')}")


def _show_evidence(result: Result, terminal: Terminal) -> None:
    if evidence := result.evidence:
        style = "bold green" if evidence.verdict == "fixes" else "bold yellow"
        terminal.say(f"Evidence: {headline(evidence)}", style)
        for line in as_text(evidence):
            terminal.say(line)
