"""Intervals and tests. The unit is the task: its repeats are not independent trials."""

import math
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def wilson(rate: float, tasks: int) -> tuple[float, float]:
    """A 95% interval."""
    weight = _Z**2 / tasks
    centre = (rate + weight / 2) / (1 + weight)
    half = _Z * math.sqrt((rate * (1 - rate) + weight / 4) / tasks) / (1 + weight)
    return max(0.0, centre - half), min(1.0, centre + half)


def pass_at(k: int, tries: int, passes: int) -> float:
    """The chance that k of the tries, drawn at random, hold a pass."""
    return 1 - math.comb(tries - passes, k) / math.comb(tries, k)


def paired_interval(differences: Sequence[Fraction]) -> tuple[float, float]:
    """A 95% interval for the mean difference.

    Half a win, half a loss and a tie are added, after Agresti and Min (2005), so that a few
    tasks that all agree don't give an interval of no width.
    """
    count = len(differences) + 2
    mean = float(sum(differences)) / count
    square = (float(sum(each**2 for each in differences)) + 1) / count
    half = _Z * math.sqrt((square - mean**2) / count)
    return max(-1.0, mean - half), min(1.0, mean + half)


def sign_flip_test(differences: Sequence[Fraction]) -> float:
    """The exact two-sided p-value of a paired permutation test: McNemar's, for one repeat."""
    scale = math.lcm(*(each.denominator for each in differences))
    steps = [int(each * scale) for each in differences if each]
    chances = {0: 1.0}
    for step in steps:
        following: defaultdict[int, float] = defaultdict(float)
        for total, chance in chances.items():
            following[total + step] += chance / 2
            following[total - step] += chance / 2
        chances = following
    seen = abs(sum(steps))
    return min(1.0, sum(chance for total, chance in chances.items() if abs(total) >= seen))


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, adjusted for there being several."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, p_values[index] * (len(p_values) - rank)))
        adjusted[index] = highest
    return adjusted
