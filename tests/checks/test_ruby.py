"""minitest, test-unit and RSpec, on each kind of patch."""

import pytest

from tests.checks.scenarios import BUGGY, FIXED, NEGATIVE, OLD, SCENARIOS, TRIPLED
from tests.checks.support import check, summary
from tests.support import make_repo, need_program

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("bwrap")]

RAKEFILE = 'require "rake/testtask"\nRake::TestTask.new { |t| t.pattern = "test/*_test.rb" }\n'
CLASSES = {"minitest": "Minitest::Test", "test-unit": "Test::Unit::TestCase"}
LIBRARIES = {"minitest": "minitest/autorun", "test-unit": "test/unit"}
RUNNERS = [*CLASSES, "rspec"]


def source(bodies):
    text = f"def add(a, b) {bodies['add']} end\ndef twice(a) {bodies['twice']} end\n"
    return {"lib/calc.rb": text}


def suite(runner, tests, name="calc", first=""):
    head = f'require "calc"\n{first}\n'
    if runner == "rspec":
        cases = "".join(f'it("{n}") {{ expect({it}).to be true }}\n' for n, it in tests.items())
        return {f"spec/{name}_spec.rb": f'{head}RSpec.describe "é" do\n{cases}end\n'}
    cases = "".join(f"def test_{n}; assert({it}); end\n" for n, it in tests.items())
    body = f"class {name.title()}Test < {CLASSES[runner]}\n{cases}end\n"
    return {f"test/{name}_test.rb": f'require "{LIBRARIES[runner]}"\n{head}{body}'}


def id_of(runner, name):
    return (
        f"spec/calc_spec.rb::é {name}" if runner == "rspec" else f"test/calc_test.rb::test_{name}"
    )


def start(repo, runner, more=()):
    need_program("rspec" if runner == "rspec" else "rake")
    files = source(BUGGY) | suite(runner, OLD)
    if runner != "rspec":
        files["Rakefile"] = RAKEFILE
    return make_repo(repo, files | dict(more))


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_fix_a_regression_and_a_file_that_cannot_load(repo, runner):
    start(repo, runner, suite(runner, OLD, "broken", "Missing"))
    evidence = check(repo, source(FIXED | {"twice": "3 * a"}) | suite(runner, NEGATIVE))
    assert (evidence.verdict, evidence.tests_run) == ("regresses", 4)
    assert evidence.fixed == [id_of(runner, "negative")]
    assert evidence.regressed == [id_of(runner, "twice")]
    assert evidence.command == ("rspec" if runner == "rspec" else "rake test")


def test_a_loosened_test_under_bundler(repo):
    scenario = SCENARIOS["a loosened test"]
    start(repo, "rspec", {"Gemfile": 'gem "rspec"\n'})
    evidence = check(repo, source(scenario.source) | suite("rspec", scenario.tests))
    assert (evidence.verdict, evidence.silenced) == ("silences", [id_of("rspec", "twice")])
    assert evidence.command == "bundle exec rspec"


def test_source_that_cannot_load_with_no_rakefile(repo):
    need_program("ruby")
    make_repo(repo, source(BUGGY) | suite("minitest", OLD))
    evidence = check(repo, source(BUGGY | {"add": "("}))
    assert summary(evidence) == ("regresses", {"regressed": [f"test_{name}" for name in OLD]})


@pytest.mark.parametrize("runner", RUNNERS)
def test_the_tests_after_an_exit_still_run(repo, runner):
    evidence = check(start(repo, runner), source(BUGGY | {"twice": "exit!(0)"}))
    assert (evidence.regressed, evidence.tests_run) == ([id_of(runner, "twice")], 3)


def test_later_steps_run_and_a_runner_that_a_test_starts_is_left_alone(repo):
    inner = suite("test-unit", {"fails": "false"}, "inner")["test/inner_test.rb"]
    nested = suite("minitest", {"nested": '!system("ruby -Ilib inner.rb")'}, "outer")
    start(repo, "minitest", nested | suite("rspec", OLD) | {"inner.rb": inner})
    evidence = check(repo, source(TRIPLED), test=["RUBYOPT=-W0 rake test && rspec --fail-fast"])
    assert summary(evidence) == ("regresses", {"regressed": ["test_twice", "é twice"]})
    assert evidence.tests_run == 7


def test_examples_with_no_description_keep_their_ids_when_they_move(repo):
    def spec(*conditions):
        lines = "".join(f"it {{ expect({each}).to be true }}\n" for each in conditions)
        return {"spec/calc_spec.rb": f'require "calc"\nRSpec.describe "calc" do\n{lines}end\n'}

    start(repo, "rspec", spec(OLD["add"]))
    evidence = check(repo, source(FIXED) | spec(NEGATIVE["negative"], OLD["add"]))
    fixed = ["calc it { expect(add(-1, 2) == 1).to be true }"]
    assert summary(evidence) == ("fixes", {"fixed": fixed})
