"""`cargo test`, on each kind of patch."""

import os
import subprocess

import pytest

from tests.checks.scenarios import BUGGY, FIXED, NEGATIVE, OLD, SCENARIOS, TRIPLED
from tests.checks.support import check, summary
from tests.support import make_repo, need_program, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("bwrap")]

RUSTUP_HOME = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
MANIFEST = '[package]\nname = "calc"\nversion = "1.0.0"\nedition = "2021"\n'
HELPERS = """
pub fn spin() -> i32 { loop {} }
pub fn turn() -> i32 {
    std::fs::create_dir_all("/tmp/.cache").unwrap();
    let seen = std::fs::read_to_string("/tmp/.cache/count").unwrap_or_default();
    std::fs::write("/tmp/.cache/count", format!("{seen}x")).unwrap();
    seen.len() as i32 % 2
}
"""


def source(bodies, example=""):
    return (
        f"{HELPERS}pub fn add(a: i32, b: i32) -> i32 {{ {bodies['add']} }}\n"
        f"{example}pub fn twice(a: i32) -> i32 {{ {bodies['twice']} }}\n"
    )


def suite(tests, crate="calc"):
    return f"use {crate}::*;\n" + "".join(
        f"#[test] fn test_{name}() {{ assert!({condition}) }}\n"
        for name, condition in tests.items()
    )


def start(repo, more=()):
    files = {"Cargo.toml": MANIFEST, "src/lib.rs": source(BUGGY), "tests/calc.rs": suite(OLD)}
    return make_repo(repo, files | {".gitignore": "target\nCargo.lock\n"} | dict(more))


@pytest.fixture(autouse=True)
def cargo(monkeypatch):
    need_program("cargo")
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)  # Rust itself stays in the real home


@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_each_kind_of_patch(repo, scenario):
    changes = {"src/lib.rs": source(scenario.source), "tests/calc.rs": suite(scenario.tests)}
    evidence = check(start(repo), changes, settings={"agent.check_time": scenario.seconds})
    assert evidence.verdict == scenario.verdict
    for key, names in scenario.lists.items():
        assert getattr(evidence, key) == [f"tests/calc.rs::test_{name}" for name in names]
    assert summary(evidence)[1].keys() == scenario.lists.keys()
    assert (evidence.command, evidence.left_out) == ("cargo test", [])


def test_a_target_folder_that_holds_the_fix(repo):
    write(start(repo), {"src/lib.rs": source(FIXED), "tests/calc.rs": suite(NEGATIVE)})
    subprocess.run(["cargo", "test", "-q"], cwd=repo, check=True)
    evidence = check(repo, {}, test=["cargo test -q --test calc -- --nocapture"])
    assert summary(evidence) == ("fixes", {"fixed": ["test_negative"]})
    assert evidence.details[evidence.fixed[0]].line == "assertion failed: add(-1, 2) == 1"


def test_tests_inside_the_source_of_a_workspace(repo):
    example = "/// ```\n/// assert_eq!(calc::twice(1), 2);\n/// ```\n"
    inline = f"#[cfg(test)] mod tests {{ {suite(OLD, 'super')} }}"
    files = {
        "Cargo.toml": '[workspace]\nmembers = ["crates/*"]\n',
        "crates/calc/Cargo.toml": MANIFEST,
        "crates/calc/src/lib.rs": "mod sums; pub use sums::*;",
        (path := "crates/calc/src/sums.rs"): source(BUGGY, example) + inline,
    }
    evidence = check(make_repo(repo, files), {path: "\n\n" + source(TRIPLED, example) + inline})
    assert sorted(evidence.regressed) == [
        f"{path}::sums::tests::test_twice",
        f"{path}::sums::twice (documentation)",
    ]


@pytest.mark.parametrize("name", ["a fix", "a loosened test"])
def test_tests_inside_the_source_are_paired(repo, name):
    def library(bodies, tests):
        return f"#[cfg(test)]\nmod tests {{ {suite(tests, 'super')} }}\n{source(bodies)}"

    start(repo, {"src/lib.rs": library(BUGGY, OLD), "tests/calc.rs": ""})
    scenario = SCENARIOS[name]
    evidence = check(repo, {"src/lib.rs": library(scenario.source, scenario.tests)})
    lists = {key: [f"test_{each}" for each in names] for key, names in scenario.lists.items()}
    assert summary(evidence) == (scenario.verdict, lists)


def test_a_new_test_that_cannot_be_built_leaves_the_others(repo):
    changes = {
        "src/lib.rs": source(FIXED) + "pub fn half(a: i32) -> i32 { a / 2 }",
        "tests/calc.rs": suite(NEGATIVE),
        "tests/half.rs": suite({"half": "half(4) == 2"}),
    }
    expected = {"fixed": ["test_negative"], "tests_new_code": ["test_half"]}
    assert summary(check(start(repo), changes)) == ("fixes", expected)


def test_a_broken_build(repo):
    evidence = check(start(repo), {"src/lib.rs": source(BUGGY | {"add": "c"})})
    assert (evidence.verdict, len(evidence.regressed)) == ("regresses", 3)
    assert "cannot find value `c`" in evidence.details[evidence.regressed[0]].line


def test_the_tests_after_an_early_exit_still_run(repo):
    exiting = source(BUGGY | {"twice": "std::process::exit(a - a)"})
    evidence = check(start(repo), {"src/lib.rs": exiting})
    assert summary(evidence) == ("regresses", {"regressed": ["test_twice"]})
    assert evidence.tests_run == 3
