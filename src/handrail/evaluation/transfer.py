"""Packs a run's folder to travel between the driver and a worker, which share no file system."""

import io
import re
import tarfile
import tempfile
from pathlib import Path

from handrail.evaluation.sources import unpack
from handrail.repository.removal import remove_tree


def pack_run(folder: Path) -> bytes:
    """Leaves out a killed run's copy of the repository, which its checkpoints can rebuild."""
    if not folder.exists():
        return b""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz", compresslevel=1) as archive:
        archive.add(folder, ".", filter=_without_copies)
    return data.getvalue()


def _without_copies(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if re.fullmatch(r"\./(attempts/\d+/)?work", entry.name):
        return None
    return entry


def unpack_run(data: bytes, folder: Path) -> None:
    if not data:
        return
    draft = folder.with_name(f".{folder.name}.draft")
    remove_tree(draft)
    draft.mkdir(parents=True)
    with tempfile.NamedTemporaryFile() as archive:  # tarfile is unsafe before Python 3.11.4
        archive.write(data)
        archive.flush()
        unpack(Path(archive.name), draft)
    remove_tree(folder)
    draft.rename(folder)
