"""Reads a Handrail run as a transcript."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from handrail.analysis.transcript import Action, Transcript, Turn
from handrail.checks.report import headline
from handrail.config.model import REPLAY
from handrail.facts import Facts
from handrail.messages import Message
from handrail.runs import events
from handrail.runs.folder import RunFolder
from handrail.runs.history import History
from handrail.runs.log import is_being_written, log_path, read_whole_log
from handrail.runs.state import RunState


def read_own(run: Path) -> Transcript:
    log, ends_mid_line = read_whole_log(run)
    folder = RunFolder(log_path(run).parent)
    state = folder.state = RunState()
    entries: list[Message | Turn] = []
    turn: Turn | None = None
    numbered: list[tuple[int, Turn]] = []
    # Notes for the latest turn. Notes from before any turn go to the first one.
    notes: list[str] = []
    for event in log:
        match event:
            case events.Prepared():
                entries += event.messages
            case events.Told():
                entries.append(Message("user", event.text))
            case events.Restarted():
                entries.append(Message("user", event.news))
            case events.Replied():
                notes = [] if turn else notes
                actions = [Action(call) for call in event.actions]
                turn = Turn(event.reply, event.thought, actions, event.complaint, event.time)
                turn.notes = notes
                entries.append(turn)
                numbered.append((event.step - bool(event.complaint), turn))
            case events.Observed() if turn:
                action = turn.actions[-len(state.pending)]
                action.output = f"{event.text}\n{event.footer}" if event.footer else event.text
                action.exit_code = event.exit_code
                action.warnings = event.warnings
                action.open_file = (state.computer or {}).get("open_file")
                action.facts = event.facts or (Facts() if event.exit_code is None else None)
            case _ if note := _note(event):
                notes.append(note)
        state.apply(event)
    for step, each in numbered:
        each.tree = state.tree_at(step)
        each.baseline = state.baseline_at(step)
    has_stopped = any(isinstance(event, events.Stopped) for event in log)
    lacks_end = not has_stopped and folder.result_file.exists()
    model = state.settings.get("model", {})
    name = model.get("name") or state.started.driver or ""
    return Transcript(
        agent="handrail",
        version=state.started.version,
        # A replay's full name holds a private path.
        model="replay" if name.startswith(REPLAY) else name,
        preset=state.settings.get("preset", ""),
        task_id=state.started.task_id,
        issue=state.started.issue,
        tools=state.tools,
        entries=entries,
        stop_reason=state.stopped.reason if state.stopped else None,
        patch=_patch(folder.patch_file) if state.stopped else None,
        cost=folder.spent().cost,
        usage=state.charged.usage if state.charged.usage.input else None,
        started=state.started.time,
        detail=state.stopped.detail if state.stopped else "",
        summary=state.summary,
        evidence=state.evidence,
        choice=state.chosen.choice if state.chosen else None,
        forked_from=state.forked_from,
        key_variable=model.get("api_key_env"),
        variables=dict(state.settings.get("sandbox", {}).get("env") or {}),
        repo=Path(state.started.repo),
        store=folder.store.folder,
        is_cut_short=(ends_mid_line or lacks_end) and not is_being_written(run),
        recorded_prompts=partial(_prompts, log),
        exact=not state.started.driver,  # a driver writes prompts that the log never sees
    )


def _note(event: events.Event) -> str | None:
    match event:
        case events.Verified():
            return f"The check {'passes' if event.passed else 'fails'} {event.when} the change."
        case events.Checked():
            return f"Evidence: {headline(event.evidence)}"
        case events.Chosen(choice=choice) if choice.winner:
            return f"This is attempt {choice.winner} of {len(choice.attempts)}. {choice.reason}"
        case events.Abandoned():
            return f"This attempt failed ({event.reason}), and a new one begins."
        case events.Resumed(is_follow_up=True):
            return "The run went on from here, on the checkout as it then was."
        case events.Resumed():
            return "The run was forked here." if event.forked_from else "The run was resumed here."
        case events.Stopped() if event.detail:
            return f"Stopped: {event.detail}"
    return None


def _patch(file: Path) -> str | None:
    # In a run that someone else made, a link could lead to any file of the reader's.
    if file.is_symlink() or not file.is_file():
        return None
    return file.read_bytes().decode("utf-8", "surrogateescape")


def _prompts(log: list[events.Event]) -> Iterator[list[Message]]:
    history = History()
    for event in log:
        if isinstance(event, events.Replied):
            yield history.request()
        history.apply(event)
