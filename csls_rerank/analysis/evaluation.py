"""Whether the index's method beats cosine on labelled queries."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..correction.methods import Method
from ..index.wrapper import CSLSIndex
from ..inputs import as_count, as_matrix
from ..measures.comparison import Comparison, compare_ranks, comparison_rows
from ..measures.metrics import as_gold
from ..measures.reports import Layout, Report

_LEAST_DEPTH = 100  # of the lists that MRR looks at


@dataclass(frozen=True, repr=False)
class Evaluation(Report):
    method: Method
    queries: int
    depth: int  # a right answer below this rank counts as not found
    metrics: dict[str, Comparison]

    def layout(self) -> Layout:
        name, first = next(iter(self.metrics.items()))
        verdict = (
            "helps" if first.low > 0 else "hurts" if first.high < 0 else "shows no clear effect"
        )
        return Layout(
            f"{self.method} against cosine, on {self.queries:,} queries",
            comparison_rows(self.metrics, type(self.method).__name__),
            [f"By {name} the method {verdict}. MRR counts the first {self.depth} results."],
        )


def evaluate(
    index: CSLSIndex, queries: Any, gold: Any, *, k: int | Iterable[int] = (1, 5, 10), seed: int = 0
) -> Evaluation:
    """Recall@k and MRR, by cosine and by the index's method, through the same index.

    `gold` holds one id for each query, or a collection of ids if several are right.
    """
    check_index(index)
    ks = sorted({as_count(each, "k") for each in (k if isinstance(k, Iterable) else [k])})
    queries = as_matrix(queries, "queries", index.d)
    gold = as_gold(gold, len(queries))
    stored = np.isin(gold, index.ids).any(axis=1)
    if not stored.all():
        row = stored.argmin()
        raise ValueError(f"gold: row {row} names id {gold[row].max()}, which is not in the index")
    depth = min(max([*ks, _LEAST_DEPTH]), len(index))
    cosine, method = (
        _ranks(search(queries, depth).ids, gold) for search in (index.cosine_search, index.search)
    )
    return Evaluation(index.method, len(queries), depth, compare_ranks(cosine, method, ks, seed))


def check_index(index: Any) -> None:
    if not isinstance(index, CSLSIndex):
        raise TypeError(f"index must be a CSLSIndex, got {type(index).__name__}; wrap it first")


def _ranks(ids: np.ndarray, gold: np.ndarray) -> np.ndarray:
    right = np.zeros(ids.shape, bool)
    for answers in gold.T:
        right |= ids == answers[:, None]
    right &= ids >= 0
    return np.where(right.any(axis=1), right.argmax(axis=1) + 1.0, np.inf)
