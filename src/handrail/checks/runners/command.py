"""Any other command: its tests are those of the JUnit files that it writes, or else it is one."""

import contextlib
import re
import shlex
from collections.abc import Iterator
from xml.etree import ElementTree

from handrail.bash.commands import simple_commands
from handrail.checks.results import TestEvent
from handrail.checks.runners.base import Runner, Selection
from handrail.checks.snapshot import Snapshot
from handrail.repository.test_paths import is_test

# The report is the exit status, the output and each new XML file, with a NUL after each.
_SCRIPT = """\
: >"$HANDRAIL_RESULTS.stamp"
(
{command}
) >"$HANDRAIL_RESULTS.log" 2>&1
status=$?
{{
    printf '%s\\0' $status; tail -c 6000 "$HANDRAIL_RESULTS.log" | tr -d '\\0'; printf '\\0'
    find . {files} \\( -name node_modules -o -name .git -o -name .venv \\) -prune -o -type f \\
        -name '*.xml' -newer "$HANDRAIL_RESULTS.stamp" -exec cat {{}} \\; -exec printf '\\0' \\;
}} >"$HANDRAIL_RESULTS.whole" 2>/dev/null
mv "$HANDRAIL_RESULTS.whole" "$HANDRAIL_RESULTS"; cat "$HANDRAIL_RESULTS.log"; exit $status
"""


class OtherCommand(Runner):
    def _words(self) -> list[list[str]]:
        return [[word.value for word in each.words] for each in simple_commands(self.command)]

    def units(self, files: Snapshot) -> dict[str, list[str]]:
        return {self.command: list(filter(is_test, files.paths))}

    def configures_tests(self, path: str, old: Snapshot, new: Snapshot) -> bool:
        """The script that the command runs."""
        scripts = (w[1] if w[0] in ("sh", "bash") and w[1:] else w[0] for w in self._words())
        return path in (script.removeprefix("./") for script in scripts)

    def script(self, selection: Selection) -> str:
        named = (word.rpartition("=")[2] for words in self._words() for word in words)
        files = [name for name in named if re.fullmatch(r"/.*\.xml", name)]
        # A file's time moves in steps of some milliseconds, so the report must come after one.
        return _SCRIPT.format(command=f"sleep 0.01\n{self.command}", files=shlex.join(files))

    def events(self, report: bytes) -> Iterator[TestEvent]:
        if not report:
            return
        status, log, *documents = report.split(b"\0")
        cases = [event for document in documents for event in self._cases(document)]
        yield from cases
        if not cases or (status != b"0" and all(case.event != "failed" for case in cases)):
            output = log.decode(errors="replace").strip()
            yield TestEvent(
                event="passed" if status == b"0" else "failed",
                unit=self.command,
                id=self.command,
                message=output.rpartition("\n")[2] or f"exit status {status.decode()}",
                output=output,
            )
        yield TestEvent(event="done")

    def _cases(self, document: bytes) -> Iterator[TestEvent]:
        with contextlib.suppress(ElementTree.ParseError):  # it is some other file
            for case in ElementTree.fromstring(document).iter("testcase"):
                names = (case.get("file"), case.get("classname"), case.get("name"))
                failure = next((each for each in case if each.tag in ("failure", "error")), None)
                id = "::".join(filter(None, names))
                unit = self.command
                if failure is not None:
                    output = failure.text or ""
                    message = (failure.get("message") or output).strip().partition("\n")[0]
                    yield TestEvent(
                        event="failed", unit=unit, id=id, message=message, output=output
                    )
                else:
                    is_skipped = case.find("skipped") is not None
                    yield TestEvent(event="skipped" if is_skipped else "passed", unit=unit, id=id)
