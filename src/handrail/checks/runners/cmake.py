"""CMake and CTest. The suite runs whole, and reporters/ctest.sh asks for its JUnit file."""

import hashlib
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence

from handrail.checks.results import TestEvent
from handrail.checks.runners.base import Probe, Runner, Selection
from handrail.checks.snapshot import Snapshot

_REST = " && cmake --build build && ctest --test-dir build"
_OWN_FOLDER = ".handrail-build"
_HAS_TESTS = re.compile(r"(?im)^\s*(enable_testing|add_test|include\s*\(\s*CTest)\b")
_TESTS_OFF = re.compile(
    r'(?i)option\s*\(\s*(\w*(?:BUILD|ENABLE|WITH)_(?:UNIT_?)?TEST(?:S|ING)?|[a-z\d]+_TESTS?)\s+"[^"]*"'
    r"\s*(?:OFF\s*)?\)"
)
# A job with one of these builds for another machine, or with tools that may not be here.
_SPECIAL = re.compile(r"(?i)TOOLCHAIN|SYSTEM_NAME|(SAN|COV|VALGRIND|TIDY|FUZZ)\w*(:BOOL)?=(ON|1|T)")
_OF_THAT_MACHINE = re.compile(r"CMAKE_\w*(COMPILER|LAUNCHER|FLAGS|PREFIX|PROGRAM)|=/")
_RESULT = re.compile(r"(?m)^ *\d+/\d+ Test +#\d+: (.+?) \.* *(?:\*\*\*)?(\S.*?) +[\d.]+ sec$")


class CMake(Runner):
    suffixes = (*".c .h .cc .hh .cpp .hpp .cxx .hxx .cu .f90 .cmake".split(), "CMakeLists.txt")

    def usual_commands(self, files: Snapshot, probe: Probe) -> list[str]:
        if "CMakeLists.txt" not in files:
            return []
        text = "\n".join(files.texts(_scripts(files)).values())
        if not _HAS_TESTS.search(text):
            return []
        command = _command([], files)
        if re.search(r"(?i)add_custom_target\s*\(\s*check\s", text):  # it may build the tests
            return [command, command.replace(_REST, " && cmake --build build --target check")]
        return [command]

    def recognises(self, words: Sequence[str]) -> bool:
        return bool(words) and posixpath.basename(words[0]) in ("cmake", "ctest")

    def own_step(self, words: Sequence[str], probe: Probe) -> list[str] | None:
        """Only the options are taken, since CI's folders and generator may not suit."""
        joined = shlex.split(shlex.join(words).replace(" -D ", " -D"))
        options = [word for word in joined if re.match(r"-D.+=", word)]
        if not options or any(map(_SPECIAL.search, options)):
            return None
        return ["cmake", *(each for each in options if not _OF_THAT_MACHINE.search(each))]

    def arranged(self, own: list[str], usual: list[str], files: Snapshot) -> list[str]:
        if not usual:
            return []
        steps = (found[1] for text in own if (found := re.search(r"cmake (-D[^&)]*)", text)))
        commands = [_command(shlex.split(step), files) for step in steps if "'" not in step]
        return [*commands[:1], *usual]

    def configures_tests(self, path: str, old: Snapshot, new: Snapshot) -> bool:
        """The source of a program that CTest runs, if its name has to do with tests."""
        stem = posixpath.basename(path).partition(".")[0]
        if "test" not in stem.lower() or not path.endswith(self.suffixes):
            return False
        text = "\n".join(new.texts(_scripts(new)).values())
        return bool(re.search(rf"(?i)add_test\s*\([^)]*\b{re.escape(stem)}\b", text))

    def watch(self, selection: Selection, files: Snapshot) -> str:
        return "export CTEST_OUTPUT_ON_FAILURE=1; shim ctest.sh ctest"

    def narrowed(self, command: str, selection: Selection, files: Snapshot) -> str:
        """A command of ours builds in a folder of ours, and never in the user's."""
        if not re.fullmatch(r"cmake -B build( -D\S+)* && cmake --build build[\w &-]*", command):
            return command
        layout = repr((sorted(files.paths), files.texts(_scripts(files))))
        digest = hashlib.sha256(layout.encode()).hexdigest()
        moved = re.sub(r"(-B|--build|--test-dir) build\b", rf"\1 {_OWN_FOLDER}", command)
        return f'. "$HANDRAIL_REPORTERS/cmake.sh" {_OWN_FOLDER} {digest}; {moved}'


def ctest_events(log: str) -> Iterator[TestEvent]:
    """From what CTest prints. A generated Makefile starts it by its full path, past any shim."""
    for name, status in _RESULT.findall(log):
        if status == "Passed":
            yield TestEvent(event="passed", id=name)
        elif status in ("Skipped", "Not Run (Disabled)"):
            yield TestEvent(event="skipped", id=name)
        else:
            yield TestEvent(event="failed", id=name, message=status)


def _scripts(files: Snapshot) -> list[str]:
    return sorted(path for path in files.paths if path.endswith(("CMakeLists.txt", ".cmake")))


def _command(options: list[str], files: Snapshot) -> str:
    names = _TESTS_OFF.findall(files.text("CMakeLists.txt"))
    wanted = [f"-D{name}=ON" for name in names if not re.search("(?i)^(NO|SKIP|DISABLE)_", name)]
    return shlex.join(["cmake", "-B", "build", *dict.fromkeys([*options, *wanted])]) + _REST
