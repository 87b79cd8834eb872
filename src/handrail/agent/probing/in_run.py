"""Probes a run's patch on the run's budget, and writes it all to the run's log."""

from dataclasses import replace

from handrail.agent.probing.bench import Bench
from handrail.agent.probing.conversation import Prober, obstacle
from handrail.checks.checker import Checker
from handrail.episode.episode import Episode
from handrail.errors import Cancelled, HandrailError
from handrail.messages import Reply
from handrail.models.meter import Meter
from handrail.printable import plural
from handrail.runs.events import USER_SAYS, Probed, Probing, Told
from handrail.runs.folder import RunFolder


def issue_of(run: RunFolder) -> str:
    """With what the user has said since, so that no change they asked for counts as unasked."""
    told = (event.text for event in run.history() if isinstance(event, Told))
    hints = [text for text in told if text.startswith(USER_SAYS)]
    return "\n\n".join([run.state.started.issue, *hints])


def probe(episode: Episode, checker: Checker, tree: str, meter: Meter, command: str) -> Probed:
    def log(reply: Reply) -> None:
        episode.record(Probing(reply=replace(reply, native=None)))

    episode.check_disk()
    prober = Prober(Bench(checker, tree, episode.listener.cancel), meter, episode.listener, log)
    return prober.probe(issue_of(episode.run), command)


def run_again(episode: Episode, probed: Probed, tree: str) -> Probed:
    """What the findings for an earlier patch come to on this one."""
    if probed.tree == tree or probed.probes is None:
        return probed
    note = f"{probed.note} That was on an earlier version of the patch."
    if not probed.probes:
        return Probed(tree=tree, gap="the patch has changed since it was probed", note=note)
    if reason := obstacle(episode.settings):
        return Probed(tree=tree, gap=reason, note=note)
    episode.listener.status("Running the probes again")
    bench = Bench(episode.computer.checker, tree, episode.listener.cancel)
    try:
        kept, unclear = bench.run_again(probed.probes)
    except Cancelled:
        return Probed(tree=tree, gap="it was stopped before they were run again", note=note)
    except HandrailError as error:
        gap = f"they could not be run again: {episode.redact(str(error))}"
        return Probed(tree=tree, gap=gap, note=note)
    gone = len(probed.probes) - len(kept) - unclear
    note += f" On this one, {gone} of {plural(len(probed.probes), 'finding')} no longer showed."
    gap = probed.gap
    if unclear:
        gap = f"{plural(unclear, 'script')} gave no clear result on this version of the patch"
    return Probed(tree=tree, probes=kept, gap=gap, note=note)
