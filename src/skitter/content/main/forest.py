"""Evaluate boosted decision trees, all at once.

Every leaf of every tree is one bit of a large integer. A feature's value rules out some leaves,
which is one AND; when all features have been applied, one leaf a tree is left. That is several
times faster in Python than walking the trees, and features that blocks share are applied once.
The idea is that of QuickScorer (Lucchese and others, SIGIR 2015).
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from math import exp
from operator import and_, getitem, or_
from typing import TypeAlias

# A leaf's value in steps, or [feature, threshold, tree if at most that, tree if above].
Tree: TypeAlias = "int | tuple[int, float, Tree, Tree]"


class Forest:
    def __init__(self, trees: Sequence[Tree], step: float, width: int) -> None:
        """`step` is the log-odds of one unit of a leaf, and `width` the number of features."""
        leaves: list[int] = []
        # For each feature and threshold, the leaves that need a value at most it, and above it.
        low: list[dict[float, int]] = [defaultdict(int) for _ in range(width)]
        high: list[dict[float, int]] = [defaultdict(int) for _ in range(width)]

        def add(tree: Tree) -> int:
            if isinstance(tree, int):
                leaves.append(tree)
                return 1 << (len(leaves) - 1)
            feature, threshold, left, right = tree
            left_leaves, right_leaves = add(left), add(right)
            low[feature][threshold] |= left_leaves
            high[feature][threshold] |= right_leaves
            return left_leaves | right_leaves

        self.all_leaves = reduce(or_, map(add, trees))
        self._thresholds = [sorted(thresholds) for thresholds in low]
        self._allowed = []
        for thresholds, lows, highs in zip(self._thresholds, low, high, strict=True):
            passed = accumulate([lows[t] for t in thresholds], or_, initial=0)
            ahead = [*accumulate([highs[t] for t in reversed(thresholds)], or_, initial=0)][::-1]
            self._allowed.append(
                [self.all_leaves & ~(a | b) for a, b in zip(passed, ahead, strict=True)]
            )

        # The leaves' values, one binary digit at a time, so that adding up is counting bits.
        least = min(leaves)
        self._digits = [
            sum(1 << at for at, value in enumerate(leaves) if (value - least) >> digit & 1)
            for digit in reversed(range((max(leaves) - least).bit_length()))
        ]
        self._base = least * len(trees)
        self._step = step

    def narrow(
        self, first: int, rows: Sequence[Sequence[float]], leaves: Sequence[int]
    ) -> list[int]:
        """Rule out leaves, for each row, by its features. They are numbered from `first`."""
        thresholds, allowed = self._thresholds[first:], self._allowed[first:]
        return [
            reduce(and_, map(getitem, allowed, map(bisect_left, thresholds, row)), possible)
            for row, possible in zip(rows, leaves, strict=True)
        ]

    def chance(self, leaves: int) -> float:
        """The probability that the leaves left by every feature add up to."""
        total = 0
        for digit in self._digits:
            total += total + (leaves & digit).bit_count()
        return 1 / (1 + exp(-(total + self._base) * self._step))
