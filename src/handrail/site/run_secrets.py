"""A stored run's private secrets: those in its folder now, and those that its patch was made with.

The user may have changed or deleted a secret since, and the patch still has it.
"""

import contextlib
import functools
import json
from pathlib import Path

from handrail.repository.store import Store
from handrail.secrets.redaction import Redactor
from handrail.secrets.searching import as_text
from handrail.secrets.values import Secret
from handrail.site.private_secrets import PrivateSecrets
from handrail.storage import replacing

# The store holds the same bytes already, and no export or upload takes it along.
_FILE_NAME = "private.json"


def remember(store: Store, redactor: Redactor, before: str, after: str) -> None:
    """Record the private secrets in the files that differ between two checkpoints."""
    found: set[Secret] = set()
    for private in redactor.private.values():
        for path, update in store.updates(store.changes(before, after)).items():
            text = "\n".join([path, *(as_text(file.data) for file in update if file)])
            found.update(secret for secret, _ in private.find(text))
    if found:
        rows = sorted(found | remembered(store))
        # A full disk must not keep the run from ending.
        with contextlib.suppress(OSError), replacing(store.folder / _FILE_NAME) as draft:
            draft.write_text(json.dumps(rows))


def remembered(store: Store) -> set[Secret]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return {Secret(*row) for row in json.loads((store.folder / _FILE_NAME).read_text())}
    return set()


def teach(redactor: Redactor, repo: Path, store: Store) -> None:
    """Have the redactor know a stored run's private secrets."""
    redactor.learn_secrets(remembered(store))
    if repo.is_dir():
        private = _search_of(repo)
        private.search_again()
        redactor.private[repo] = private


@functools.lru_cache(4)
def _search_of(repo: Path) -> PrivateSecrets:
    """The runs of a batch often share a folder."""
    return PrivateSecrets(repo)
