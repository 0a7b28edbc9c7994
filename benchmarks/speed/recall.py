"""Each contender's recall of its own exact ranking, and searches timed at a given recall."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .worker import Job, load

K = 10
TARGET = 0.98
AT_TARGET = "target"  # as a depth: the least one that reaches TARGET
_DEEPEST = 1024

Search = Callable[[np.ndarray, Any], np.ndarray]  # queries and a depth, to ids


class Ranking(NamedTuple):
    """The order of `2 * query . stored - penalty`, and each query's tenth best score in it."""

    queries: np.ndarray
    penalties: np.ndarray
    tenth: np.ndarray

    @classmethod
    def exact(cls, queries: np.ndarray, stored: np.ndarray, penalties: np.ndarray) -> Ranking:
        parts = np.array_split(2 * queries, -(-len(queries) // 100))
        tenth = [np.partition(part @ stored.T - penalties, -K)[:, -K].copy() for part in parts]
        return cls(queries, penalties, np.concatenate(tenth))

    @classmethod
    def saved(cls, name: str) -> Ranking:
        """Of "cosine" or "csls"."""
        return cls(load("queries"), load(f"{name}-penalties"), load(f"{name}-tenth"))

    def recall(self, found: np.ndarray) -> float:
        """The share of hits whose true score reaches the exact tenth best, so that twins count."""
        ids = np.asarray(found).astype(np.int64)
        cosines = np.einsum("qd,qkd->qk", self.queries[: len(ids)], load("stored")[ids])
        good = 2 * cosines - self.penalties[ids] >= self.tenth[: len(ids), None] - 1e-5
        return float((good & (ids >= 0)).mean())


def least_depth(search: Search, queries: np.ndarray, ranking: Ranking) -> int:
    """The deepest that is tried, if none reaches the target."""

    def reaches(depth: int) -> bool:
        return ranking.recall(search(queries, depth)) >= TARGET

    low, high = K, 2 * K
    while high < _DEEPEST and not reaches(high):
        low, high = high, min(2 * high, _DEEPEST)
    return bisect_left(range(high), True, low, key=reaches)


def searching(
    search: Search, ranking: Ranking | None, count: int, single: bool, depth: Any = None,
    queries: np.ndarray | None = None,
) -> Job:  # fmt: skip
    """One call for the first `count` queries, or one call each. Recall is of all the queries."""
    queries = load("queries") if queries is None else queries
    if ranking and depth == AT_TARGET:
        depth = least_depth(search, queries, ranking)
    facts = {"beam": depth, "recall": ranking.recall(search(queries, depth))} if ranking else {}
    batches = list(queries[:count, None]) if single else [queries[:count]]
    search(batches[0], depth)
    return Job(lambda: [search(batch, depth) for batch in batches], facts)
