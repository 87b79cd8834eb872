"""Test scripts whose output the swebench package can read."""

import re
import shlex

from handrail import diffs
from handrail.errors import InputError

_START = ">>>>> Start Test Output"
_END = ">>>>> End Test Output"
_STATUS = ">>>>> Test Exit Code"
OWN_RUNNERS = ("django/django", "sympy/sympy")

# How the official images of each project are tested. Old records don't say.
_PYTEST = "pytest -rA"
_EDITABLE = "python -m pip install -e ."
_PROJECTS = {
    "astropy/astropy": (f"{_EDITABLE}[test]", _PYTEST),
    "django/django": (
        _EDITABLE,
        "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1",
    ),
    "marshmallow-code/marshmallow": (f"{_EDITABLE}[dev]", _PYTEST),
    "matplotlib/matplotlib": (_EDITABLE, _PYTEST),
    "mwaskom/seaborn": (f"{_EDITABLE}[dev]", "pytest --no-header -rA"),
    "pallets/flask": (_EDITABLE, _PYTEST),
    "psf/requests": ("python -m pip install .", _PYTEST),
    "pvlib/pvlib-python": (f"{_EDITABLE}[all]", _PYTEST),
    "pydata/xarray": (_EDITABLE, _PYTEST),
    "pydicom/pydicom": (_EDITABLE, _PYTEST),
    "pylint-dev/astroid": (_EDITABLE, _PYTEST),
    "pylint-dev/pylint": (_EDITABLE, _PYTEST),
    "pytest-dev/pytest": (_EDITABLE, _PYTEST),
    "pyvista/pyvista": (_EDITABLE, _PYTEST),
    "scikit-learn/scikit-learn": (f"{_EDITABLE} --no-use-pep517 --no-build-isolation", _PYTEST),
    "sphinx-doc/sphinx": (f"{_EDITABLE}[test]", "tox --current-env -epy39 -v --"),
    "sqlfluff/sqlfluff": (_EDITABLE, _PYTEST),
    "sympy/sympy": (
        _EDITABLE,
        "PYTHONWARNINGS=ignore::UserWarning,ignore::SyntaxWarning bin/test -C --verbose",
    ),
}
_DATA_FILE = re.compile(r"(\.(json|png|txt|md|jpe?g|pkl|ya?ml|toml)|csv)$")
ACTIVATE = "source /opt/miniconda3/bin/activate\nconda activate testbed"
_UTF_8 = "export LANG=en_US.UTF-8 LC_ALL=en_US.UTF-8 LANGUAGE=en_US:en"


def marked(command: str) -> str:
    return (
        f"echo '{_START}'\n(\n{command}\n)\nstatus=$?\necho '{_END}'\necho \"{_STATUS}: $status\""
    )


def recording_status(script: str) -> str:
    """The script, made to print the exit status of its tests, which the verdict checks."""
    return re.sub(
        rf"(?m)^.*{_END}.*$", rf'test_status=$?\n\g<0>\necho "{_STATUS}: $test_status"', script
    )


def between_marks(log: str) -> str | None:
    """What the `marked` command printed, or None if it did not end."""
    inside, end, _ = log.partition(_START)[2].partition(_END)
    return inside if end else None


def targets(repo: str, files: list[str]) -> str:
    """The arguments that run the tests in these files."""
    code = [file for file in files if not _DATA_FILE.search(file)]
    if repo == "django/django":
        code = [re.sub(r"^tests/|\.py$", "", file).replace("/", ".") for file in code]
    return shlex.join(code)


def for_old_record(repo: str, version: str, test_patch: str) -> str:
    if repo not in _PROJECTS:
        raise InputError(
            f"nothing says how to test {repo}: its records need eval_script and log_parser, "
            "as those of `multilingual` have, or give --recipes. SWE-Gym's have neither: grade "
            "them with the harness of github.com/SWE-Gym/SWE-Bench-Fork"
        )
    install, command = _PROJECTS[repo]
    release = tuple(map(int, re.findall(r"\d+", version)))
    files = [file.new_path or file.path for file in diffs.parse(test_patch)]
    if repo == "django/django":
        if release < (3,):
            install = "python setup.py install"
        if (1, 7) <= release < (3,):
            install = f"{_UTF_8} PYTHONIOENCODING=utf8\n{install}"
        elif (3,) <= release < (4,):
            locale = "sed -i '/en_US.UTF-8/s/^# //' /etc/locale.gen && locale-gen"
            install = f"{locale}\n{_UTF_8}\n{install}"
        if release == (1, 9):
            command = "./tests/runtests.py --verbosity 2"
    elif repo == "astropy/astropy" and release < (3,):
        command = f"{_PYTEST} -vv -o console_output_style=classic --tb=no"
    elif repo == "matplotlib/matplotlib" and release < (3,):
        install = "python setup.py build; python setup.py install"
    elif repo == "matplotlib/matplotlib" and release >= (3, 8):
        install = f"{_EDITABLE}[dev] --no-build-isolation"
    elif repo == "mwaskom/seaborn" and release < (0, 12):
        install = _EDITABLE
    return "\n".join([ACTIVATE, install, marked(f"{command} {targets(repo, files)}")])
