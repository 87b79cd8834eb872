"""The batch's budget, with requests in a chosen order."""

from types import SimpleNamespace

from handrail.evaluation.control import Control
from handrail.evaluation.spending import Expense, Spending


def test_a_resumed_run_says_nothing_of_how_well_first_prompts_are_counted(tmp_path):
    spending = Spending(tmp_path / "spending.jsonl")
    spending.add(Expense("resumed", 1, id="earlier"))
    control = Control(10, [SimpleNamespace(runs_folder=tmp_path, spending=spending)])
    assert control.hold(tmp_path / "resumed", "r", 1, 1) == 1
    control.charge(tmp_path / "resumed", Expense("resumed", 1, id="r"))

    assert control.hold(tmp_path / "a", "a", 0.01, 0.01) == 0.01
    assert control.hold(tmp_path / "b", "b", 0.01, 0.01) is None
    control.charge(tmp_path / "a", Expense("a", 2, id="a"))
    held = [control.hold(tmp_path / name, name, 0.01, 0.01) for name in "bcde"]
    assert held == [0.01, 0.01, 0.01, None]
