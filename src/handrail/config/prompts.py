"""Prompts that a preset writes in parts, each of which names the commands that it needs.

They become plain text when the settings load, so a variant of a preset need not repeat them.
"""

from collections.abc import Collection

from handrail.config.agent import render
from handrail.config.section import Section


class PromptPart(Section):
    """Kept if all of `needs` are on offer, unless all of `unless` are too."""

    text: str
    needs: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()

    def is_kept(self, offered: Collection[str]) -> bool:
        replaced = bool(self.unless) and all(name in offered for name in self.unless)
        return all(name in offered for name in self.needs) and not replaced


class DemonstrationStep(PromptPart):
    """One reply, whose `text` is the thought, and its observation."""

    action: str
    output: str | None = None  # None for the last step
    opens: str | None = None  # the open file from this step on


class Demonstration(Section):
    template: str  # the text around {{steps}}
    cwd: str
    listings: dict[str, str]  # text that several outputs share, as {{name}}
    steps: tuple[DemonstrationStep, ...]

    def as_text(self, offered: Collection[str], state_template: str) -> str:
        turns = []
        open_file = "none"
        for step in self.steps:
            if not step.is_kept(offered):
                continue
            turns.append(f"REPLY\n{step.text}\n```\n{step.action}\n```")
            if step.output is not None:
                open_file = step.opens or open_file
                state = render(state_template, open_file=open_file, cwd=self.cwd)
                turns.append(render(f"OUTPUT\n{step.output}", **self.listings) + f"\n{state}")
        return render(self.template, steps="\n\n".join(turns)) + "\n"
