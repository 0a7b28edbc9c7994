"""The uncompressed vectors behind a compressed index."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..inputs import row_lengths, unit_vectors
from ..kernels.vectors import SAFE_SQUARES, listed_cosines
from ..support.arrays import block_ranges, with_room
from ..support.mapped import release_pages


class Originals(NamedTuple):
    """The caller's array, never copied or changed, followed by the rows added since."""

    given: np.ndarray
    in_place: bool  # whether kernels can read it as it is
    added: np.ndarray  # with room to spare
    added_count: int = 0

    @classmethod
    def trusted(cls, given: np.ndarray, safe_lengths: bool = True) -> Originals:
        readable = given.dtype == np.float32 and given.flags.c_contiguous and given.flags.aligned
        return cls(given, readable and safe_lengths, np.empty((0, given.shape[1]), np.float32))

    @classmethod
    def checked(cls, given: np.ndarray) -> tuple[Originals, np.ndarray]:
        """And whether each row is other than zero."""
        safe, filled = cls.trusted(given).in_place, np.ones(len(given), bool)
        for start, stop in block_ranges(*given.shape):
            block = given[start:stop]
            if safe:
                squares = np.square(row_lengths(block), dtype=np.float64)
                odd = np.flatnonzero(~((squares > SAFE_SQUARES[0]) & (squares < SAFE_SQUARES[1])))
                safe, filled[start + odd] = not block[odd].any(), False
            if not safe:
                units = unit_vectors(block, "vectors", first_row=start, blanks=True)
                filled[start:stop] = units.any(axis=1)
            release_pages(given)
        return cls.trusted(given, safe), filled

    def appended(self, vectors: np.ndarray) -> tuple[Originals, np.ndarray]:
        """And their rows."""
        first, count = self.added_count, self.added_count + len(vectors)
        added = with_room(self.added, count)
        added[first:count] = vectors
        rows = len(self.given) + np.arange(first, count)
        return self._replace(added=added, added_count=count), rows

    def only(self, rows: np.ndarray) -> tuple[Originals, np.ndarray]:
        """Without the added rows that are not among these; and their new numbers."""
        late, rows = rows >= len(self.given), rows.copy()
        added = self.added[rows[late] - len(self.given)]
        rows[late] = len(self.given) + np.arange(len(added))
        return self._replace(added=added, added_count=len(added)), rows

    def read(self, rows: np.ndarray) -> np.ndarray:
        """As float32, of some safe length."""
        late = rows >= len(self.given)
        vectors = np.asarray(self.given[rows[~late]])
        if not self.in_place:
            vectors = unit_vectors(vectors, "vectors", blanks=True)
        if not late.any():
            return vectors
        both = np.empty((len(rows), self.given.shape[1]), np.float32)
        both[~late], both[late] = vectors, self.added[rows[late] - len(self.given)]
        return both

    def cosines(self, queries: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
        """Each query against its row of `rows`, skipping -1. They must be `in_place`."""
        listed_cosines(queries, rows, self.given, 0, out)
        if self.added_count:
            listed_cosines(queries, rows, self.added, len(self.given), out)
