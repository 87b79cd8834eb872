"""The `ask` command, which is offered only where a user has asked to be asked."""

from handrail.aci.command import Text, command
from handrail.aci.context import Context
from handrail.aci.results import CommandError, CommandResult

_MOST_CHARACTERS = 2000


@command(read_only=True, usage='ask "QUESTION"')
def ask(context: Context, question: Text) -> CommandResult:
    """Ask the user, and wait. Use it for a choice that neither the issue nor the code settles."""
    text = question.strip()
    if not 0 < len(text) <= _MOST_CHARACTERS:
        raise CommandError(f"Give one question, of at most {_MOST_CHARACTERS} characters.")
    return CommandResult("The user was asked.", question=text)
