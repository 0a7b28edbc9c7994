"""The sample of queries that penalties are measured against."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np

from ..exact.nearest import WORTH_CODING, WORTH_TURNING, Columns
from ..inputs import unit_vectors
from ..kernels.repeats import AXES, SAME_DISTANCE_SQUARED, Tree, count_repeats, project
from ..support.arrays import block_ranges, centre_of


class Reference:
    """Unit vectors. If `is_self`, row i is stored vector i, which must not meet itself.

    `counts` says how often each was asked, as int64, and is None if none was repeated.
    """

    def __init__(
        self, vectors: np.ndarray, is_self: bool = False, counts: np.ndarray | None = None
    ) -> None:
        self.vectors, self.is_self, self.counts = vectors, is_self, counts
        self._coded: Columns | None = None
        self._coding = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Reference, (self.vectors, self.is_self, self.counts)  # codes suit only this CPU

    def __len__(self) -> int:
        """How many rows each stored vector can meet."""
        return max(len(self.vectors) - self.is_self, 0)

    def columns(self, rows: np.ndarray, threads: int) -> Columns:
        """Prepared for rows like these."""
        with self._coding:
            if self._coded is None and len(rows) >= WORTH_CODING:
                turn = rows.size >= WORTH_TURNING
                self._coded = Columns(self.vectors, centre_of(rows), threads, turn)
        return self._coded or Columns(self.vectors, None, threads)

    def columns_about(self, row_centre: np.ndarray, threads: int) -> Columns:
        """Coded for this very centre, so that estimates are the same in every process."""
        with self._coding:
            centre: Any = self._coded and self._coded.row_centre
            if not self._coded or not np.array_equal(centre, row_centre):
                self._coded = None
                self._coded = Columns(self.vectors, row_centre, threads)
            return self._coded

    def drop_codes(self) -> None:
        self._coded = None


def is_self(reference: Any) -> bool:
    if isinstance(reference, str) and reference != "self":
        raise ValueError(f"reference must be an array of queries or 'self', got {reference!r}")
    if reference is None:
        raise TypeError("reference is required: pass a sample of your queries, or 'self'")
    return isinstance(reference, str)


def as_reference(queries: Any, d: int | None) -> Reference | None:
    """The distinct non-zero rows, or None for "self"."""
    if is_self(queries):
        return None
    units = unit_vectors(queries, "reference", d, blanks=True)
    if not units.any():
        raise ValueError("reference is empty or all zeros; pass a sample of queries, or 'self'")
    copies = count_copies(units)
    distinct, kept = keep_distinct(units, copies)
    return Reference(distinct, counts=copies[kept] if copies[kept].max() > 1 else None)


def zero_rows(units: np.ndarray) -> np.ndarray:
    suspects = np.flatnonzero(units[:, :1] == 0)  # spares dense rows a second reading
    return suspects[~units[suspects].any(axis=1)]


def keep_distinct(
    units: np.ndarray, copies: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct non-zero rows, moved up within `units`, and their former row numbers."""
    dropped = repeated_rows(units) if copies is None else copies == 0
    dropped[zero_rows(units)] = True
    kept = np.flatnonzero(~dropped)
    if len(kept) < len(units):
        for start, stop in block_ranges(len(kept), units.shape[1]):
            units[start:stop] = units[kept[start:stop]]
        units.resize((len(kept), units.shape[1]), refcheck=False)
    return units, kept


def repeated_rows(units: np.ndarray) -> np.ndarray:
    """Marks each row whose cosine to an earlier, unmarked row is above 0.99999."""
    return count_copies(units) == 0


def count_copies(units: np.ndarray) -> np.ndarray:
    """0 for a row that repeats an earlier one; for any other, how often it occurs.

    Repeats are close on any projection: on a random direction the gap is about
    distance / sqrt(d), and `reach` allows 6.5 times that. Among hundreds of rows that are all
    nearly repeats, only the closest copies are sure to be found.
    """
    count, d = units.shape
    copies = np.zeros(count, np.int64)
    if not count:
        return copies
    directions = unit_vectors(np.random.default_rng(0).standard_normal((AXES, d)), "directions")
    points = np.empty((count, AXES), np.float32)
    project(units, directions, points)
    reach = math.sqrt(SAME_DISTANCE_SQUARED) * min(1, 6.5 / math.sqrt(d)) + 1e-6
    count_repeats(units, Tree.empty(points), reach, copies)
    return copies
