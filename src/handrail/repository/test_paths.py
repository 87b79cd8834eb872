"""The one answer to which files are tests, which are documentation, and which are source."""

import posixpath
import re
from collections.abc import Iterable

_FOLDERS = {"test", "tests", "testing", "spec", "specs", "__tests__"}
_DATA = re.compile(r"(^|/)(__snapshots__|__mocks__|__fixtures__|testdata|tap-snapshots)/|\.snap$")
_MODULE = re.compile(r"(^|/)(test_[^/]*|tests?\.\w+)$|([._](test|unittest|spec)|\wTests?)\.\w+$")
# These languages mark their tests by the file's name, and ship packages such as `django/test`.
_NAMED_TESTS = (".py", ".pyi", ".go", ".rs")
_DOCS = re.compile(
    r"^docs?/|\.(md|rst|adoc)$|(^|/)(README|CHANGE|NEWS|HISTORY|AUTHORS)[A-Z]*(\.txt)?$"
)


class TestFiles:
    """A project's tests, with their helpers and data, given the files that its runners collect.

    A folder that is named for tests counts only if it holds some. So `django/test` is source, and
    so is a `testing` whose own tests are in `testing/tests`.
    """

    __test__ = False  # for pytest, which would collect it

    def __init__(self, collected: Iterable[str]) -> None:
        self.collected = set(collected)
        folders = filter(None, map(test_folder, self.collected))
        self._folders = tuple({f"{folder}/" for folder in folders})

    def __contains__(self, path: str) -> bool:
        return path in self.collected or path.startswith(self._folders) or bool(_DATA.search(path))


def is_test(path: str) -> bool:
    """What the path alone suggests, for where the project's other files are not at hand."""
    if _MODULE.search(path) or _DATA.search(path) or posixpath.basename(path) == "conftest.py":
        return True
    folders = path.split("/")[:-1]
    if folders and folders[0] in _FOLDERS:
        return True
    if path.endswith(_NAMED_TESTS):
        return "tests" in folders
    return not (_FOLDERS - {"testing"}).isdisjoint(folders)


def is_named_as_test(path: str) -> bool:
    """Whether a file's own name says that it holds tests, and not helpers or data."""
    return bool(_MODULE.search(path))


def test_folder(path: str) -> str:
    """The nearest folder above a file that is named for tests, or "" if there is none."""
    folder = posixpath.dirname(path)
    while folder.strip("/") and posixpath.basename(folder) not in _FOLDERS:
        folder = posixpath.dirname(folder)
    return folder.strip("/")


def is_documentation(path: str) -> bool:
    return bool(_DOCS.search(path))


def is_source(path: str) -> bool:
    return not (is_test(path) or is_documentation(path))
