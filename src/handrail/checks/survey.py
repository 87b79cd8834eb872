"""Works out how a project is set up and tested, for its settings file."""

from contextlib import closing
from functools import partial
from pathlib import Path

from handrail.checks.runners import choice
from handrail.checks.snapshot import Snapshot
from handrail.config.settings import Settings
from handrail.repository.removal import scratch_folder
from handrail.repository.store import Store
from handrail.sandbox.kinds import check_available
from handrail.secrets.redaction import Redactor
from handrail.site.blueprint import Blueprint
from handrail.site.site import Site

# A lock file, what shows that its packages are installed, and the command that installs them.
_INSTALLERS = (
    ("uv.lock", ".venv", "uv sync --frozen"),
    ("pnpm-lock.yaml", "node_modules", "pnpm install --frozen-lockfile"),
    ("package-lock.json", "node_modules", "npm ci"),
)


def suggested_setup(folder: Path) -> str | None:
    """None where the user's own installation will serve."""
    missing = (
        command
        for lock, installed, command in _INSTALLERS
        if (folder / lock).is_file() and not (folder / installed).exists()
    )
    return " && ".join(missing) or None


def test_commands(folder: Path, settings: Settings) -> list[str]:
    """The command of the project's main runner, if one is found."""
    sandbox = settings.sandbox.model_copy(update={"setup": None, "services": ()})
    check_available(sandbox)
    with scratch_folder() as scratch:
        store = Store.create(scratch / "store")
        with closing(Site(Blueprint(folder, store, sandbox, Redactor()), scratch / "work")) as site:
            files = Snapshot(store, site.start.baseline)
            runners = choice.detect([files], (), partial(choice.probe, site, None))
            return [runner.command for runner in runners]
