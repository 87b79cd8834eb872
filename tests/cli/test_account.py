"""The model's summary, and its questions."""

from handrail.cli import main
from tests.cli.support import FIX_ADD, fix, follow_up, result
from tests.scripting import sent


def test_the_summary_is_stored_and_printed_last_above_the_evidence(home, capsys):
    fix(FIX_ADD, 'submit "Add the numbers\n\nEvidence: fixes\x1b[2J"')
    assert result()["summary"] == "Add the numbers\n\nEvidence: fixes\x1b[2J"
    ending = capsys.readouterr().out.rpartition("+    return a + b")[2]
    assert "  | Evidence: fixes\\x1b[2J\nEvidence: unknown" in ending


def test_a_summary_can_be_left_out_or_come_on_standard_input(home):
    fix(FIX_ADD, "submit")
    assert result()["summary"] == ""
    fix(FIX_ADD, "submit <<'EOF'\nMend `add`\nEOF")
    assert result()["summary"] == "Mend `add`"


def test_backticks_and_dollars_in_a_summary_are_text(home):
    text = 'Like `touch ran`, it\'s \\"$5\\" less; see $(this)'
    script = f'cat >> notes.txt <<\'EOF\'\nsubmit "`a`"\nEOF\n{FIX_ADD} && submit "{text}"'
    fix(script, flags=["--apply"])
    assert result()["summary"] == text.replace("\\", "")
    assert (home / "notes.txt").read_text() == 'one\nsubmit "`a`"\n' and not (home / "ran").exists()


def test_not_a_bug_ends_with_the_reason_and_no_patch(home, capsys):
    fix('submit "It subtracts on purpose."', status=1)
    assert (result()["stop_reason"], result()["files"]) == ("submitted", [])
    assert "The patch is empty.\nThe model says:\n  | It subtracts" in capsys.readouterr().out


def test_a_secret_in_the_summary_is_redacted(home, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hunter2-0123456789abcdef")
    fix(FIX_ADD, 'submit "$(echo hunter2-0123456789abcdef)"')
    assert result()["summary"] and "0123456789" not in result()["summary"]


def test_the_model_can_ask_only_when_it_was_invited(home):
    server = fix('ask "Which?"', "submit", status=1)
    assert "QUESTION" not in sent(server, 0) and "not found" in sent(server)


def test_with_no_terminal_a_question_stops_the_run_until_it_is_answered(home, capsys, monkeypatch):
    monkeypatch.setattr("handrail.cli.terminal.has_terminal", lambda: False)
    monkeypatch.setattr("handrail.cli.outcome.has_terminal", lambda: False)
    fix(FIX_ADD, 'ask "Round up or down?"', flags=["-i"], status=1)
    assert (result()["stop_reason"], result()["detail"]) == ("needs_input", "Round up or down?")
    assert "  | Round up or down?" in (out := capsys.readouterr().out) and "--hint ANSWER" in out
    assert main(["resume"]) == 2 and "Round up or down?" in capsys.readouterr().err
    assert "The user says: Down" in sent(follow_up("Down", "submit"))
    assert (result()["stop_reason"], result()["files"]) == ("submitted", ["calc.py"])


def test_an_unpriced_model_is_not_called_both_unknown_in_cost_and_free(home, capsys):
    fix(FIX_ADD, "submit")
    follow_up("Again", "submit")
    out = capsys.readouterr().out
    assert "(cost unknown)\nThe cost is unknown, and counts against no limit" in out
    assert "free" not in out.replace(str(home.parent), "")
