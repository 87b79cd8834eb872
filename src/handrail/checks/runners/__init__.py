"""One file for each test runner. `base.Runner` says what each provides."""
