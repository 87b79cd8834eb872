"""Digests of tasks and settings that stay the same when a later release adds a field."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from handrail.version import __version__

# A field at its default is left out of a fingerprint, so adding one changes nothing. These fields
# were counted even so in batches that users have stored. Never add to them.
_ALWAYS_COUNTED = {
    "OwnTask": "commit setup test_seconds test_patch patch image python pip pythonpath",
    "SweBenchTask": "version patch test_patch image eval_script log_parser eval_type "
    "image_assets recipe",
    "HumanEvalFixTask": "issue example_test",
    "Recipe": "package version sdist_sha256 git pip pythonpath log_parser "
    "pass_to_pass_missed_by_gold",
    "SandboxSettings": "kind network setup setup_timeout mounts env pass_env mask_env_files "
    "in_place workdir memory_mb max_processes",
}


def fingerprint(model: BaseModel) -> str:
    return digest(_counted_fields(model))


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _counted_fields(model: BaseModel) -> dict[str, Any]:
    always = _ALWAYS_COUNTED.get(type(model).__name__, "").split()
    fields = model.model_dump(exclude_defaults=True) | model.model_dump(include=set(always))
    for name, value in model:
        if name in fields and isinstance(value, BaseModel):
            fields[name] = _counted_fields(value)
    return fields


def _code_version() -> str:
    """The release and a digest of its code, since many commits share one release number."""
    package = Path(__file__).parent.parent
    code = hashlib.sha256()
    for file in sorted(package.rglob("[!.]*")):
        if file.suffix in (".py", ".sh", ".toml"):
            code.update(f"{file.relative_to(package)}\0".encode() + file.read_bytes())
    return f"{__version__}+{code.hexdigest()[:12]}"


CODE_VERSION = _code_version()  # at import: the files may be upgraded under a running worker
