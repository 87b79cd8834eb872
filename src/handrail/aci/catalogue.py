"""The built-in commands, by name."""

import difflib

from handrail.aci.command import Command
from handrail.aci.commands import (
    apply_patch,
    ask,
    before,
    file_viewer,
    iterative_search,
    line_editor,
    search,
    submit,
    symbols,
    text_editor,
    writing,
)
from handrail.config.interface import InterfaceSettings
from handrail.errors import InputError

BUILT_IN = {
    command.name: command
    for command in (
        apply_patch.apply_patch,
        before.before,
        file_viewer.goto,
        file_viewer.open_file,
        file_viewer.scroll_down,
        file_viewer.scroll_up,
        *iterative_search.MOVES.values(),
        line_editor.create,
        line_editor.edit,
        line_editor.insert,
        search.find_file,
        search.search_dir,
        search.search_file,
        submit.submit,
        symbols.find_symbol,
        symbols.outline_file,
        text_editor.str_replace_based_edit_tool,
        text_editor.str_replace_editor,
        writing.force,
        writing.undo,
    )
}


def choose(settings: InterfaceSettings, can_ask: bool = False) -> dict[str, Command]:
    for name in settings.commands:
        if name not in BUILT_IN:
            nearest = difflib.get_close_matches(name, BUILT_IN, 1, 0)[0]
            raise InputError(
                f"unknown command {name} in interface.commands; the nearest is {nearest}"
            )
    known = dict(BUILT_IN)
    if settings.open_symbols:
        known["open"] = symbols.open_by_symbol
    if "next" in settings.commands:
        known |= iterative_search.SEARCHES
    if settings.summary:
        known["submit"] = submit.submit_with_summary
    chosen = {name: known[name] for name in settings.commands}
    if can_ask:
        chosen["ask"] = ask.ask
    return chosen
