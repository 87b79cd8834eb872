"""Names the tests that are likeliest to notice a change, the first time that a file changes."""

from collections.abc import Sequence
from dataclasses import replace

from handrail.checks import choice
from handrail.checks.ranking import rank
from handrail.checks.sides import split
from handrail.checks.snapshot import Snapshot
from handrail.editing.lint import CheckerFailed
from handrail.editing.outline import has_outline
from handrail.printable import visible
from handrail.site.site import Site

_MOST_UNITS = 2


class LikelyTests:
    def __init__(self, site: Site, commands: Sequence[str]) -> None:
        """`commands` are the user's own for running the tests."""
        self._site = site
        self._commands = commands
        self._seen: set[str] = set()

    def after_change(self, names: Sequence[str]) -> list[str]:
        """A note on those of the project's source files among `names` that are new to this."""
        site = self._site
        fresh = [name for name in dict.fromkeys(names) if name not in self._seen]
        self._seen.update(fresh)
        fresh = [name for name in fresh if has_outline(name) and not name.startswith("../")]
        existing = site.store.entries(site.start.baseline, fresh) if fresh else {}
        if not (fresh := [name for name in fresh if name in existing]):
            return []
        old = Snapshot(site.store, site.start.baseline)
        new = Snapshot(site.store, site.checkpoint().tree)
        notes = []
        for whole in choice.guess(old, fresh, self._commands):
            sides = split(whole, old, new)
            source = [n for n in sides.source if n in fresh and n.endswith(whole.suffixes)]
            units = {unit: paths for unit, paths in whole.units(new).items() if unit and paths}
            if not (source and units):
                continue
            try:
                likeliest = rank(units, replace(sides, source=source, tests=[]), old, new)
            except CheckerFailed:
                continue
            likeliest = likeliest[:_MOST_UNITS]
            # The user's command may name tests of its own, so nothing can be added to it.
            command = not self._commands and whole.for_units(likeliest, new)
            how = f"{', '.join(likeliest)}. The project's test command is `{whole.text}`"
            if command:
                how = f"`{command}`"
            notes.append(visible(f"[Likeliest tests of {', '.join(source[:3])}: {how}]"))
        return notes
