"""The int8 copy of some vectors, which the exact scan screens."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..kernels.codes import SLACK, Panels, copy_columns, encode_columns
from ..kernels.tiles import PANEL
from ..support.arrays import aligned_zeros, with_room
from ..support.threads import run_chunks
from .basis import Mirror, mean_row, unit_sample

LEAST_TO_TURN = 1 << 14  # vectors
_CHUNK_VALUES = 1 << 17


def _panels_for(count: int) -> int:
    return -(-count // PANEL)


class CodeStore(NamedTuple):
    """Immutable. A longer store may share this one's spare room, so extend only the newest."""

    panels: Panels
    size: int
    mirror: Mirror | None  # turns the leading directions into the first coordinates

    @classmethod
    def like(cls, vectors: np.ndarray, row_centre: np.ndarray, turn: bool) -> CodeStore:
        """An empty store for vectors like these, which rows about that centre will search.

        Any centres and directions give exact results; good ones give them sooner.
        """
        mirror = Mirror.of(vectors) if turn and len(vectors) >= LEAST_TO_TURN else None
        centres = np.stack([row_centre, mean_row(unit_sample(vectors, 512))], dtype=np.float32)
        words = np.empty((0, -(-vectors.shape[1] // 4) * PANEL), np.int32)
        terms = np.empty((0, 4, PANEL), np.float32)
        return cls(Panels(words, terms, mirror(centres) if mirror else centres), 0, mirror)

    @property
    def d(self) -> int:
        return self.panels.centres.shape[1]

    @property
    def lead(self) -> int:
        """How many first coordinates hold most of the energy, or 0."""
        return self.mirror.width if self.mirror else 0

    def turned(self, vectors: np.ndarray) -> np.ndarray:
        return self.mirror(vectors) if self.mirror else vectors

    def extended(self, parts: Sequence[np.ndarray], threads: int) -> CodeStore:
        """With the float32 rows of these parts, of any length, after its own."""
        (words, terms, centres), d = self.panels, self.d
        starts = list(accumulate(map(len, parts), initial=self.size))
        count = _panels_for(starts[-1])
        panels = Panels(with_room(words, count), with_room(terms, count), centres)

        def encode(start: int, stop: int) -> None:
            scratch = np.empty(d, np.float32), np.zeros((1, -(-d // 4) * 4), np.int8)
            start, stop = self.size + start, self.size + stop
            while start < stop:
                part = bisect_right(starts, start) - 1
                rows = parts[part][start - starts[part] : stop - starts[part]]
                encode_columns(self.turned(rows), start, self.lead, *scratch, panels)
                start += len(rows)

        chunk = max(_CHUNK_VALUES // d // PANEL, 1) * PANEL
        run_chunks(encode, starts[-1] - self.size, chunk, threads)
        return CodeStore(panels, starts[-1], self.mirror)

    def taken(self, columns: np.ndarray, threads: int) -> CodeStore:
        """A new store of the listed columns."""
        words, terms, centres = self.panels
        count = _panels_for(len(columns))
        words, terms = (aligned_zeros((count, *old.shape[1:]), old.dtype) for old in (words, terms))
        panels = Panels(words, terms, centres)
        run_chunks(
            lambda start, stop: copy_columns(self.panels, columns[start:stop], start, panels),
            len(columns), 64 * PANEL, threads,
        )  # fmt: skip
        return CodeStore(panels, len(columns), self.mirror)

    def noise(self) -> float:
        """The typical error of an estimate: its bound is about sqrt(2 d) times as much."""
        slacks = self.panels.terms[: _panels_for(self.size), SLACK].ravel()[: self.size]
        return float(np.square(slacks).mean() / np.sqrt(2 * self.d))
