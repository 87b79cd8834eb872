"""handrail doctor --verify: runs a check just as `fix` first does, with no model."""

from pathlib import Path

from handrail.checks.checker import Checker
from handrail.cli.check import shown_progress
from handrail.cli.terminal import confirm_sandbox
from handrail.config.settings import Settings
from handrail.errors import InputError, ServiceFailed, SetupFailed
from handrail.printable import visible

_MOST_PRINTED = 1 << 20
_OTHER_CAUSES = (
    "If it fails the same way in your terminal, `handrail fix` can use it as it is. If not, it may "
    "need a folder (--mount), a variable (sandbox.pass_env) or a --service."
)


def try_check(repo: Path, settings: Settings, hint: str | None) -> int:
    """Prints the check's output and a verdict. Returns the exit status.

    The `hint` is printed if the check fails.
    """
    if not settings.agent.verify:
        raise InputError("--verify needs a command")
    try:
        with Checker.open(repo, confirm_sandbox(settings)) as checker:
            for note in checker.site.take_notes():
                _say(note)
            with shown_progress(counts_tests=False) as progress:
                progress.tell(f"Running {settings.agent.verify} in the sandbox")
                verification = checker.verify(checker.baseline, most_output=_MOST_PRINTED)
    except (SetupFailed, ServiceFailed) as error:
        _say(f"The check was not run, because {error}")
        return 1
    done = verification.done
    if done.output.strip():
        _say(done.output.rstrip())
    if not done.status:
        _say("The check passes in the sandbox.")
        return 0
    if verification.obstacle:
        _say(f"The check cannot run in the sandbox: {verification.obstacle}.")
    else:
        _say(f"The check fails in the sandbox, with exit status {done.status}.")
        _say(verification.advice or _OTHER_CAUSES)
    if hint:
        _say(hint)
    return 1


def _say(text: str) -> None:
    print(visible(text), flush=True)
