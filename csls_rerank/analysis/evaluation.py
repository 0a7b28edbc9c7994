"""Whether the index's method beats cosine on labelled queries."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..index.wrapper import CSLSIndex
from ..inputs import as_count, as_matrix
from ..measures.comparison import Evaluation, as_cutoffs, compare_metrics
from ..measures.gold import Gold, read_gold

_MRR_DEPTH = 100


def evaluate(
    index: CSLSIndex,
    queries: Any,
    gold: Any,
    *,
    k: int | Iterable[int] = (1, 5, 10),
    candidates: int | None = None,
    seed: int = 0,
) -> Evaluation:
    """Success, recall and nDCG at each k, and MRR, by cosine and by the index's method.

    `gold` holds for each query one id, a collection of ids, or a mapping from id to grade.
    The report is the same for every `seed`.
    """
    check_index(index)
    queries = as_matrix(queries, "queries", index.d)
    answers = read_gold(gold, len(queries))
    lost = ~np.isin(answers.rows, answers.rows[np.isin(answers.ids, index.ids)])
    if lost.any():
        row, id_ = answers.rows[lost][0], answers.ids[lost][0]
        raise ValueError(f"gold: row {row} names id {id_}, which is not in the index")
    return compare_searches(index, queries, answers, as_cutoffs(k), candidates)


def compare_searches(
    index: CSLSIndex, queries: np.ndarray, gold: Gold, ks: list[int], candidates: int | None
) -> Evaluation:
    """Each k gets its own search: a longer list is searched deeper, and would flatter the top."""
    size = max(len(index), 1)

    def ranks_at(k: int) -> list[np.ndarray]:
        return [
            gold.ranks(search(queries, min(k, size), candidates=candidates).ids)
            for search in (index.cosine_search, index.search)
        ]

    reach = _MRR_DEPTH if candidates is None else as_count(candidates, "candidates")
    depth = min(max(ks[-1], min(reach, _MRR_DEPTH)), size)
    return Evaluation(index.method, len(queries), depth, compare_metrics(gold, ranks_at, ks, depth))


def check_index(index: Any) -> None:
    if not isinstance(index, CSLSIndex):
        raise TypeError(f"index must be a CSLSIndex, got {type(index).__name__}; wrap it first")
