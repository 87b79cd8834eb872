# Copy this to .github/workflows/, and name Handrail's repository and a commit of it below.
# Each pull request then gets the evidence, and fails if it regresses or silences a test.
name: Check a pull request

on: pull_request

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: OWNER/handrail@COMMIT
        with:
          setup: python3 -m venv .venv && . .venv/bin/activate && pip install -e . pytest
