"""Maven and Gradle. The suite runs whole, and its tests are named by the JUnit files."""

import posixpath
import re
from collections.abc import Sequence

from handrail.checks.runners.base import Probe, Runner, Selection
from handrail.checks.snapshot import Snapshot

_PROGRAMS = ("mvn", "mvnw", "gradle", "gradlew")
_GRADLE_FILES = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
_TEST = re.compile(r"(^|/)(src/\w*[tT]est|tests?)/.*\.(java|kt|groovy|scala)$")
_INTEGRATION_TEST = re.compile(r"[a-z]IT\.(java|kt)$")


class Jvm(Runner):
    suffixes = (".java", ".kt", ".groovy", ".scala", ".gradle", ".kts", "pom.xml")

    def usual_commands(self, files: Snapshot, probe: Probe) -> list[str]:
        commands = []
        if "pom.xml" in files:
            goal = "verify" if any(map(_INTEGRATION_TEST.search, files.paths)) else "test"
            commands += [f"./mvnw -o {goal}", f"mvn -o {goal}", "mvn -o test"]
        if any(name in files for name in _GRADLE_FILES):
            commands += ["./gradlew --offline test", "gradle --offline test"]
        if not (commands and any(map(_TEST.search, files.paths))):
            return []
        return [each for each in commands if each[0] != "." or each.split()[0][2:] in files]

    def recognises(self, words: Sequence[str]) -> bool:
        return bool(words) and posixpath.basename(words[0]) in _PROGRAMS

    def own_step(self, words: Sequence[str], probe: Probe) -> list[str] | None:
        """CI's goals also lint, sign and publish, with plugins that are seldom here."""
        return None

    def watch(self, selection: Selection, files: Snapshot) -> str:
        if not any(path.endswith(("pom.xml", *_GRADLE_FILES)) for path in files.paths):
            return ""
        return '. "$HANDRAIL_REPORTERS/jvm/watch.sh"'
