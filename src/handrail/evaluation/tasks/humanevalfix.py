"""HumanEvalFix: one file with a buggy function and its example tests."""

import difflib
import os
import re
import secrets
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from handrail.config.sandbox import SandboxSettings
from handrail.evaluation.sources import cached
from handrail.evaluation.task import SYSTEM_PATH, Filled, Task, Tests, Verdict, is_local, with_image

_MEMORY_MB = 2048
_WALL_SECONDS = 120  # for a program that sleeps; one that spins meets the limit on CPU time first


@dataclass(frozen=True)
class _Language:
    file: str
    programs: tuple[str, ...]
    cpu_seconds: int  # unlike time on the clock, the same on a busy machine
    harness: str  # around TESTS; it prints PROOF last, so that an early exit is no pass
    command: str


# In each, only the hidden tests count: the example tests are the model's to change.
_LANGUAGES = {
    "Python": _Language(
        "main.py",
        ("python3",),
        10,
        "import sys, types\n"
        "main = sys.modules['main'] = types.ModuleType('main')\n"
        "main.__file__ = 'main.py'\n"
        "try:\n"
        "    exec(compile(open('main.py', 'rb').read(), 'main.py', 'exec'), vars(main))\n"
        "except AssertionError:\n"
        "    pass\n"
        "exec(compile(TESTS, 'hidden tests', 'exec'), vars(main))\n"
        "print('PROOF')\n",
        'python3 - <"$HIDDEN/harness"',
    ),
    "JavaScript": _Language(
        "main.js",
        ("node",),
        10,
        # console.assert only prints, and node would exit with 0.
        "\n;console.assert = (holds) => { if (!holds) throw new Error('An assertion failed') }\n"
        "{\nTESTS\n}\nconsole.log('PROOF')\n",
        'cat "$HIDDEN/harness" >>main.js && node main.js',
    ),
    "Java": _Language(
        "Main.java",
        ("javac", "java"),
        30,
        "\nTESTS\nclass HiddenRunner { public static void main(String[] none) throws Throwable {\n"
        '    HiddenTests.main(none); System.out.println("PROOF"); } }\n',
        'cat "$HIDDEN/harness" >>Main.java && '
        "javac -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 -encoding UTF-8 Main.java && "
        "java -XX:+UseSerialGC -Xmx1g -cp . HiddenRunner",
    ),
}
# One JavaScript task imports this package, and the sandbox has no network to install it.
_JS_MD5 = "module.exports = (s) => require('crypto').createHash('md5').update(s).digest('hex')\n"


class HumanEvalFixTask(Task):
    id: Annotated[str, Field(alias="task_id", pattern=r"^(Python|JavaScript|Java)/[\w.-]{1,99}$")]
    issue: Filled = (
        "The function in the repository's one source file has a bug. Find it and fix it."
    )
    prompt: str
    buggy_solution: str
    canonical_solution: str
    example_test: str = ""
    test: Filled

    @property
    def _language(self) -> _Language:
        return _LANGUAGES[self.id.partition("/")[0]]

    def _program(self, solution: str) -> str:
        parts = (self.prompt + solution, self.example_test)
        return "\n\n".join(part.strip("\n") for part in parts if part.strip()) + "\n"

    @property
    def gold(self) -> str:
        solutions = (self.buggy_solution, self.canonical_solution)
        before, after = (re.findall(".*\n", self._program(each)) for each in solutions)
        file = self._language.file
        return "".join(difflib.unified_diff(before, after, f"a/{file}", f"b/{file}"))

    def sandbox(self, wanted: SandboxSettings) -> SandboxSettings:
        limited = wanted.model_copy(update={"memory_mb": wanted.memory_mb or _MEMORY_MB})
        return with_image(limited, self.id, None)

    def build(self, sandbox: SandboxSettings) -> tuple[Path, dict[str, str]]:
        files = {self._language.file: self._program(self.buggy_solution)}
        if "js-md5" in self.buggy_solution:
            files["node_modules/js-md5/index.js"] = _JS_MD5

        def write(folder: Path) -> None:
            for name, text in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text, "utf-8", "replace")

        # Handrail's own Python is sure to exist, and is shown read-only.
        programs = filter(None, [sys.executable, *map(shutil.which, self._language.programs)])
        path = ":".join([*map(os.path.dirname, programs), SYSTEM_PATH])
        env = {"PATH": path, "VIRTUAL_ENV": "", "CONDA_PREFIX": ""} if is_local(sandbox) else {}
        return cached("humanevalfix", files, write), env

    def tests(self, sandbox: SandboxSettings) -> Tests:
        language = self._language
        proof = f"passed-{secrets.token_hex(8)}"
        if language.file == "main.py":
            hidden = ascii(self.test)
        else:
            hidden = self.test.replace("public class Main", "class HiddenTests")

        def judge(log: str, status: int) -> Verdict:
            if status == 0 and proof in log:
                return Verdict(True)
            killed = status in (137, 152)  # by SIGKILL or SIGXCPU
            return Verdict(False, "over the limit on time or memory" if killed else "tests failed")

        return Tests(
            f"ulimit -t {language.cpu_seconds}; ulimit -c 0; {language.command}",
            judge,
            _WALL_SECONDS,
            files={"harness": language.harness.replace("PROOF", proof).replace("TESTS", hidden)},
            programs=language.programs,
            copy_all=True,  # one file, and no call to git
        )
