"""The uncompressed vectors behind a compressed index."""

from __future__ import annotations

import numpy as np

from ..inputs import row_lengths, unit_vectors
from ..kernels.vectors import SAFE_SQUARES, listed_cosines
from ..support.arrays import block_ranges, with_room
from ..support.mapped import release_pages


class Originals:
    """The caller's array, never copied or changed, followed by the rows added since."""

    def __init__(self, given: np.ndarray, checked: bool = False) -> None:
        self.given, self.d = given, given.shape[1]
        self._added = np.empty((0, self.d), np.float32)
        self._added_count = 0
        flags = given.flags
        self._in_place = given.dtype == np.float32 and flags.c_contiguous and flags.aligned
        for start, stop in () if checked else block_ranges(*given.shape):
            block = given[start:stop]
            if self._in_place:
                squares = np.square(row_lengths(block), dtype=np.float64)
                self._in_place = ((squares > SAFE_SQUARES[0]) & (squares < SAFE_SQUARES[1])).all()
            if not self._in_place:
                unit_vectors(block, "vectors", first_row=start)
            release_pages(given)

    def __len__(self) -> int:
        return len(self.given) + self._added_count

    def append(self, units: np.ndarray) -> np.ndarray:
        """Returns their rows."""
        first = self._added_count
        self._added = with_room(self._added, first + len(units))
        self._added[first : first + len(units)] = units
        self._added_count += len(units)
        return np.arange(len(self) - len(units), len(self))

    def forget_added_except(self, rows: np.ndarray) -> None:
        """Frees the added rows that are not in `rows`, and renumbers those in place."""
        added = rows >= len(self.given)
        self._added = self._added[rows[added] - len(self.given)]
        self._added_count = len(self._added)
        rows[added] = np.arange(len(self.given), len(self))

    def read(self, rows: np.ndarray) -> np.ndarray:
        """As float32, of some safe length."""
        added = rows >= len(self.given)
        vectors = np.asarray(self.given[rows[~added]])
        if not self._in_place:
            vectors = unit_vectors(vectors, "vectors")
        if not added.any():
            return vectors
        both = np.empty((len(rows), self.d), np.float32)
        both[~added], both[added] = vectors, self._added[rows[added] - len(self.given)]
        return both

    def cosines(self, queries: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
        """Each query against its row of `rows`, skipping -1."""
        if self._in_place:
            listed_cosines(queries, rows, self.given, 0, out)
            if self._added_count:
                listed_cosines(queries, rows, self._added, len(self.given), out)
            return
        wanted, places = np.unique(rows, return_inverse=True)
        skipped = int(wanted[0] < 0)
        places = places.reshape(rows.shape) - skipped
        for start, stop in block_ranges(len(wanted) - skipped, self.d):
            listed_cosines(queries, places, self.read(wanted[skipped:][start:stop]), start, out)
