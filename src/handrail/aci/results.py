"""What a command gives back: its text, and what it did."""

from dataclasses import dataclass

from handrail.facts import Window


class CommandError(Exception):
    """A command refuses. The message is shown to the model, and the exit status is 1."""


class EditRejected(CommandError):
    """A guard refuses an edit."""


@dataclass(frozen=True)
class CommandResult:
    """Adding two results, or a result and a text, joins their texts and all that they did."""

    text: str = ""
    status: int = 0
    is_output: bool = False  # the text is a program's, and is cut as the shell's own would be
    windows: tuple[Window, ...] = ()
    written: tuple[str, ...] = ()  # the paths that an edit wrote or removed
    announced: tuple[str, ...] = ()  # those that a command of the user's wrote, and speaks of
    mend: str = ""  # how an edit was mended
    warnings: tuple[str, ...] = ()
    submitted: bool = False
    summary: str = ""
    question: str = ""

    def __add__(self, other: "CommandResult | str") -> "CommandResult":
        other = as_result(other)
        return CommandResult(
            self.text + other.text,
            other.status or self.status,
            other.is_output or self.is_output,
            self.windows + other.windows,
            self.written + other.written,
            self.announced + other.announced,
            other.mend or self.mend,
            self.warnings + other.warnings,
            other.submitted or self.submitted,
            other.summary or self.summary,
            other.question or self.question,
        )

    def __radd__(self, text: str) -> "CommandResult":
        return CommandResult(text) + self


def as_result(answer: CommandResult | str) -> CommandResult:
    return CommandResult(answer) if isinstance(answer, str) else answer
