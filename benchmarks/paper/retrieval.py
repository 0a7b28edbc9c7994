"""Exact retrieval in one direction under any score, and the measures of its result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from csls_rerank import CSLS, Correction, RobustCSLS, compute_penalties, recall_at_k, reciprocity

Scorer = Callable[[slice], np.ndarray]  # a new array of those queries' scores; higher is better

BLOCK = 128  # queries scored at a time, so that the scores stay in the cache
NEIGHBOURS = 100  # the largest neighbourhood that a baseline asks for


class Neighbours(NamedTuple):
    """Each row's nearest vectors on the other side, best first."""

    cosines: np.ndarray
    ids: np.ndarray


class Axes(NamedTuple):
    """Principal axes as columns, largest variance first."""

    mean: np.ndarray
    directions: np.ndarray
    variances: np.ndarray


@dataclass(frozen=True)
class Product:
    """One set of vectors against another. Costly parts are worked out once, when first needed."""

    rows: np.ndarray
    columns: np.ndarray

    @cached_property
    def cosines(self) -> np.ndarray:
        return self.rows @ self.columns.T

    @cached_property
    def neighbours(self) -> Neighbours:
        return nearest(self.cosines)

    @cached_property
    def column_axes(self) -> Axes:
        return principal_axes(self.columns)


class Task:
    """Query i's answer is gallery row i. Methods may learn from the gallery and the reference."""

    def __init__(self, to_gallery: Product, to_reference: Product) -> None:
        self.to_gallery, self.to_reference = to_gallery, to_reference
        self.queries, self.gallery = to_gallery.rows, to_gallery.columns
        self.reference = to_reference.columns

    @classmethod
    def of(cls, queries: np.ndarray, gallery: np.ndarray, reference: np.ndarray) -> Task:
        return cls(Product(queries, gallery), Product(gallery, reference))

    @property
    def cosines(self) -> np.ndarray:
        return self.to_gallery.cosines

    @cached_property
    def joint_axes(self) -> Axes:
        return principal_axes(np.vstack([self.reference, self.gallery]))

    def csls(self, k: int = 10) -> CSLS:
        """The paper's method, with k cut down to a small reference."""
        return CSLS(k=min(k, len(self.reference)))

    def top_ids(self, scorer: Scorer, k: int = 5) -> np.ndarray:
        """Each query's k best gallery rows. Of equal scores, the lower row comes first."""
        ids = np.empty((len(self.queries), min(k, len(self.gallery))), dtype=np.int64)
        for rows in blocks(len(ids)):
            scores = scorer(rows)
            for rank in range(ids.shape[1]):
                ids[rows, rank] = best = scores.argmax(axis=1)
                scores[np.arange(len(scores)), best] = -np.inf
        return ids


def blocks(count: int) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, count, BLOCK)]


def unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32)


def nearest(cosines: np.ndarray) -> Neighbours:
    k = min(NEIGHBOURS, cosines.shape[1])
    ids = np.vstack(
        [np.argpartition(cosines[rows], -k, axis=1)[:, -k:].copy() for rows in blocks(len(cosines))]
    )
    order = np.argsort(-np.take_along_axis(cosines, ids, axis=1), axis=1)
    ids = np.take_along_axis(ids, order, axis=1)
    return Neighbours(np.take_along_axis(cosines, ids, axis=1), ids)


def principal_axes(vectors: np.ndarray) -> Axes:
    variances, directions = np.linalg.eigh(np.cov(vectors, rowvar=False))
    variances, directions = variances[::-1], directions[:, ::-1]
    # An axis has no sign of its own; fixing one gives the same result on every LAPACK.
    directions = directions * np.sign(directions.sum(axis=0) + 1e-12)
    return Axes(vectors.mean(axis=0), directions.astype(np.float32), variances.astype(np.float32))


def cosine(task: Task) -> Scorer:
    return lambda rows: task.cosines[rows].copy()


def penalised(task: Task, method: Any) -> Scorer:
    """A method of the library that ranks by twice the cosine, less a penalty."""
    half_penalties = compute_penalties(task.gallery, task.reference, method) / 2
    return lambda rows: task.cosines[rows] - half_penalties


def csls(task: Task, k: int = 10) -> Scorer:
    return penalised(task, task.csls(k))


def robust_csls(task: Task) -> Scorer:
    """The library's default, which also maps the queries."""
    ids = np.arange(len(task.gallery))
    correction = Correction.fit(task.gallery, task.reference, ids=ids, method=RobustCSLS())
    queries, penalties = correction.queries(task.queries), correction.penalties(task.gallery, ids)
    return lambda rows: 2 * queries[rows] @ task.gallery.T - penalties


def in_degrees(task: Task) -> np.ndarray:
    """How many queries each gallery row is the best match of, under cosine."""
    return np.bincount(task.cosines.argmax(axis=1), minlength=len(task.gallery))


def top_hubs(degrees: np.ndarray, count: int | None = None) -> np.ndarray:
    """The most retrieved rows: `count` of them, or else 1%."""
    count = max(1, round(len(degrees) / 100)) if count is None else count
    return np.argsort(-degrees, kind="stable")[:count]


def measure(forward: np.ndarray, backward: np.ndarray) -> dict[str, float]:
    """Reciprocity, and the recalls averaged over both directions."""
    gold = np.arange(len(forward))
    recalls = {
        f"recall@{k}": (recall_at_k(forward, gold, k) + recall_at_k(backward, gold, k)) / 2
        for k in (1, 5)
    }
    return {"reciprocity": reciprocity(forward, backward), **recalls}
