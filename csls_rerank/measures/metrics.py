"""Retrieval metrics on arrays of ids."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..inputs import as_count
from ..kernels.counting import count_found, count_mutual
from .gold import as_rows, read_gold


def success_at_k(ids: Any, gold: Any, k: int) -> float:
    """The share of queries with a right id among their first `k` results.

    `gold` holds for each query one id, a collection of ids, or a mapping from id to grade.
    """
    return _mean("success", ids, gold, k)


def recall_at_k(ids: Any, gold: Any, k: int) -> float:
    """The share of a query's right ids that are among its first `k` results, on average."""
    return _mean("recall", ids, gold, k)


def ndcg_at_k(ids: Any, gold: Any, k: int) -> float:
    """The first `k` results' grades, each over log2(1 + rank), as a share of the most possible."""
    return _mean("ndcg", ids, gold, k)


def _mean(kind: str, ids: Any, gold: Any, k: int) -> float:
    table, k = as_rows(ids, "ids"), as_count(k, "k")
    if k > table.shape[1]:
        raise ValueError(f"k is {k}, but ids has {table.shape[1]} results a query; search deeper")
    one_each = type(gold) is np.ndarray and gold.shape == (len(table),) and gold.dtype.kind == "i"
    if one_each and kind != "ndcg" and len(table):  # the usual case, kept short
        found = count_found(table, as_rows(gold, "gold"), k)
        if found >= 0:
            return found / len(table)
    answers = read_gold(gold, len(table))
    return float(answers.scores(f"{kind}@{k}", answers.ranks(table[:, :k])).mean())


def reciprocity(forward_ids: Any, backward_ids: Any) -> float:
    """The share of source items that are the best match of their own best match.

    Ids are row numbers of the other side. Of a table of results, the first column counts.
    """
    forward, backward = as_rows(forward_ids, "forward_ids"), as_rows(backward_ids, "backward_ids")
    for name, table, other in (
        ("forward_ids", forward, backward),
        ("backward_ids", backward, forward),
    ):
        if not table.size:
            raise ValueError(f"{name} is empty")
        if (largest := table[:, 0].max()) >= len(other):
            raise ValueError(
                f"{name} holds {largest}, but the other side has {len(other)} rows; "
                "ids must be row numbers"
            )
    return count_mutual(forward, backward) / len(forward)
