"""The paper's presets open a conversation byte for byte as release 0.1 did.

Otherwise results from different releases could not be compared.
"""

import hashlib
import json

import pytest

from tests.evaluation.support import need_module
from tests.scripting import fenced, fix_with

DIGESTS = {
    "bm25": "45fefa49e54086c2",
    "paper": "90b5bb5150bcc594",
    "paper-30-lines": "90b5bb5150bcc594",
    "paper-full-history": "90b5bb5150bcc594",
    "paper-iterative-search": "91f21cfbf2dbc19b",
    "paper-java": "62cfaf4961c547c8",
    "paper-javascript": "bc2714c8bfc91ca1",
    "paper-no-demo": "3e11bccc7ed030a7",
    "paper-no-edit": "aa9d8841fd8a3780",
    "paper-no-lint": "ef6792ae1f09a88b",
    "paper-no-search": "fd6e1db7c2add877",
    "paper-whole-file": "2c1c56a33f283139",
    "shell-only": "05c196d864841681",
    "shell-only-no-demo": "af998cec12084a3f",
}


@pytest.mark.parametrize("preset", DIGESTS)
def test_the_first_request_is_unchanged(preset, project, bwrap):
    if preset == "bm25":
        need_module("bm25s")
    _, server = fix_with(
        [fenced("submit")], project, "chat", preset, bwrap, sandbox__workdir="/testbed"
    )
    prompts = json.dumps([message["content"] for message in server.requests[0].body["messages"]])
    assert hashlib.sha256(prompts.encode()).hexdigest()[:16] == DIGESTS[preset]
