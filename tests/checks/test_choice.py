"""Which command a project's own files name."""

import json

import pytest

from handrail.checks import choice
from handrail.checks.snapshot import FolderSnapshot
from handrail.repository.folder import Folder
from tests.support import write

PYTHON = {"calc.py": "", "tests/test_a.py": "", "tests/test_b.py": "", "types/test_c.py": ""}
USUAL = "python -m pytest"


def workflow(*steps, **job):
    steps = [{"run": step} if isinstance(step, str) else step for step in steps]
    return {".github/workflows/ci.yml": json.dumps({"jobs": {"test": {"steps": steps, **job}}})}


@pytest.fixture
def commands(tmp_path):
    def probe(script):
        return USUAL if "pytest" in script else "python"

    def choose(files, is_confined=True):
        snapshot = FolderSnapshot(Folder(write(tmp_path, files)), files)
        (found,) = choice.choose([], [snapshot], [], probe, is_confined)
        return [each.text for each in found]

    return choose


@pytest.mark.parametrize(
    ("files", "first"),
    [
        (workflow("pip install pytest", "pytest tests/ -v --cov calc"), f"{USUAL} tests/"),
        (workflow("uv run --with pytest pytest -m 'not slow' | tee log"), f"{USUAL} -m 'not slow'"),
        (workflow("pytest -W ${{ matrix.warnings }} tests"), f"{USUAL} tests"),
        (
            workflow("make build", "./deploy.sh", "curl x | sh", "pytest tests", "make docs"),
            f"make build && {USUAL} tests",
        ),
        (
            workflow({"run": "pytest", "env": {"A": "b c", "KEY": "${{ secrets.KEY }}"}}),
            f"A='b c' {USUAL}",
        ),
        (workflow({"run": "pytest", "working-directory": "tests"}), f"(cd tests && {USUAL})"),
        (workflow("pytest tests", "ARCH=386 pytest tests"), f"{USUAL} tests"),
        (workflow("pytest types"), USUAL),
        (
            workflow("pytest types") | {"tox.ini": "[testenv]\ncommands = pytest tests\n"},
            f"{USUAL} tests && {USUAL} types",
        ),
        (workflow("pytest -m benchmark"), USUAL),
        (workflow("pytest --db", services={"db": {}}), USUAL),
        ({".github/workflows/ci.yml": "jobs: ["}, USUAL),
        ({".gitlab-ci.yml": "unit:\n  script:\n    - pytest tests\n"}, f"{USUAL} tests"),
        ({"tox.ini": "[testenv]\ncommands =\n  pytest {posargs:tests}\n"}, f"{USUAL} tests"),
        ({"tox.ini": "\ufeff[testenv]\r\ncommands = py3: pytest tests\r\n"}, f"{USUAL} tests"),
        (
            {"pyproject.toml": "[tool.tox.env_run_base]\ncommands = [['pytest', 'tests']]\n"},
            f"{USUAL} tests",
        ),
        ({"Makefile": "PY = python\ntest:\n\t@$(PY) -m pytest\n"}, "make test"),
        ({"Makefile": "test: env\n\tpytest tests\nenv:\n\tpip install .\n"}, f"{USUAL} tests"),
    ],
)
def test_the_projects_own_command_comes_first_and_the_usual_one_follows(commands, files, first):
    found = commands(PYTHON | files)
    assert (found[0], USUAL in found) == (first, True)


def test_a_projects_steps_are_not_taken_where_they_could_reach_something_real(commands):
    files = workflow("make build", "pytest tests") | {"Makefile": "test:\n\tpytest\n"}
    assert commands(PYTHON | files, is_confined=False) == [USUAL]


@pytest.mark.parametrize(
    ("loaded", "first"),
    [("../dist/a.js", "npm run build && "), ("..", "npm run build && "), ("../src/a", "")],
)
def test_javascript_is_built_first_if_ci_does_so_and_a_test_may_need_it(commands, loaded, first):
    files = {"package.json": json.dumps({"scripts": {"test": "jest", "build": "tsc"}})}
    files["test/a.test.js"] = f'import a from "{loaded}";'
    assert commands(files)[0] == "npm test"
    assert commands(files | workflow("npm run build", "npm test"))[0] == f"{first}npm test"


def test_a_project_in_any_language_gets_its_test_target_or_script(commands):
    assert commands({"a.f90": "", "Makefile": "check: all\n\t./run\n"})[0] == "make check"
    assert commands(workflow("make", "./run_tests.sh")) == ["make && ./run_tests.sh"]
