"""The paper's baseline with no interaction: files found by BM25 go in, and one diff comes out."""

import os
import re
import secrets
from collections import Counter
from pathlib import Path

from handrail.messages import CHARACTERS_A_TOKEN, Reply, bash_call
from handrail.repository.test_paths import is_test
from handrail.runs.events import Replied

MOST_FILES = 20
_MOST_FILE_BYTES = 2 << 20
_SOURCE_SUFFIXES = ".py .js .jsx .ts .tsx .java .go .rs .rb .php .c .cc .cpp .cs .kt .swift".split()
_DIFF = re.compile(r"(?ms)^(?:diff --git |--- [^\n]*\n\+\+\+ ).*?(?=^```|^</\w+>|\Z)")


def _read(tree: Path, name: str) -> str:
    """Read a file without following links, which may lead outside the repository."""
    file = tree / name
    is_plain = file.resolve() == tree.resolve() / name and file.is_file()
    if not is_plain or file.stat().st_size > _MOST_FILE_BYTES:
        return ""
    return file.read_text("utf-8", "replace")


def rank(tree: Path, files: list[str], issue: str) -> list[str]:
    """The files in the project's main language, less its tests, best first."""
    import bm25s

    sources = [name for name in files if os.path.splitext(name)[1] in _SOURCE_SUFFIXES]
    sources = [name for name in sources if not is_test(name)]
    suffixes = Counter(os.path.splitext(name)[1] for name in sources)
    sources = [name for name in sources if name.endswith(suffixes.most_common(1)[0][0])]
    if not sources:
        return []
    texts = [*(f"{name}\n{_read(tree, name)}" for name in sources), issue]
    *documents, query = bm25s.tokenize(texts, return_ids=False, show_progress=False)
    if not query:
        return sources
    index = bm25s.BM25(method="lucene", k1=0.9, b=0.4)  # as in Pyserini, which SWE-bench used
    index.index(documents, show_progress=False)
    scores = dict(zip(sources, index.get_scores(query), strict=True))
    return sorted(sources, key=lambda name: -scores[name])


def retrieve(tree: Path, files: list[str], issue: str, tokens: int) -> dict[str, str]:
    """The README and the best files that fit, each as the prompt shows it."""
    readmes = [name for name in files if re.fullmatch(r"(?i)readme(\.\w+)?", name)]
    shown = {}
    room = tokens * CHARACTERS_A_TOKEN
    for name in [*readmes[:1], *rank(tree, files, issue)[:MOST_FILES]]:
        lines = enumerate(_read(tree, name).removesuffix("\n").split("\n"), 1)
        numbered = "".join(f"{number} {line}\n" for number, line in lines)
        text = f'<file path="{name}">\n{numbered}</file>'
        if len(text) <= room:
            shown[name] = text
            room -= len(text)
    return shown


def interpret(reply: Reply, step: int) -> Replied:
    """Turn the reply into an action that applies its diff, if it has one, and ends the run."""
    diff = "".join(each.removesuffix("\n") + "\n" for each in _DIFF.findall(reply.text))
    end = f"END_{secrets.token_hex(4)}"
    action = "submit"
    if diff and not reply.cut_off and "\0" not in diff:
        # As lenient as SWE-bench's harness, which is given the diff as it was written.
        patch = "patch --batch --forward --fuzz=5 --no-backup-if-mismatch -p1"
        action = (
            f"diff=$(mktemp); cat >\"$diff\" <<'{end}'\n{diff}{end}\n"
            f'git apply "$diff" || {{ {patch} --dry-run <"$diff" && {patch} <"$diff"; }}\n'
            'rm "$diff"; submit'
        )
    return Replied(step=step, reply=reply, thought=reply.text, actions=(bash_call(action),))
