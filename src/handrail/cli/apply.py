"""handrail apply"""

import subprocess
import tempfile
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from handrail.cli import flags
from handrail.errors import InputError
from handrail.printable import listed, visible
from handrail.stop_reasons import StopReason


def configure(parser: ArgumentParser) -> None:
    flags.add_run_argument(parser)
    parser.add_argument("--repo", metavar="DIR", help="default: the repository of the run")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--commit", action="store_true", help="also commit the patch, and nothing else")
    add(
        "--branch",
        metavar="NAME",
        help="only commit it on a new branch; your files stay as they are",
    )
    add("--undo", action="store_true", help="take back Handrail's last write to your folder")
    parser.add_argument("-m", "--message", metavar="TEXT", help="the commit's message")
    parser.add_argument("--edit", action="store_true", help="edit the commit's message first")
    parser.add_argument(
        "--force", action="store_true", help="even if it takes back your uncommitted work"
    )
    parser.epilog = (
        "The patch is merged with your changes since the run: all of it, or none. A commit has the "
        "model's message, and runs no hook. --undo keeps your later edits, and "
        "goes one write further back each time."
    )


def run(options: Namespace) -> int:
    if (options.message is not None or options.edit) and not (options.commit or options.branch):
        raise InputError("-m and --edit go with --commit or --branch")
    return _undo(options) if options.undo else _apply(options)


def _undo(options: Namespace) -> int:
    from handrail.runs.catalogue import short_name
    from handrail.runs.commits import undo

    if options.force:
        raise InputError("--force does not go with --undo, which never drops your later edits")
    run = flags.chosen_run(options) if options.run is not None else None
    folder = flags.repository(options) if options.repo or not run else None
    write, files, is_uncommitted = undo(folder, run)
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(write.time / 1e9))
    who = f" by the run {short_name(Path(write.run))}" if Path(write.run).exists() else ""
    lines = [f"Undid the write to {write.folder}{who}, of {when}."]
    if files:
        lines.append(f"Restored: {listed(files, 10)}")
    elif write.files:
        lines.append("The files no longer had it, so none was changed.")
    if write.commit and is_uncommitted:
        lines.append(f"Its commit {write.commit[:7]} is taken off the branch.")
    elif write.commit:
        lines.append(f"Its commit {write.commit[:7]} stays, as it is pushed or no longer HEAD.")
    print(visible("\n".join(lines)))
    return 0


def _apply(options: Namespace) -> int:
    from handrail.runs.folder import RunFolder
    from handrail.runs.log import is_being_written

    folder = flags.chosen_run(options)
    if not options.run and is_being_written(folder):
        raise InputError("the latest run is still going; name a RUN, as handrail runs lists them")
    run = RunFolder(folder)
    state = run.state
    repo = options.repo or state.started.repo
    branch = options.branch
    if not options.commit and branch is None:
        has_changed = run.apply(run.saved_patch(), repo, options.force)
        message = applied_message(has_changed, repo)
    else:
        message = commit(folder, repo, options.force, branch, options.message, options.edit)
    print(visible(message))
    ending = state.stopped.reason if state.stopped else "it never stopped"
    if ending not in (StopReason.SUBMITTED, StopReason.CLOSED):
        print(f"It may be incomplete: the run did not finish its work ({ending}).")
    if state.verifications and not state.verifications[-1].passed:
        print("The run's last check failed.")
    return 0


def commit(
    run: Path,
    repo: str,
    force: bool = False,
    branch: str | None = None,
    message: str | None = None,
    edit: bool = False,
) -> str:
    """Commit a run's patch. Returns what to tell the user."""
    from handrail.repository.locating import existing_folder
    from handrail.runs.commits import commit_run
    from handrail.runs.folder import RunFolder

    folder = existing_folder(repo)

    def reword(written: str) -> str:
        text = written if message is None else message
        text = _edited(text, folder) if edit else text
        if not text.strip():
            raise InputError("nothing was changed, since the commit's message is empty")
        return f"{text.strip()}\n"

    if not (made := commit_run(RunFolder(run), folder, force, branch, reword)):
        return f"The patch is already committed in {repo}, so nothing was changed."
    where = f"the new branch {branch}, from {made.base}" if branch else made.base
    return f"The patch is committed as {made.id[:7]} on {where}: {made.subject}"


def _edited(message: str, folder: Path) -> str:
    """In the editor that git would start."""
    asked = subprocess.run(["git", "var", "GIT_EDITOR"], cwd=folder, capture_output=True, text=True)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "COMMIT_EDITMSG")
        file.write_text(message, "utf-8")
        command = ["sh", "-c", f'{asked.stdout.strip() or "vi"} "$@"', "sh", str(file)]
        if subprocess.run(command).returncode:
            raise InputError("nothing was changed, since the editor failed")
        return file.read_text("utf-8-sig", "replace")


def applied_message(changed_files: bool, repo: str) -> str:
    if changed_files:
        return f"The patch is applied to {repo}"
    return f"The patch is already applied to {repo}, so nothing was changed."
