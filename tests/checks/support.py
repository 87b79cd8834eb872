"""Checks a change to a small project."""

import handrail
from handrail.checks.evidence import LISTS
from tests.support import contents, write


def check(repo, changes, settings=(), **more):
    """Makes the changes, with None for a deletion, and checks them as uncommitted work."""
    for name in [name for name, text in changes.items() if text is None]:
        (repo / name).unlink()
    write(repo, {name: text for name, text in changes.items() if text is not None})
    before = contents(repo)
    # The plugins of our own environment would double the time that each pytest takes to start.
    quick = {"sandbox.env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}}
    evidence = handrail.check(repo=repo, settings=quick | dict(settings), **more)
    assert contents(repo) == before
    return evidence


def summary(evidence):
    """The verdict, and the last part of each test's id, for each list that has any."""
    lists = {key: sorted(id.rpartition("::")[2] for id in getattr(evidence, key)) for key in LISTS}
    return evidence.verdict, {key: names for key, names in lists.items() if names}
