import os
import subprocess
import sys
import tempfile

from handrail.repository.removal import scratch_folder

KILLED = """
import os
from handrail.repository.removal import scratch_folder
with scratch_folder() as folder:
    (folder / "copy").mkdir(0)
    os.kill(os.getpid(), 9)
"""


def test_the_next_scratch_folder_clears_only_what_a_killed_process_left(tmp_path, monkeypatch):
    temporary = tmp_path.resolve() / "temporary"
    (users := temporary / "handrail-notes").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    with scratch_folder() as in_use:
        subprocess.run([sys.executable, "-c", KILLED], env=os.environ | {"TMPDIR": str(temporary)})
        assert len(os.listdir(temporary)) == 3
        with scratch_folder() as new:
            assert set(temporary.iterdir()) == {users, in_use, new}
    assert list(temporary.iterdir()) == [users]
