"""Which files are tests, and which are source."""

import pytest

from handrail.repository.test_paths import TestFiles, is_source, is_test

TESTS = (
    "tests/a.py a/test_b.py a_test.go a.spec.ts ATest.java a/test/b.js a/tests/b.py a/conftest.py"
)
SOURCE = (
    "contest.py latest/a.py attestation.go pkg/testing/utils.py django/test/client.py "
    "src/testing/mock.ts pkg/spec/parser.py pkg/docs/render.py"
)


@pytest.mark.parametrize("path", TESTS.split())
def test_paths_of_tests(path):
    assert is_test(path)


@pytest.mark.parametrize("path", SOURCE.split())
def test_paths_of_source(path):
    assert is_source(path)


def test_helpers_belong_to_the_nearest_folder_that_holds_tests():
    files = TestFiles(["pkg/testing/tests/test_a.py"])
    assert "pkg/testing/tests/helper.py" in files
    assert "pkg/testing/utils.py" not in files
