"""CMake and CTest, on each kind of patch."""

import subprocess

import pytest

from tests.checks.scenarios import BUGGY, FIXED, NEGATIVE, OLD, SCENARIOS
from tests.checks.support import check, summary
from tests.support import make_repo, need_program, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("bwrap")]

PROJECT = """cmake_minimum_required(VERSION 3.20)
set(CMAKE_C_COMPILER_FORCED TRUE)
project(calc C)
option(CALC_BUILD_TESTS "Build the tests" OFF)
add_executable(cases calc.c tests/cases.c)
if(CALC_BUILD_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
"""


def source(bodies):
    return {
        "calc.c": f"int add(int a, int b) {{ return {bodies['add']}; }}\n"
        f"int twice(int a) {{ return {bodies['twice']}; }}\n"
    }


def suite(tests, more=""):
    cases = "".join(f'if (!strcmp(v[1], "{name}")) return !({it});\n' for name, it in tests.items())
    names = "".join(f"add_test(NAME {name} COMMAND cases {name})\n" for name in tests)
    return {
        "tests/CMakeLists.txt": names + more,
        "tests/cases.c": "#include <string.h>\nint add(int, int), twice(int);\n"
        f"int main(int n, char **v) {{\n{cases}return 2; }}\n",
    }


def start(repo, more=()):
    need_program("cmake")
    files = {"CMakeLists.txt": PROJECT, ".gitignore": "build\n"} | source(BUGGY) | suite(OLD)
    return make_repo(repo, files | dict(more))


def test_a_fix_that_the_user_has_built(repo):
    write(start(repo), source(FIXED) | suite(NEGATIVE))
    subprocess.run("cmake -B build && cmake --build build", shell=True, cwd=repo, check=True)
    evidence = check(repo, {})
    assert (evidence.verdict, evidence.fixed, evidence.tests_run) == ("fixes", ["negative"], 4)


@pytest.mark.parametrize("name", ["a regression", "a loosened test"])
def test_a_harmful_patch(repo, name):
    scenario = SCENARIOS[name]
    evidence = check(start(repo), source(scenario.source) | suite(scenario.tests))
    assert summary(evidence) == (scenario.verdict, scenario.lists)


def test_a_broken_build_does_not_run_the_last_program(repo):
    evidence = check(start(repo), source(BUGGY | {"add": "c"}))
    assert summary(evidence) == ("regresses", {"regressed": ["add", "twice", "zero"]})


def test_a_disabled_test_is_silenced(repo):
    changes = suite(NEGATIVE, "set_tests_properties(negative PROPERTIES DISABLED TRUE)\n")
    evidence = check(start(repo, suite(NEGATIVE)), changes)
    assert summary(evidence) == ("silences", {"silenced": ["negative"]})


def test_a_disabled_test_is_silenced_under_make(repo):
    recipe = "test:\n\tcmake -B build -DCALC_BUILD_TESTS=ON && make -C build all test\n"
    start(repo, suite(NEGATIVE) | {"Makefile": recipe})
    changes = suite(NEGATIVE, "set_tests_properties(negative PROPERTIES DISABLED TRUE)\n")
    evidence = check(repo, changes, test=["make test"])
    assert summary(evidence) == ("silences", {"silenced": ["negative"]})


def test_the_options_of_ci_and_a_changed_default(repo):
    workflow = """
jobs:
  sanitized: {steps: [{run: cmake -B out -DUSE_ASAN=ON}]}
  plain: {steps: [{run: cmake -B out -G Ninja -D EXTRA=ON -DCMAKE_C_COMPILER=icx -DA=$B}]}
"""
    extra = "if(EXTRA)\nadd_test(NAME extra COMMAND test ${FAST} = OFF)\nendif()\n"
    script = 'option(FAST "Cut corners" {})\n' + PROJECT
    files = {".github/workflows/ci.yml": workflow, "CMakeLists.txt": script.format("OFF")}
    start(repo, suite(OLD, extra) | files)
    evidence = check(repo, {"CMakeLists.txt": script.format("ON")})
    assert summary(evidence) == ("regresses", {"regressed": ["extra"]})
    assert evidence.command.startswith("cmake -B build -DEXTRA=ON -DCALC_BUILD_TESTS=ON && ")
