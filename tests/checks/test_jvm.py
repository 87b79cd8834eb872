"""Maven and Gradle, on projects of two modules, with Debian's Java libraries."""

import subprocess
from pathlib import Path

import pytest

from tests.checks.scenarios import BUGGY, FIXED, NEGATIVE, OLD, SCENARIOS, link_tool
from tests.checks.support import check, summary
from tests.support import make_repo, need, need_program, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("bwrap")]

LIBRARIES = Path("/usr/share/maven-repo")
SETTINGS = {"agent.check_time": 600}
QUICK = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
JUNIT = "<groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version>"
GRADLE = """subprojects {
    apply plugin: 'java'
    dependencies {
        testImplementation files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar')
    }
}
project(':app') { dependencies { implementation project(':lib') } }
"""


def source(bodies):
    return {
        "lib/src/main/java/Calc.java": "public class Calc {\n"
        f"public static int add(int a, int b) {{ return {bodies['add']}; }}\n"
        f"public static int twice(int a) {{ return {bodies['twice']}; }}\n}}\n"
    }


def suite(tests, module="lib", name=None):
    name = name or f"{module.title()}Test"
    cases = "".join(
        f"@org.junit.Test public void {test}_() {{ org.junit.Assert.assertTrue(Calc.{it}); }}\n"
        for test, it in tests.items()
    )
    return {f"{module}/src/test/java/{name}.java": f"public class {name} {{\n{cases}}}\n"}


def name(module):
    return f"<groupId>a</groupId><artifactId>{module}</artifactId><version>1</version>"


def pom(text):
    return f"<project><modelVersion>4.0.0</modelVersion>{text}</project>"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def maven(home, monkeypatch):
    need_program("mvn")
    monkeypatch.setenv("MAVEN_OPTS", f"-Duser.home={home} {QUICK}")
    settings = f"<settings><localRepository>{LIBRARIES}</localRepository></settings>"
    write(home, {".m2/settings.xml": settings})
    plugins = ""
    for each in ("maven-resources-plugin", "maven-compiler-plugin", "maven-surefire-plugin"):
        jars = sorted(LIBRARIES.glob(f"org/apache/maven/plugins/{each}/*/*.jar"))
        need(jars, f"Debian's {each}")
        version = jars[-1].parent.name
        plugins += f"<plugin><artifactId>{each}</artifactId><version>{version}</version></plugin>"
    parent = f"<parent>{name('all')}</parent>"
    return {
        "pom.xml": pom(
            f"""{name("all")}<packaging>pom</packaging>
            <modules><module>lib</module><module>app</module></modules>
            <properties>
                <forkCount>0</forkCount>
                <maven.compiler.source>11</maven.compiler.source>
                <maven.compiler.target>11</maven.compiler.target>
            </properties>
            <dependencies><dependency>{JUNIT}</dependency></dependencies>
            <build><plugins>{plugins}</plugins></build>"""
        ),
        "lib/pom.xml": pom(parent + name("lib")),
        "app/pom.xml": pom(
            f"{parent}{name('app')}<dependencies><dependency>{name('lib')}</dependency></dependencies>"
        ),
    }


def start(repo, build):
    files = source(BUGGY) | suite(OLD) | suite(OLD, "app")
    return make_repo(repo, files | build | {".gitignore": "target\nbuild\n.gradle\n"})


def test_maven_with_a_fix_that_the_user_has_built(repo, maven):
    write(start(repo, maven), source(FIXED) | suite(NEGATIVE, name="NewTest"))
    subprocess.run(["mvn", "-q", "-o", "test"], cwd=repo, check=True)
    evidence = check(repo, {}, settings=SETTINGS)
    assert (evidence.verdict, evidence.fixed) == ("fixes", ["NewTest::negative_"])
    assert (len(evidence.passes_anyway), evidence.command) == (3, "mvn -o test")


def test_maven_goes_on_to_the_next_module(repo, maven):
    scenario = SCENARIOS["a loosened test"]
    changes = source(scenario.source) | suite(scenario.tests)
    evidence = check(start(repo, maven), changes, settings=SETTINGS)
    assert (evidence.regressed, evidence.silenced) == (["AppTest::twice_"], ["LibTest::twice_"])


def test_maven_with_a_broken_build(repo, maven):
    evidence = check(start(repo, maven), source(BUGGY | {"add": "c"}), settings=SETTINGS)
    assert (evidence.verdict, len(evidence.regressed)) == ("regresses", 6)


def test_gradle_by_its_wrapper_with_results_that_are_up_to_date(repo, home, monkeypatch):
    link_tool("gradle", home, monkeypatch)
    monkeypatch.setenv("GRADLE_USER_HOME", str(home / ".gradle"))
    monkeypatch.setenv("GRADLE_OPTS", QUICK)
    build = {
        "build.gradle": GRADLE,
        "settings.gradle": "include 'lib', 'app'\n",
        "gradle.properties": f"org.gradle.caching=true\norg.gradle.jvmargs={QUICK}\n",
    }
    write(repo, {"gradlew": '#!/bin/sh\nexec gradle "$@"\n'})
    (repo / "gradlew").chmod(0o755)
    subprocess.run(["./gradlew", "-q", "--no-daemon", "test"], cwd=start(repo, build), check=True)
    evidence = check(repo, source(SCENARIOS["a regression"].source), settings=SETTINGS)
    assert summary(evidence) == ("regresses", {"regressed": ["twice_", "twice_"]})
    assert (evidence.command, evidence.tests_run) == ("./gradlew --offline test", 6)
