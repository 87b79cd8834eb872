"""Runs a command on the source as it was, so that the model never needs `git stash`."""

import contextlib
import posixpath
import shlex
import time

from handrail.aci.command import CommandLine, command
from handrail.aci.context import Context
from handrail.aci.results import CommandError, CommandResult
from handrail.checks.runners.choice import likely
from handrail.checks.runners.command import OtherCommand
from handrail.checks.sides import split
from handrail.checks.snapshot import Snapshot
from handrail.errors import Cancelled, ServiceFailed, SetupFailed
from handrail.sandbox.files import FileError
from handrail.site.site import Site

_MOST_SCRATCH_FILES = 100


@command(usage="before CMD", about={"command": "The shell command to run."})
def before(context: Context, command: CommandLine) -> CommandResult:
    """Run CMD on the source as it was at the start, with your new tests and scratch files. Use it
    to see that a test fails without your fix. Quote CMD if it has `&&` or `|`.
    """
    site = context.site
    try:
        with site.clean(_old_source(site, command), context.cancel) as old:
            script = command.replace(site.root, old.root)
            folder = posixpath.relpath(context.cwd, site.root)
            folder = context.cwd if folder.startswith("..") else f"{old.root}/{folder}"
            script = f"cd {shlex.quote(folder)} 2>/dev/null\n{script}"
            # On the host, /tmp is shared, and the variables name the model's own copy.
            if site.settings.kind != "host":
                _copy_scratch_files(site, old)
                script = f". {old.offer_file('exports', site.exports())} 2>/dev/null\n{script}"
            # It must end in time for its output to be shown.
            seconds = max(0.1, 0.9 * (context.deadline - time.monotonic()))
            done = old.run(
                script,
                seconds,
                context.capture_limit,
                cancel=context.cancel,
            )
    except Cancelled:
        raise CommandError("It was interrupted.") from None
    except (SetupFailed, ServiceFailed) as error:
        raise CommandError(f"It was not run, because {error}") from None
    output = f"{done.output.rstrip()}\n".lstrip("\n")
    if done.stopped:
        ending = "[On the old source it was stopped before it ended.]"
    else:
        ending = f"[On the old source, the exit code was {done.status}.]"
    return CommandResult(output + ending, status=done.status or int(done.stopped), is_output=True)


def _old_source(site: Site, command: str) -> str:
    """Scratch files are the new ones that the command names, or that are at the project's top."""
    store, baseline, tree = site.store, site.start.baseline, site.checkpoint(thoroughly=True).tree
    old, new = Snapshot(store, baseline), Snapshot(store, tree)
    runners = likely(new) or [OtherCommand(command)]
    tests = {path for runner in runners for path in split(runner, old, new).tests}
    kept = {
        path: after
        for path, earlier, after in store.changes(baseline, tree)
        if path in tests
        or (not earlier and ("/" not in path or posixpath.basename(path) in command))
    }
    return store.edit(baseline, kept)


def _copy_scratch_files(site: Site, old: Site) -> None:
    with contextlib.suppress(FileError):
        names = sorted(site.files.walk("/tmp"), key=lambda name: name.count("/"))
        own = (name for name in names if not name.startswith((".handrail-", "pytest-of-")))
        for path in [f"/tmp/{name}" for name in own][:_MOST_SCRATCH_FILES]:
            with contextlib.suppress(FileError):
                if not (path.startswith(f"{site.top}/") or old.files.exists(path)):
                    old.files.write(path, site.files.read(path))
                    old.files.set_mode(path, site.files.mode(path) or 0o644)
