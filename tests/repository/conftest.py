import pytest

import handrail
from tests.scripting import events_of, write_script
from tests.support import contents


@pytest.fixture
def play(tmp_path, sandbox):
    """Runs actions as a model would. Returns the result, and what each action showed."""

    def run(repo, *actions, out=None, **settings):
        model = write_script(tmp_path / "script.traj", *actions)
        before = contents(repo)
        result = handrail.fix(
            "issue", repo, model=model, sandbox=sandbox, out=out, settings=settings
        )
        assert out or contents(repo) == before
        assert result.stop_reason in ("submitted", "out_of_replies"), result.detail
        assert not (result.run / "work").exists()
        return result, [event.text for event in events_of(result.run, "observed")]

    return run
