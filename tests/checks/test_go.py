"""`go test`, on each kind of patch."""

import subprocess

import pytest

from tests.checks.scenarios import BUGGY, FIXED, NEGATIVE, OLD, SCENARIOS, TRIPLED, link_tool
from tests.checks.support import check, summary
from tests.support import make_repo, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("bwrap")]

HELPERS = """package calc
import "os"
func spin() int { for {} }
func turn() int {
    os.MkdirAll("/tmp/.cache", 0o700)
    seen, _ := os.ReadFile("/tmp/.cache/count")
    os.WriteFile("/tmp/.cache/count", append(seen, 'x'), 0o600)
    return len(seen) % 2
}
"""


def source(bodies):
    return (
        f"{HELPERS}func add(a, b int) int {{ return {bodies['add']} }}\n"
        f"func twice(a int) int {{ return {bodies['twice']} }}\n"
    )


def suite(tests):
    return 'package calc\nimport "testing"\n' + "".join(
        f'func Test_{name}(t *testing.T) {{ if !({condition}) {{ t.Fatal("wrong") }} }}\n'
        for name, condition in tests.items()
    )


def table(tests):
    cases = "".join(
        f't.Run("{name}", func(t *testing.T) {{ if !({condition}) {{ t.Fail() }} }})\n'
        for name, condition in tests.items()
    )
    return f'package calc\nimport "testing"\nfunc TestAll(t *testing.T) {{\n{cases}}}\n'


def start(repo, more=()):
    files = {"go.mod": "module example.com/calc\ngo 1.20\n", "calc.go": source(BUGGY)}
    return make_repo(repo, files | {"calc_test.go": suite(OLD)} | dict(more))


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("go-build")


@pytest.fixture(autouse=True)
def go(monkeypatch, cache, tmp_path):
    """The standard library is built once, as it is on a user's machine."""
    link_tool("go", tmp_path / "home", monkeypatch)
    monkeypatch.setenv("GOCACHE", str(cache))
    if not any(cache.iterdir()):
        subprocess.run(["go", "test"], cwd=start(tmp_path / "first"), check=True)


@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_each_kind_of_patch(repo, scenario):
    changes = {"calc.go": source(scenario.source), "calc_test.go": suite(scenario.tests)}
    evidence = check(start(repo), changes, settings={"agent.check_time": scenario.seconds})
    assert evidence.verdict == scenario.verdict
    for key, names in scenario.lists.items():
        assert getattr(evidence, key) == [f"calc_test.go::Test_{name}" for name in names]
    assert summary(evidence)[1].keys() == scenario.lists.keys()
    assert (evidence.command, evidence.tests_run >= 2) == ("go test ./...", True)


def test_a_cache_that_holds_the_fix(repo):
    write(start(repo), {"calc.go": source(FIXED), "calc_test.go": suite(NEGATIVE)})
    subprocess.run(["go", "test", "./..."], cwd=repo, check=True)
    evidence = check(repo, {}, test=["CGO_ENABLED=0 go test -failfast -run 'neg|add' ./..."])
    assert summary(evidence) == ("fixes", {"fixed": ["Test_negative"]})
    assert evidence.tests_run == 2
    assert evidence.details[evidence.fixed[0]].line == "calc_test.go:6: wrong"


def test_a_new_test_that_cannot_be_built_on_the_old_source(repo):
    changes = {
        "half.go": "package calc\nfunc half(a int) int { return a / 2 }\n",
        "half_test.go": suite({"half": "half(4) == 2"}),
    }
    assert summary(check(start(repo), changes)) == ("unproven", {"tests_new_code": ["Test_half"]})


def test_a_broken_build_in_one_module(repo):
    inner = {"go.mod": "module inner\n", "a/calc.go": source(BUGGY), "a/a_test.go": table(OLD)}
    start(repo, {f"inner/{name}": text for name, text in inner.items()})
    evidence = check(repo, {"inner/a/calc.go": source(TRIPLED | {"add": "c"})})
    assert (evidence.verdict, evidence.tests_run) == ("regresses", 3)
    assert "undefined: c" in evidence.details["inner/a/a_test.go::TestAll/add"].line


@pytest.mark.parametrize("body", ["1 / (a - 2)", "func() int { os.Exit(1); return 0 }()"])
def test_the_tests_after_a_crash_still_run(repo, body):
    start(repo, {"all_test.go": table(OLD)})
    evidence = check(repo, {"calc.go": source(BUGGY | {"twice": body})})
    assert summary(evidence)[1].keys() == {"regressed"}
    assert set(evidence.regressed) - {"all_test.go::TestAll"} == {
        "all_test.go::TestAll/twice",
        "calc_test.go::Test_twice",
    }
    assert (evidence.tests_run, evidence.left_out) == (7, [])


def test_make_gives_named_tests(repo):
    start(repo, {"Makefile": "test:\n\tgo vet ./...\n\tgo test -tags fast $$(go list ./...)\n"})
    evidence = check(repo, {"calc.go": source(TRIPLED)})
    assert (evidence.command, evidence.regressed) == ("make test", ["calc_test.go::Test_twice"])


def test_lines_that_no_test_runs_and_what_vet_finds(repo):
    branch = """import "fmt"
func Size(n int) string {
    if n > 100 {
        n = n
        return "large"
    }
    return fmt.Sprint(n)
}
"""
    test = suite({"size": 'text.Size(1) == "1"'}).replace(
        "\n", '\nimport "example.com/calc/text"\n', 1
    )
    changes = {"text/text.go": f"package text\n{branch}", "size_test.go": test}
    evidence = check(start(repo), changes)
    assert [(each.file, each.start, each.end) for each in evidence.not_run] == [
        ("text/text.go", 5, 6)
    ]
    assert [(each.tool, each.line) for each in evidence.diagnostics] == [("go vet", 5)]


def test_subtests_that_a_panic_cuts_off_are_not_taken_for_removed_or_flaky(repo):
    tests = table({"first": "add(1, 2) == 3", "last": "add(1, 3) == 4"})
    start(repo, {"calc_test.go": tests.replace('t.Run("last"', 'twice(2); t.Run("last"')})
    evidence = check(repo, {"calc.go": source(BUGGY | {"twice": "[]int{}[a]"})})
    assert summary(evidence) == ("regresses", {"regressed": ["TestAll", "TestAll/last"]})
    assert "index out of range" in evidence.details["calc_test.go::TestAll"].line
