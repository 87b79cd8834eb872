"""handrail doctor --verify: runs a check just as `fix` first does, with no model."""

import tempfile
from pathlib import Path

from handrail.agent import verification
from handrail.cli.terminal import confirm_sandbox
from handrail.config.settings import Settings
from handrail.episode.episode import Episode
from handrail.episode.listener import Listener
from handrail.errors import InputError, ServiceFailed, SetupFailed
from handrail.printable import visible
from handrail.repository.removal import remove_tree
from handrail.runs.state import RunState


def try_check(repo: Path, settings: Settings, hint: str | None) -> int:
    """Prints the check's output and a verdict. Returns the exit status.

    The `hint` is printed if the check fails.
    """
    if not settings.agent.verify:
        raise InputError("--verify needs a command")
    settings, run = confirm_sandbox(settings), Path(tempfile.mkdtemp(prefix="handrail-"))
    try:
        episode = Episode.begin(repo, settings, run, Listener(), RunState())
        try:
            return _try(episode, hint)
        finally:
            episode.release()
    except (SetupFailed, ServiceFailed) as error:
        _say(f"The check was not run, because {error}")
        return 1
    finally:
        remove_tree(run)


def _try(episode: Episode, hint: str | None) -> int:
    episode.open("copy")
    for note in episode.site.take_notes():
        _say(note)
    checked = verification.run_check(episode, episode.site.start.baseline, for_user=True)
    assert checked  # nothing pauses this episode
    done = checked.done
    if done.output.strip():
        _say(done.output.rstrip())
    if not done.status:
        _say("The check passes in the sandbox.")
    elif cause := verification.obstacle(episode, done):
        _say(f"The check cannot run in the sandbox: {cause}.")
    else:
        _say(f"The check fails in the sandbox, with exit status {done.status}.")
        _say(
            verification.advice(episode, done)
            or "If it fails the same way in your terminal, `handrail fix` can use it as it is. If "
            "not, it may need a folder (--mount), a variable (sandbox.pass_env) or a --service."
        )
    if done.status and hint:
        _say(hint)
    return 1 if done.status else 0


def _say(text: str) -> None:
    print(visible(text), flush=True)
