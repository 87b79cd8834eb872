"""Gives a follow-up its files: the checkout as it now is, with the earlier patch if it lacks it."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from handrail.printable import listed
from handrail.repository.folder import File
from handrail.repository.merging import MergeConflict, merge
from handrail.repository.patches import read_patch
from handrail.repository.store import Store, Update
from handrail.runs.events import Restarted
from handrail.runs.folder import RunFolder
from handrail.runs.state import first_checkpoint
from handrail.site.site import Site

_MOST_DIFF_CHARACTERS = 4000


def restart(run: RunFolder, site: Site, note: Callable[[str], None]) -> Restarted:
    """`site` has the checkout's files. It is taken to those that the work goes on from."""
    state = run.state
    store = site.store
    baseline = site.start.baseline
    repo = Path(state.started.repo)
    file = run.round_patch_file(len(state.rounds) + 1)
    patch = file.read_bytes()
    base = state.started.base
    source = run.published / base.prefix if base else repo
    updates = read_patch(patch, source, store) if patch.strip() else {}
    current = _files(store, baseline, updates)
    # Once the user has applied it, a part that is missing is one that they took out.
    is_theirs = site.mode == "in_place" or run.was_taken(patch, source, updates)
    lacking = {}
    conflicts = []
    for name, update in {} if is_theirs else updates.items():
        try:
            if (merged := merge(current[name], update)) != current[name]:
                lacking[name] = store.add(merged) if merged else None
        except MergeConflict:
            conflicts.append(name)
    tree = store.edit(baseline, lacking)
    if lacking:
        site.move_to(tree, lacking)
    if conflicts:
        note(
            f"Your changes and the earlier patch meet in {', '.join(conflicts)}, so the model gets "
            f"your version, and is asked to make its change again. That patch is kept in "
            f"{file}."
        )
    news = _news(site, updates, tree, bool(lacking), conflicts)
    return Restarted(
        start=first_checkpoint(site.start),
        tree=tree,
        is_in_checkout=not lacking and not conflicts,
        news=site.redact(news),
    )


def _files(store: Store, tree: str, updates: Mapping[str, Update]) -> dict[str, File | None]:
    entries = store.entries(tree, updates) if updates else {}
    files = store.read(entries.get(name) for name in updates)
    return {name: files.get(entries[name]) if name in entries else None for name in updates}


def _news(
    site: Site, updates: Mapping[str, Update], tree: str, is_carried: bool, conflicts: list[str]
) -> str:
    parts = ["The repository is now as the user has it, in a new shell, and any file may differ."]
    if is_carried:
        parts.append("It lacked your earlier changes, so those are in place again.")
    parts.append(
        "If you change anything, write the commit message for all of your work that is not yet "
        "committed, and end it with the line `---`, after which you reply to the user."
    )
    left = {name: update.after for name, update in updates.items()}
    merged = {name: file for name, file in left.items() if name not in conflicts}
    if diff := _diff_from(site, merged, tree):
        parts.append(f"The user has changed files that you left. Keep their changes:\n{diff}\n")
    if conflicts:
        diff = _diff_from(site, {name: left[name] for name in conflicts}, tree)
        parts.append(
            f"Your earlier change to {listed(conflicts, 20)} conflicted with the user's edits, so "
            "it could not be put in place. Where their version lacks it, make it again, and keep "
            f"their edits. From your version to theirs:\n{diff}\n"
        )
    return f"[{' '.join(parts)}]"


def _diff_from(site: Site, files: Mapping[str, File | None], tree: str) -> str:
    """How a checkpoint differs from these versions of some of its files."""
    store = site.store
    entries = {name: store.add(file) if file else None for name, file in files.items()}
    diff = os.fsdecode(store.diff(store.edit(tree, entries), tree))
    return site.redact.part(diff, 0, _MOST_DIFF_CHARACTERS).encode("utf-8", "replace").decode()
