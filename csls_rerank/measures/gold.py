"""The right answers of labelled queries, and each query's score on a metric."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..inputs import as_integers
from ..kernels.counting import rank_answers
from ..support.conversion import to_list


class Metric(NamedTuple):
    kind: str
    k: float  # infinite for MRR over the whole list

    @classmethod
    def named(cls, name: Any) -> Metric:
        parts = re.fullmatch(r"(success|recall|ndcg|mrr)@([1-9]\d*)|mrr", str(name).lower())
        if not parts:
            raise ValueError(
                f"metric must be success@k, recall@k, ndcg@k or mrr, as in 'ndcg@10'; got {name!r}"
            )
        return cls(parts[1], int(parts[2])) if parts[1] else cls("mrr", np.inf)


class Gold(NamedTuple):
    """One entry for each right answer, ordered by query and then by id."""

    queries: int
    rows: np.ndarray  # of the answer's query
    ids: np.ndarray
    grades: np.ndarray  # above 0

    def ranks(self, ids: np.ndarray, lengths: np.ndarray | None = None) -> np.ndarray:
        """Each answer's first place in its query's results, from 1; infinite if it is absent.

        `ids` has a row for each query, or with `lengths` holds their lists end to end.
        """
        if lengths is None:
            lengths = np.full(self.queries, ids.shape[1])
        ranks = np.zeros(len(self.ids), np.int64)
        rank_answers(ids.ravel(), np.r_[0, lengths.cumsum()], self.ids, self._starts(), ranks)
        return np.where(ranks > 0, ranks, np.inf)

    def scores(self, metric: str, ranks: np.ndarray) -> np.ndarray:
        """A value from 0 to 1 for each query, as trec_eval defines it."""
        kind, k = Metric.named(metric)
        if kind == "success":
            return np.minimum(self._sums(ranks <= k), 1)
        if kind == "recall":
            return self._sums(ranks <= k) / np.maximum(np.diff(self._starts()), 1)
        if kind == "mrr":
            best = np.zeros(self.queries)
            np.maximum.at(best, self.rows, (ranks <= k) / ranks)
            return best
        ideal = np.empty(len(ranks))
        places = np.arange(len(ranks)) - self._starts()[self.rows] + 1
        ideal[np.lexsort((-self.grades, self.rows))] = places
        found, most = (self._sums(self.grades * (r <= k) / np.log2(1 + r)) for r in (ranks, ideal))
        return found / np.where(most > 0, most, 1)

    def _starts(self) -> np.ndarray:
        return np.r_[0, np.bincount(self.rows, minlength=self.queries).cumsum()]

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.rows, values, self.queries).astype(np.float64, copy=False)


def is_collection(value: Any) -> bool:
    sized = isinstance(value, Collection) and getattr(value, "ndim", 1) != 0
    return sized and not isinstance(value, str | bytes)


def read_gold(
    gold: Any,
    queries: int,
    numbered: Callable[[list[Any]], np.ndarray] | None = None,
    is_several: Callable[[Any], bool] = is_collection,
) -> Gold:
    """For each query one id, a collection of ids, or a mapping from id to grade.

    Negative ids are padding. Ids that are not ours need `numbered`, to turn them into integers.
    """
    if isinstance(gold, Mapping):
        raise TypeError("gold must follow the queries' order: pass [gold[key] for key in keys]")
    if numbered is None and isinstance(gold, np.ndarray) and gold.dtype != object:
        table = as_rows(gold, "gold")
        count, ids = len(table), table.ravel()
        rows, grades = np.arange(count).repeat(table.shape[1]), np.ones(table.size)
    else:
        entries = [_graded(entry, is_several) for entry in to_list(gold)]
        count, keys = len(entries), list(chain.from_iterable(keys for keys, _ in entries))
        rows = np.arange(count).repeat([len(keys) for keys, _ in entries])
        if None in keys:
            raise ValueError(f"gold: row {rows[keys.index(None)]} has no right id; drop that query")
        ids = numbered(keys) if numbered else as_integers(keys, "gold")
        grades = _as_grades([grade for _, grades in entries for grade in grades])
        if ids.shape != rows.shape:
            raise ValueError("gold must have one row of ids per query, got lists of lists")
    if count != queries:
        raise ValueError(f"gold has {count} entries for {queries} queries")
    if not queries:
        raise ValueError("there are no queries to score")
    judged = np.bincount(rows[ids >= 0], minlength=queries)
    if not judged.all():
        raise ValueError(f"gold: row {judged.argmin()} has no right id; drop that query")
    order = np.lexsort((ids, rows))
    order = order[(ids[order] >= 0) & (grades[order] > 0)]
    order = order[(np.diff(rows[order], prepend=-1) != 0) | (np.diff(ids[order], prepend=-1) != 0)]
    return Gold(queries, rows[order], ids[order], grades[order])


def as_rows(ids: Any, name: str) -> np.ndarray:
    table = as_integers(ids, name)
    if table.ndim > 2:
        raise ValueError(f"{name} must have one row of ids per query, got shape {table.shape}")
    return table if table.ndim == 2 else table.reshape(-1, 1)


def _graded(entry: Any, is_several: Callable[[Any], bool]) -> tuple[list[Any], list[Any]]:
    if isinstance(entry, Mapping):
        return list(entry), list(entry.values())
    keys = to_list(entry) if is_several(entry) else [entry]
    return keys, [1] * len(keys)


def _as_grades(grades: list[Any]) -> np.ndarray:
    values = np.array([g if isinstance(g, Real | np.bool_) else np.nan for g in grades], np.float64)
    if not np.isfinite(values).all():
        wrong = grades[np.isfinite(values).argmin()]
        raise ValueError(f"gold holds the grade {wrong!r}; a grade must be a finite number")
    return values
