"""SWE-bench, its Multilingual set and others in that format, in an image or by a recipe."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from handrail import extras
from handrail.bash.texts import passages
from handrail.config.sandbox import SandboxSettings
from handrail.errors import InputError
from handrail.evaluation import recipes, sources
from handrail.evaluation.task import Filled, Task, Tests, is_local, official_tests
from handrail.evaluation.tasks import swe_scripts, swe_verdicts

SECONDS = 1800  # as in the official harness
# The projects in the harness whose own test scripts start a browser.
_BROWSER_PROJECTS = (
    "alibaba-fusion/next",
    "bpmn-io/bpmn-js",
    "carbon-design-system/carbon",
    "chartjs/Chart.js",
    "cypress-io/cypress",
    "GoogleChrome/lighthouse",
    "openlayers/openlayers",
    "plotly/plotly.js",
    "preactjs/preact",
    "processing/p5.js",
    "quarto-dev/quarto-cli",
    "scratchfoundation/scratch-gui",
)
_BROWSER = re.compile(r"(?i)(?<![a-z])(karma|puppeteer|playwright|chrom(e|ium)|firefox)(?![a-z])")


def from_json(value: Any) -> Any:
    return json.loads(value or "null") if isinstance(value, str) else value


TestNames = Annotated[tuple[str, ...], BeforeValidator(from_json)]


class SweBenchTask(Task):
    publisher: ClassVar[str] = "swebench"  # of its images

    id: Annotated[Filled, Field(alias="instance_id", max_length=200)]
    issue: Annotated[Filled, Field(alias="problem_statement")]
    repo: str
    base_commit: str
    version: str = ""
    patch: str | None = None
    test_patch: str = ""
    FAIL_TO_PASS: TestNames
    PASS_TO_PASS: TestNames
    # Records since swebench 5 say how they are graded.
    image: Filled | None = Field(
        None, validation_alias=AliasChoices("image", "image_name", "docker_image")
    )
    eval_script: str | None = None
    log_parser: str | None = None
    eval_type: Literal["pass_and_fail", "fail_only"] = "pass_and_fail"
    image_assets: Annotated[dict[str, Any] | None, BeforeValidator(from_json)] = None
    recipe: recipes.Recipe | None = None

    @property
    def gold(self) -> str | None:
        return self.patch

    def sandbox(self, wanted: SandboxSettings) -> SandboxSettings:
        extras.require("swebench", "swebench", "Grading SWE-bench")
        if any(map((self.image_assets or {}).get, ("patch", "test_patch"))):
            raise InputError(f"the tests of {self.id} need image_assets, which are not supported")
        if not (self.recipe and is_local(wanted)):
            name = self.id.lower().replace("__", "_1776_")
            image = self.image or f"{self.publisher}/sweb.eval.x86_64.{name}:latest"
            wanted = sources.in_official_image(wanted, self.id, image)
        self.tests(wanted)  # refuses a task that could be run, but not graded
        return wanted

    def build(self, sandbox: SandboxSettings) -> tuple[Path, dict[str, str]]:
        recipe = self.recipe
        if not (recipe and is_local(sandbox)):
            return sources.from_image(sandbox), {}
        venv = recipes.virtualenv(recipe.python, recipe.pip)
        if recipe.package:
            repo = recipes.from_release(recipe, venv)
        else:
            address = recipe.git or f"https://github.com/{self.repo}"
            repo = sources.from_git(address, self.base_commit)
        return repo, recipes.variables(venv, recipe.pythonpath, repo, sandbox)

    def tests(self, sandbox: SandboxSettings) -> Tests:
        recipe = self.recipe if is_local(sandbox) else None
        parser = self.log_parser
        kept = self.PASS_TO_PASS
        if recipe:
            script = swe_scripts.marked(recipe.test_command)
            parser = recipe.log_parser or parser
            if not recipe.log_parser and self.repo in swe_scripts.OWN_RUNNERS:
                parser = "parse_log_pytest" if "pytest" in recipe.test_command else parser
            kept = tuple(test for test in kept if test not in recipe.pass_to_pass_missed_by_gold)
        elif self.eval_script:
            script = swe_scripts.recording_status(self.eval_script)
        else:
            script = swe_scripts.for_old_record(self.repo, self.version, self.test_patch)
        expected = swe_verdicts.Expected(
            self.id,
            self.repo,
            self.version,
            swe_verdicts.parser_name(parser, self.repo),
            self.eval_type,
            self.FAIL_TO_PASS,
            kept,
            any_name=bool(recipe),
        )

        judge = partial(swe_verdicts.judge, expected)
        hidden = self.test_patch if recipe or not self.eval_script else ""
        if recipe:
            return Tests(script, lambda log, _: judge(log), SECONDS, hidden, programs=("bash",))
        tests = official_tests(script, judge, SECONDS, hidden)
        if self._starts_browser:  # its own sandbox needs this to make namespaces
            return replace(tests, capabilities=(*tests.capabilities, "SYS_ADMIN"))
        return tests

    @property
    def _starts_browser(self) -> bool:
        """The script's patch and the names of its files are not commands, so they do not count."""
        lines = (each.code for each in passages(self.eval_script or ""))
        commands = [line for line in lines if not line.lstrip().startswith(("git ", "rm "))]
        is_named = any(map(_BROWSER.search, [self.log_parser or "", *commands]))
        return is_named or self.repo in _BROWSER_PROJECTS
