"""An engine, our table and any originals, as they stand between two changes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..backends.base import NO_MARKS, Engine, Labels
from ..inputs import unit_vectors
from ..kernels.vectors import listed_cosines
from ..support.arrays import block_ranges, sample_rows
from .originals import Originals
from .table import Table

UNIT_TOLERANCE = 0.01  # admits vectors normalised in float16 or bfloat16


class Catalog(NamedTuple):
    engine: Engine
    table: Table
    originals: Originals | None
    held: int  # slots that the engine's search can return, tombstones included
    scale: float | None = None  # their typical length, if the engine holds them unnormalised
    has_removed: bool = False
    given_ids: bool = False  # whether the caller has chosen an id

    @property
    def d(self) -> int:
        return self.engine.d if self.originals is None else self.originals.given.shape[1]

    def labels(self, slots: np.ndarray) -> np.ndarray:
        return self.table["ids"][slots] if self.engine.labels is Labels.IDS else slots

    def marks(self, slots: np.ndarray) -> np.ndarray:
        return self.table["marks"][slots] if "marks" in self.table else NO_MARKS

    def read(self, slots: np.ndarray) -> np.ndarray:
        """The best float32 rows that we have, of any length."""
        if not len(slots):
            return np.empty((0, self.d), np.float32)
        if self.originals is not None:
            return self.originals.read(self.table["rows"][slots])
        return self.engine.read(self.labels(slots), self.marks(slots))

    def sample(self, size: int) -> np.ndarray:
        """Unit vectors."""
        slots = self.table.findable_slots()[sample_rows(self.table.findable, size)]
        return unit_vectors(self.read(slots), "index", self.d)

    def cosines(self, queries: np.ndarray, slots: np.ndarray, out: np.ndarray) -> None:
        """Each unit query against its row of `slots`, skipping -1."""
        if self.originals is not None and self.originals.in_place:
            rows = np.where(slots < 0, slots, self.table["rows"][slots])
            self.originals.cosines(queries, rows, out)
        elif (vectors := self.engine.rows()) is not None:
            listed_cosines(queries, slots, vectors, 0, out)
        else:
            wanted = np.unique(slots[slots >= 0])
            places = np.where(slots < 0, slots, wanted.searchsorted(slots))
            for start, stop in block_ranges(len(wanted), self.d):
                listed_cosines(queries, places, self.read(wanted[start:stop]), start, out)

    def watch(self) -> None:
        self.engine.watch(self.table["ids"], self.table["alive"])
