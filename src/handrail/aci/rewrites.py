"""Notices a `sed -i`, or a script that replaces text, which left its file as it was.

Both end with status 0 when their pattern matches nothing.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator

from handrail.aci.context import Context
from handrail.bash.commands import Word, simple_commands
from handrail.repository.store import TreeChange

_MAY_REWRITE = re.compile(r"\b(sed|perl|python[\d.]*|node)\b")
_IN_PLACE = re.compile(r"-[0-9lnprEsuz]*i|--in-place")
_INTERPRETER = re.compile(r"python[\d.]*|node")
_REPLACES = re.compile(r"\.(replace|replaceAll|subn?|readlines|splitlines)\(")
_WRITES = re.compile(r"\.write(_text|_bytes|lines)?\(|writeFile")
_REPEATS = re.compile(r"(?m)^\s*(def|for|function) ")
_QUOTED_PATH = re.compile(r"""["']([\w./@+-]+\.\w+)\\?["']""")
_ADVICE = "If it should have, its pattern did not match."


def unchanged_targets(
    context: Context, script: str, cwd: str, tree: str, changes: list[TreeChange]
) -> Iterator[str]:
    """Warnings for a script that began in `cwd`, and made these changes to reach `tree`."""
    if not _MAY_REWRITE.search(script):
        return
    changed = {change.path for change in changes}

    def recorded(paths: Iterable[str]) -> list[str]:
        """Of files outside the project, or ignored ones, nothing is known."""
        names = {posixpath.relpath(posixpath.join(cwd, path), context.root) for path in paths}
        names = {name for name in names if name.partition("/")[0] not in (".", "..")}
        entries = context.site.store.entries(tree, names) if names - changed else {}
        return sorted(names & (entries.keys() | changed))

    for command in simple_commands(script):
        words = [word.value for word in command.words]
        if words[0] == "cd" and words[1:]:
            cwd = posixpath.join(cwd, words[-1])
        elif program := _in_place_program(words):
            targets = recorded(w for w in words[1:] if not w.startswith("-") and len(w) < 256)
            if same := [name for name in targets if name not in changed]:
                yield f"`{program} -i` did not change {', '.join(same[:5])}. {_ADVICE}"
            elif not changes and (words[0] != program or _may_be_many(command.words[-1])):
                yield f"`{program} -i` changed no file that would be in the patch."
        elif _INTERPRETER.fullmatch(posixpath.basename(words[0])):
            code = _replacing_code(context, script, words)
            targets = recorded(_QUOTED_PATH.findall(code))
            targets = [name for name in targets if not name.endswith(tuple(words[1:]))]
            same = [name for name in targets if name not in changed]
            # Where each of its writes changed a file, the others that it names were only read.
            writes = len(targets) if _REPEATS.search(code) else len(_WRITES.findall(code))
            if same and len(targets) - len(same) < writes:
                yield f"The script did not change {', '.join(same[:5])}. {_ADVICE}"
                return


def _in_place_program(words: list[str]) -> str:
    for index, word in enumerate(words if words[0] in ("xargs", "find") else words[:1]):
        if word in ("sed", "perl") and any(map(_IN_PLACE.match, words[index + 1 :])):
            return word
    return ""


def _may_be_many(word: Word) -> bool:
    return word.is_pattern or "$" in word.source


def _replacing_code(context: Context, script: str, words: list[str]) -> str:
    """The code that an interpreter runs, as the model typed it, if it rewrites a file."""
    program = next((word for word in words[1:] if not word.startswith("-")), "")
    typed: Iterable[str] = [script]
    if "-m" in words:
        return ""
    if program and {"-c", "-e"}.isdisjoint(words):  # a file, perhaps written by an earlier action
        name = posixpath.basename(program)
        typed = (action for action in reversed(context.memory.actions) if name in action)
    return next((text for text in typed if _REPLACES.search(text) and _WRITES.search(text)), "")
