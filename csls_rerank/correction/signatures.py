"""Recognising the vectors that a fit favours by id, when they come without their ids."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..exact.nearest import Columns
from ..inputs import unit_vectors
from .blocks import Block, Blocks
from .model import checked_array

_WIDTH = 8
_MOST = 1 << 16  # so that recognising costs less than a pass over a reference
_SAME = 0.99995  # allows for a store that keeps 16-bit floats


class Signatures(NamedTuple):
    """A short projection of each favoured vector."""

    ids: np.ndarray
    units: np.ndarray

    @classmethod
    def of(cls, blocks: Blocks, ids: np.ndarray, favoured: np.ndarray) -> Signatures | None:
        """`ids` are those of the blocks' rows, and `favoured` some of them, the most so first."""
        if not len(favoured):
            return None
        rows = np.flatnonzero(np.isin(ids, favoured[:_MOST]))
        parts = [part for _, part in blocks.map("reading", _signatures, rows)]
        return cls(ids[rows], np.concatenate(parts))

    def recognise(self, blocks: Blocks) -> np.ndarray:
        """Each row's id, or -1."""
        places = np.concatenate([part for _, part in blocks.map("reading", _places, self.units)])
        return np.append(self.ids, -1)[places]

    def arrays(self) -> dict[str, np.ndarray]:
        return {"signatures.ids": self.ids, "signatures.units": self.units}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Signatures | None:
        if "signatures.ids" not in arrays:
            return None
        ids = checked_array(arrays, "signatures.ids", (None,), np.int64)
        return cls(ids, checked_array(arrays, "signatures.units", (len(ids), _WIDTH)))


def _project(units: np.ndarray) -> np.ndarray:
    # Signatures are saved, and only the legacy generator promises the same numbers for ever.
    directions = np.random.RandomState(0).standard_normal((_WIDTH, units.shape[1]))
    products = np.einsum("ij,kj->ik", units, directions.astype(np.float32))
    return unit_vectors(products, "vectors", _WIDTH, blanks=True)


def _signatures(block: Block, rows: np.ndarray) -> np.ndarray:
    return _project(block.pick(rows))


def _places(block: Block, signatures: np.ndarray) -> np.ndarray:
    found = Columns(signatures, None, block.threads).nearest(_project(block.units), 1)[0]
    return np.where(found.values[:, 0] > _SAME, found.columns[:, 0], -1)
