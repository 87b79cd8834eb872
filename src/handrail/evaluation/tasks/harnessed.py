"""Tasks whose grading needs files from a checkout of their authors' repository."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from handrail.config.sandbox import SandboxSettings
from handrail.errors import InputError
from handrail.evaluation import sources
from handrail.evaluation.task import Filled, SweTask


class HarnessedTask(SweTask):
    authors: ClassVar[str]  # their repository on GitHub

    repo: Annotated[str, Field(pattern=r"^[\w.-]+/\.?[\w-][\w.-]*$")]
    base_commit: Filled
    harness: Path | None = Field(None, exclude=True)  # the checkout, which may move between starts

    def in_image(self, wanted: SandboxSettings, image: str) -> SandboxSettings:
        self.tests(wanted)  # refuses a task that could be run, but not graded
        if wanted.kind in ("host", "bwrap", "landlock", "seatbelt"):
            raise InputError(f"{self.id} runs in its image, which needs a container engine")
        return sources.in_official_image(wanted, self.id, image)

    def build(self, sandbox: SandboxSettings) -> tuple[Path, dict[str, str]]:
        return sources.from_image(sandbox, self.root, reset_to=self.base_commit), {}

    def harness_file(self, name: str) -> Path:
        if not self.harness:
            raise InputError(
                f"{self.id} is graded by its authors' code: clone github.com/{self.authors}, and "
                "name that folder with --harness"
            )
        if ".." in Path(name).parts or not (self.harness / name).is_file():
            raise InputError(f"{self.harness} has no {name}; is it a checkout of {self.authors}?")
        return self.harness / name
