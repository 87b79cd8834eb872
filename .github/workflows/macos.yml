# Seatbelt's profile can be tried only on a Mac.
name: The sandbox on macOS

on: [push, pull_request]

permissions:
  contents: read

jobs:
  conformance:
    runs-on: macos-15
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: python3 -m venv .venv && .venv/bin/pip install -c .ci/constraints.txt -e '.[test]'
      # The tests would be skipped if the self-test failed.
      - run: .venv/bin/handrail doctor --sandbox seatbelt | tee /dev/stderr | grep -E '^ *ok +seatbelt'
      - run: .venv/bin/pytest -m '' -k no_mounts tests/sandbox/test_conformance.py tests/sandbox/test_no_mounts.py
