"""Runs the user's check on a clean site, so that it judges the patch and nothing else."""

import contextlib
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from handrail.aci.commands.submit import ignored_advice, list_paths
from handrail.config.settings import Settings
from handrail.episode.episode import Episode
from handrail.errors import Cancelled, InputError, SandboxError, ServiceFailed, SetupFailed
from handrail.printable import listed
from handrail.repository.removal import remove_tree
from handrail.repository.store import Store, Update
from handrail.repository.transaction import change_folder
from handrail.runs.events import Observed, Verified
from handrail.sandbox.diagnosis import why_it_cannot_run
from handrail.sandbox.shell import Execution
from handrail.sandbox.unreachable import ports_kept_out, server_advice
from handrail.secrets.redaction import Redactor
from handrail.site.blueprint import Blueprint
from handrail.site.site import Site
from handrail.site.stale_builds import stale_builds
from handrail.stop_reasons import StopReason

_MOST_OUTPUT, _MOST_PRINTED = 6000, 1 << 20


@dataclass(frozen=True)
class Check:
    done: Execution
    stale_builds: list[str]  # libraries that the command did not rebuild from the patched sources


def check_starting_files(episode: Episode) -> None:
    """Run the check before any change. Raises InputError if no patch could make it pass."""
    episode.log_start()
    baseline = episode.site.start.baseline
    if not (checked := run_check(episode, baseline)):
        return
    done = checked.done
    if done.status and (hint := episode.listener.hint_for_failed_check):
        episode.listener.note(hint)
    if cause := obstacle(episode, done):
        raise InputError(f"the check cannot run in the sandbox: {cause}")
    if hint := advice(episode, done):
        episode.listener.note(hint)
    episode.record(_as_event(done, "before", baseline))


def obstacle(episode: Episode, done: Execution) -> str | None:
    """Why the check cannot pass in this sandbox whatever the patch, and which flag would help."""
    site = episode.site
    cause = why_it_cannot_run(done, site.has_network)
    if cause or site.shares_network:
        return cause
    return ports_kept_out(done, episode.settings.sandbox.allow_ports)


def advice(episode: Episode, done: Execution) -> str | None:
    """A possible cause of a failed check, for when `obstacle` finds no certain one."""
    if done.stopped:
        seconds = episode.settings.agent.verify_timeout
        return f"The check was stopped after {seconds:g} seconds; agent.verify_timeout allows more."
    return server_advice(done, episode.settings.sandbox.allow_ports)


def review_submission(episode: Episode, observed: Observed) -> Observed:
    """End the attempt, or hand a failed check back to the model."""
    agent = episode.settings.agent
    if not agent.verify:
        return replace(observed, ends=StopReason.SUBMITTED)
    tree = episode.checkpoint()
    try:
        checked = run_check(episode, tree)
    except ServiceFailed as error:
        # The service started on the starting files, so the patch may be to blame.
        checked = Check(Execution(f"The check was not run, because {error}", 1), [])
    if not checked:
        who = "The user" if episode.listener.wants_pause.is_set() else "The time limit"
        return replace(observed, text=f"[{who} interrupted the check. Submit again.]", exit_code=1)
    done, stale = checked.done, checked.stale_builds
    if stale and done.status == 0:
        reason = f"The patch is not verified: {_not_rebuilt(stale)}."
        episode.listener.note(reason)
        return replace(observed, text=reason, ends=StopReason.UNVERIFIED)
    episode.record(check := _as_event(done, "after", tree))
    if check.passed:
        return replace(observed, ends=StopReason.SUBMITTED)
    if cause := obstacle(episode, done):
        episode.listener.note(f"The check failed in the sandbox: {cause}.")
    text = f"Not accepted: `{episode.redact(agent.verify)}` failed.\n{check.output}"
    if stale:  # the build may have failed, which the model can mend
        text += f"\nThe check did not rebuild these from your sources:\n{list_paths(stale)}"
        episode.listener.note(f"Unless it failed while building, {_not_rebuilt(stale)}.")
    if len(episode.state.verifications) > agent.verify_retries:
        return replace(observed, text=text, exit_code=1, ends=StopReason.VERIFY_FAILED)
    text += "\nIt ran on a fresh copy of the project with only your patch, and in a new shell."
    if ignored := episode.site.changed_ignored_files():
        text += (
            f" That lacked your changes to these ignored files:\n{list_paths(ignored)}\n"
            f"{ignored_advice(is_mirrored=False)}"
        )
    return replace(observed, text=f"{text}\nFix the cause, then submit again.", exit_code=1)


def _not_rebuilt(stale: list[str]) -> str:
    return (
        f"the check did not rebuild {listed(stale)}, though the patch changes native source. "
        "Put the build in the --verify command, not in --setup, which sees only the starting files"
    )


def check_patched(
    origin: Path, published: Path, patch: Mapping[str, Update], settings: Settings
) -> str | None:
    """Run the check on a published checkout with a patch. Returns the failure, if there is one."""
    agent, scratch = settings.agent, Path(tempfile.mkdtemp(prefix="handrail-")).resolve()
    redact = Redactor.of(settings)
    try:
        store = Store.create(scratch / "store")
        blueprint = Blueprint(origin, store, settings.sandbox, redact, published)
        with contextlib.closing(Site(blueprint, scratch / "work")) as site:
            # The set-up has the network, so the patch must come after it.
            with site.turn():
                site.stop_services()
                change_folder(site.folder, patch)
            site.start_services()
            done = site.run(agent.verify or "", agent.verify_timeout, _MOST_OUTPUT)
            if done.status == 0 and (stale := stale_builds(site, patch)):
                return _not_rebuilt(stale)
            done = _moved_output(done, site, reader=None)
    except ServiceFailed as error:
        return str(error)
    finally:
        remove_tree(scratch)
    return None if done.status == 0 else _as_event(done, "after", "").output


def run_check(episode: Episode, tree: str, for_user: bool = False) -> Check | None:
    """Run the check on a clean site at `tree`. Returns None if the user or the time limit stops it.

    A long output is cut for the model, which can read the rest in its own site, unless `for_user`.
    """
    limit, reader = (_MOST_PRINTED, None) if for_user else (_MOST_OUTPUT, episode.site)
    agent = episode.settings.agent
    cancel = episode.listener.cancel
    try:
        with episode.site.clean(tree, cancel) as site:
            site.start_services(cancel)
            done = site.run(agent.verify or "", agent.verify_timeout, limit, cancel=cancel)
            if done.cancelled:
                return None
            changed = [change.path for change in site.store.changes(site.start.baseline, tree)]
            return Check(_moved_output(done, site, reader), stale_builds(site, changed))
    except Cancelled:
        return None
    except SetupFailed as error:  # the set-up has succeeded once, so this is not bad input
        raise SandboxError(f"while preparing the check, {error}") from error


def _moved_output(done: Execution, site: Site, reader: Site | None) -> Execution:
    """A cut output names a file in a site that is about to close. Move it, or stop naming it."""
    if not done.whole_output or not done.whole_output.exists():
        return done
    path = site.offered_path(done.whole_output.name)
    if reader:
        moved = reader.offer_file(f"check-{done.whole_output.name}", done.whole_output.read_bytes())
        return replace(done, output=done.output.replace(path, moved))
    lines = ("[Some lines are left out.]" if path in n else n for n in done.output.split("\n"))
    return replace(done, output="\n".join(lines))


def _as_event(done: Execution, when: Literal["before", "after"], tree: str) -> Verified:
    ending = "[stopped before it finished]" if done.stopped else f"[exit code {done.status}]"
    output = f"{done.output.rstrip()}\n{ending}".lstrip()
    return Verified(when=when, passed=done.status == 0, output=output, tree=tree)
