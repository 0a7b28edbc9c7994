"""Telling popular vectors from hubs: the fair share, and a bonus for demand and for clicks.

A bonus is in margins (see `stored.margin_of`), and only few vectors have one.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..reference import Reference

_MOST_REPEATS = 16  # so that one robot makes nothing popular
_PER_LOG = 0.5  # the bonus for e times the demand
_MOST_BONUS = 3.0  # so that a good match still beats a popular vector
_CLICKS_WORTH_THE_LOG = 30
_SMOOTHINGS = 2.0 ** np.arange(-6, 24)


def fair_share(queries: int, stored: int) -> int:
    return -(-queries // stored)


def thin(answers: np.ndarray, most: int) -> np.ndarray:
    """The rows to keep so that no stored vector answers more than `most`."""
    shuffled = np.random.default_rng(0).permutation(len(answers))  # a log may be sorted
    order = shuffled[np.argsort(answers[shuffled], kind="stable")]
    places = np.arange(len(order)) - np.searchsorted(answers[order], answers[order])
    return np.sort(order[places < most])


def times_asked(reference: Reference) -> np.ndarray:
    if reference.counts is None:
        return np.ones(len(reference))
    return np.minimum(reference.counts / reference.counts.min(), _MOST_REPEATS)


def popularity(
    answers: np.ndarray,
    times: np.ndarray,
    stored: int,
    by_cosine: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, float]:
    """Each row's queries over the most that even demand would give it, and the part of the log
    beyond that most. `by_cosine` gives cosine's answers for some rows of the log.

    A query counts only if both give the same answer: whitening takes a hub's queries away.
    """
    even = float(times.sum()) / stored
    most = even + 3 * math.sqrt(even) + 2
    busy = np.flatnonzero(np.bincount(answers, times)[answers] > most)
    if len(busy):
        busy = busy[by_cosine(busy) == answers[busy]]
    asked = np.bincount(answers[busy], times[busy], stored)
    return asked / most, float(np.maximum(asked - most, 0).sum() / times.sum())


def log_bonus(excesses: np.ndarray) -> np.ndarray:
    return np.minimum(_PER_LOG * np.log(np.maximum(excesses, 1)), _MOST_BONUS)


def click_bonus(clicked: np.ndarray, stored: int) -> np.ndarray:
    counts = np.bincount(clicked, minlength=stored)
    # However many clicks there are, the most clicked vector stays within reach of a new one.
    smoothing = max(_smoothing(counts), counts.max() / math.expm1(_MOST_BONUS / _PER_LOG))
    return _PER_LOG * np.log1p(counts / smoothing)


def with_clicks(bonus: np.ndarray, clicked: np.ndarray) -> np.ndarray:
    """Clicks, by row, take over from the demand that the log suggested."""
    if not len(clicked):
        return bonus
    left = _CLICKS_WORTH_THE_LOG / (len(clicked) + _CLICKS_WORTH_THE_LOG)
    return np.minimum(left * bonus + click_bonus(clicked, len(bonus)), _MOST_BONUS)


def _smoothing(counts: np.ndarray) -> float:
    """The symmetric Dirichlet that best explains the counts. It is vast if they look even."""
    values, times = (a.tolist() for a in np.unique(counts, return_counts=True))
    total, size = int(counts.sum()), len(counts)

    def likelihood(alpha: float) -> float:
        own = sum(
            n * (math.lgamma(alpha + value) - math.lgamma(alpha))
            for value, n in zip(values, times, strict=True)
        )
        return own - math.lgamma(size * alpha + total) + math.lgamma(size * alpha)

    # Even demand is the rule, unless the counts are far likelier under another.
    best = max(_SMOOTHINGS.tolist(), key=likelihood)
    return best if likelihood(best) > 2 - total * math.log(size) else math.inf
