"""Turns a patch into whole files, before and after, so that it can be merged."""

import contextlib
import tempfile
from pathlib import Path

from handrail import diffs
from handrail.errors import InputError
from handrail.repository.folder import Folder
from handrail.repository.git import GitError, as_input, git, line, private_env
from handrail.repository.locating import surrounding_checkout
from handrail.repository.store import Store, Update


def read_patch(patch: bytes, folder: Path, run_store: Store) -> dict[str, Update]:
    """Turn a patch into updates of whole files.

    The patch names each starting file by its hash, which is looked up in the run's store, in the
    folder's git history, and in the folder itself.
    """
    with tempfile.TemporaryDirectory() as temporary:
        store = Store.create(Path(temporary))
        checkout = surrounding_checkout(folder)
        is_compatible = checkout and checkout.object_format == "sha1"
        history = checkout.object_folders() if checkout and is_compatible else []
        store.borrow(filter(Path.is_dir, [run_store.objects, *history]))
        env = private_env(store.folder)

        def run(*arguments: str, input: bytes = b"") -> str:
            return line(git(*arguments, cwd=store.folder, input=input, env=env))

        rows = []
        for name in diffs.paths(patch.decode("utf-8", "surrogateescape")):
            with contextlib.suppress(OSError):  # merging will name the cause
                if file := Folder(folder).read(name):
                    rows.append(f"{file.mode} {store.add(file).id}\t{name}")
        run("update-index", "-z", "--index-info", input=as_input(rows))
        apply = ("apply", "--whitespace=nowarn")
        try:
            run(*apply, "--numstat", input=patch)
            if b"\nindex " in patch:
                _check_out_starting_files(store, patch, folder)
            before = run("write-tree")
            run(*apply, "--cached", input=patch)
        except GitError as error:
            cause = str(error).removeprefix("git apply failed: ").replace("error: ", "")
            if patch.partition(b"\n")[0].endswith(b"\r"):
                cause = "it has been saved with CRLF line ends"
            raise InputError(f"the patch is damaged, so nothing was changed ({cause})") from error
        return store.updates(store.changes(before, run("write-tree")))


def _check_out_starting_files(store: Store, patch: bytes, folder: Path) -> None:
    index = store.folder / "starting-index"
    try:
        store.git("apply", f"--build-fake-ancestor={index}", input=patch)
    except GitError as error:
        raise InputError(
            f"the run's checkpoints are missing, and {folder} lacks the files that the patch "
            "starts from, so nothing was changed; fetch the run's commit, and try again"
        ) from error
    index.replace(store.folder / "index")
