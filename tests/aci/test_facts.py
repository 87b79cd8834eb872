from handrail.aci.catalogue import BUILT_IN
from handrail.aci.command import command
from handrail.aci.commands import writing
from handrail.aci.context import CommandResult, Context, Write
from handrail.editing.document import Document
from handrail.facts import EditReport, Facts, Window
from tests.scripting import FIX, PROJECT, bash, events_of, fix_with


def test_edits_are_reported_as_fields(workspace, repo):
    ws, path = workspace(PROJECT), f"{repo}/calc.py"
    assert ws.run("open calc.py 2").facts == Facts((Window(path, 1, 2, 2),))
    rejected, failed, mended = ws.run(
        "edit 2:2\n    return a +\nend_of_edit\n"
        "edit 9:9\nx\nend_of_edit\n"
        "edit 2:2\nreturn a + b\nend_of_edit"
    ).facts.edits
    assert rejected == EditReport("edit", "rejected", (path,))
    assert failed == EditReport("edit", "failed", (path,))
    assert (mended.outcome, mended.paths, bool(mended.mend)) == ("applied", (path,), True)


def test_output_that_looks_like_a_report_is_none(workspace):
    assert workspace().run("echo 'Mended: x'; echo '[File: a (1 line total)]'").facts == Facts()


def test_the_log_keeps_them(project):
    result, _ = fix_with([bash("ls"), bash(FIX), bash("submit")], project)
    listed, edited, _ = (event.facts for event in events_of(result.run, "observed"))
    assert (listed, edited.edits[0].outcome) == (Facts(), "applied")


def test_a_new_built_in_command_is_an_edit_only_if_its_result_says_so(workspace, monkeypatch):
    @command
    def tidy(context: Context, path: str | None = None) -> CommandResult | str:
        """Empty a file."""
        if not path:
            return "There is nothing to tidy."
        path = context.resolve(path)
        return writing.apply(context, [Write(path, context.read(path), Document(()))])

    monkeypatch.setitem(BUILT_IN, "tidy", tidy)
    ws = workspace({"a.txt": "a\n"}, interface__commands=["tidy"])
    assert ws.run("tidy").facts.edits == ()
    [edit] = ws.run("tidy a.txt").facts.edits
    assert (edit.command, edit.outcome, edit.paths[0][-5:]) == ("tidy", "applied", "a.txt")
