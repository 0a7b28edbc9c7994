"""The lowest score at which a labelled sample still vouches for a wanted precision."""

from __future__ import annotations

import math

import numpy as np

# Every cut is tried, and the lowest that passes wins, so each must pass a stricter test.
_TRIES = 3


def lowest_threshold(
    scores: np.ndarray, right: np.ndarray, precision: float, confidence: float
) -> float:
    """An exact binomial test of the pairs at or above each score."""
    order, level = np.argsort(-scores), (1 - confidence) / _TRIES
    scores, right = scores[order], right[order]
    ends_a_tie = np.diff(scores, append=-np.inf) < 0
    passed = ends_a_tie & (_chance_of_as_good(right, precision) <= level)
    if not passed.any():
        raise ValueError(
            f"{len(right)} labels, {int(right.sum())} of them right, cannot vouch for a precision "
            f"of {precision:g} at any threshold: that takes "
            f"{math.ceil(math.log(level, precision))} right pairs at the top, and more with "
            "mistakes among them. Label more pairs, or lower precision or confidence"
        )
    return float(scores[passed][-1])


def _chance_of_as_good(right: np.ndarray, precision: float) -> np.ndarray:
    """For each n, the chance of as few mistakes among the first n, were `precision` the truth."""
    seen, mistakes = np.arange(1, len(right) + 1), np.cumsum(~right)
    # Each label updates the chance of exactly that many mistakes, and with it the tail's.
    factors = np.where(right, precision, 1 - precision) * seen
    exactly = np.exp(np.cumsum(np.log(factors / np.where(right, seen - mistakes, mistakes))))
    before = np.r_[1, exactly[:-1]]
    return 1 + np.cumsum(exactly * ~right - before * (1 - precision))
