"""What a series has spent. It is stored apart from the runs, which a worker's death can lose."""

from dataclasses import dataclass, replace
from pathlib import Path

from handrail.evaluation.results import AppendOnlyFile


@dataclass(frozen=True, slots=True)
class Expense:
    run: str  # the name of the run's folder
    cost: float  # US dollars
    estimated: bool = False
    id: str | None = None  # of the request
    is_final: bool = True  # the request has ended


class Spending:
    """Each line of its file is a change in one request's cost, so the lines add up to the total."""

    def __init__(self, path: Path) -> None:
        self.total = 0.0
        self._by_run: dict[str, float] = {}
        self._by_request: dict[str, Expense] = {}
        self._estimates: set[str | None] = set()  # the requests whose cost is one
        self._file = AppendOnlyFile(path, Expense, "a charge")
        for change in self._file.read():
            self._count(change)

    @property
    def estimated(self) -> bool:
        return bool(self._estimates)

    def on(self, run: str) -> float:
        return round(self._by_run.get(run, 0), 8)

    def add(self, expense: Expense) -> None:
        """Count all that a request has cost so far. Reports may arrive twice, and out of order."""
        earlier = self._by_request.get(expense.id or "")
        if earlier:
            if earlier.is_final or (not expense.is_final and expense.cost <= earlier.cost):
                return
            expense = replace(expense, cost=expense.cost - earlier.cost)
        elif expense.cost <= 0:
            return
        self._count(expense)  # first, so that the budget holds on a full disk too
        self._file.append(expense)

    def _count(self, change: Expense) -> None:
        self.total += change.cost
        self._by_run[change.run] = self._by_run.get(change.run, 0) + change.cost
        if change.id:
            earlier = self._by_request.get(change.id)
            cost = change.cost + (earlier.cost if earlier else 0)
            self._by_request[change.id] = replace(change, cost=cost)
            self._estimates.discard(change.id)
        if change.estimated:
            self._estimates.add(change.id)
