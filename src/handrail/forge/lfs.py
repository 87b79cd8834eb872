"""Pushes a file at a Git LFS path as git would: a pointer in the commit, and the object apart."""

import hashlib
import re
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

from handrail.errors import InputError
from handrail.forge.remotes import Unpublishable, remote_git
from handrail.forge.services import Forge
from handrail.repository.folder import LINK, File
from handrail.repository.git import GitError, as_input, git, line, names, private_env

_HEADER = b"version https://git-lfs.github.com/spec/v1\n"
_POINTER = re.compile(re.escape(_HEADER) + rb"(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n")


def paths_in_lfs(clone: Path, tree: str, paths: Iterable[str]) -> set[str]:
    """Those of the paths that the tree's own attributes give to LFS."""
    # The clone's private attributes turn every filter off, so another repository is asked.
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        git("init", "--quiet", "--bare", "--template=", cwd=folder)
        env = private_env(folder) | {"GIT_OBJECT_DIRECTORY": str(clone / ".git/objects")}
        git("read-tree", tree, cwd=folder, env=env)
        asked = ("check-attr", "--cached", "-z", "--stdin", "filter")
        fields = names(git(*asked, cwd=folder, input=as_input(paths), env=env))
    return {path for path, name in zip(fields[::3], fields[2::3], strict=True) if name == "lfs"}


def files_in_lfs(clone: Path) -> set[str]:
    tree = line(git("rev-parse", "HEAD", cwd=clone))
    return paths_in_lfs(clone, tree, names(git("ls-files", "-z", cwd=clone)))


def require_program(clone: Path) -> None:
    try:
        git("lfs", "version", cwd=clone)
    except GitError:
        raise InputError("the project keeps files in Git LFS, so --pr needs git-lfs") from None


def as_pointer(file: File | None) -> File | None:
    """What git stores for this file at an LFS path."""
    if not file or not file.data or file.mode == LINK or file.data.startswith(_HEADER):
        return file
    return File(file.mode, _HEADER + f"oid sha256:{_id(file)}\nsize {len(file.data)}\n".encode())


def refuse_edited_pointer(clone: Path, path: str, file: File | None) -> None:
    """A pointer may be moved or copied. Any other would name an object that does not exist."""
    if not file or not file.data.startswith(_HEADER):
        return
    pointer = _POINTER.fullmatch(file.data)
    if not (pointer and _is_in_base(clone, pointer[1].decode())):
        raise Unpublishable(
            f"nothing was pushed, since the patch edits the Git LFS pointer of {path}, and not "
            "its content"
        )


def _is_in_base(clone: Path, id: str) -> bool:
    try:
        git("grep", "--quiet", "-F", f"oid sha256:{id}", "HEAD", cwd=clone)
    except GitError:
        return False
    return True


def upload(forge: Forge, clone: Path, files: Collection[File]) -> None:
    if not files:
        return
    require_program(clone)
    storage = clone / ".git/lfs"
    ids = [_id(file) for file in files]
    for id, file in zip(ids, files, strict=True):
        folder = storage / "objects" / id[:2] / id[2:4]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / id).write_bytes(file.data)
    settings = ("-c", f"lfs.storage={storage}", "-c", "lfs.locksverify=false")
    push = ("lfs", "push", "--object-id", forge.address.clone_url)
    remote_git(forge, *settings, *push, *ids, cwd=clone)


def _id(file: File) -> str:
    return hashlib.sha256(file.data).hexdigest()
