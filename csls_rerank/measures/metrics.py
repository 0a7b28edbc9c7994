"""Retrieval metrics on arrays of ids."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..inputs import as_count, as_integers
from ..kernels.counting import count_mutual, count_recalled


def as_gold(gold: Any, queries: int) -> np.ndarray:
    """Each query's right ids as a row, padded with -1."""
    collections = (list, tuple, set, frozenset, range, np.ndarray)
    listed = isinstance(gold, list | tuple) or getattr(gold, "dtype", None) == np.object_
    if listed and any(isinstance(answers, collections) for answers in gold):
        rows = [as_integers(answers, "gold").reshape(-1) for answers in gold]
        gold = np.full((len(rows), max(map(len, rows))), -1)
        for padded, row in zip(gold, rows, strict=True):
            padded[: len(row)] = row
    table = _as_rows(gold, "gold")
    if len(table) != queries:
        raise ValueError(f"gold has {len(table)} entries for {queries} queries")
    if not queries:
        raise ValueError("there are no queries to score")
    answered = (table >= 0).any(axis=1)
    if not answered.all():
        raise ValueError(f"gold: row {answered.argmin()} has no right id; drop that query")
    return table


def _as_rows(ids: Any, name: str) -> np.ndarray:
    table = as_integers(ids, name)
    if table.ndim > 2:
        raise ValueError(f"{name} must have one row of ids per query, got shape {table.shape}")
    return table if table.ndim == 2 else table.reshape(-1, 1)


def recall_at_k(ids: Any, gold: Any, k: int) -> float:
    """The share of queries with a right id among their first `k` results.

    `gold` holds one id for each query, or a collection of ids if several are right.
    """
    table, k = _as_rows(ids, "ids"), as_count(k, "k")
    if k > table.shape[1]:
        raise ValueError(f"k is {k}, but ids has {table.shape[1]} results a query; search deeper")
    return count_recalled(table, as_gold(gold, len(table)), k) / len(table)


def reciprocity(forward_ids: Any, backward_ids: Any) -> float:
    """The share of source items that are the best match of their own best match.

    Ids are row numbers of the other side. Of a table of results, the first column counts.
    """
    forward, backward = _as_rows(forward_ids, "forward_ids"), _as_rows(backward_ids, "backward_ids")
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
