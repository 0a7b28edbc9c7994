"""The questions that a fit asks of the stored vectors, each in at most one pass."""

from __future__ import annotations

import numpy as np

from ...exact.basis import Projection
from ...exact.nearest import WORTH_CODING, Columns, Ranked, best_of
from ...support.arrays import NO_FLOATS, centre_of, sample_rows
from ..blocks import Block, Blocks, array_source
from ..reference import Reference
from .linear import LowRankMap

_SAMPLE = 2048
_PROBES, _RIVALS = 192, 4


class Stored:
    def __init__(self, blocks: Blocks) -> None:
        self.count, self.d = blocks.count, blocks.d
        self.sample = blocks.take(sample_rows(self.count, _SAMPLE))
        self.centre = self.sample.sum(axis=0) / np.float32(max(len(self.sample), 1))
        self._held = len(self.sample) == self.count
        self._blocks = blocks
        if self._held:  # spares an engine or a cluster the many small passes
            self._blocks = Blocks(array_source(self.sample), blocks.threads, progress=False)

    def take(self, rows: np.ndarray, directions: np.ndarray | None = None) -> np.ndarray:
        """The unit vectors in these rows, in any order, or their products with some directions."""
        distinct, places = np.unique(rows, return_inverse=True)
        if directions is None:
            return self.sample[rows] if self._held else self._blocks.take(distinct)[places]
        parts = self._blocks.map("reading", _products, distinct, directions)
        return np.concatenate([part for _, part in parts])[places.reshape(rows.shape)]

    def best(
        self,
        queries: np.ndarray,
        k: int = 1,
        through: LowRankMap | None = None,
        penalties: np.ndarray = NO_FLOATS,
    ) -> Ranked:
        """Each query's best rows by cosine - penalty / 2, once they have passed `through`."""
        blocks = self._blocks.against(Reference(queries))
        best = Ranked(
            np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
        )
        for _, part in blocks.map("answers", _best, k, through, penalties):
            best = best_of([best, part], k)
        return best

    def answers(self, queries: np.ndarray, through: LowRankMap | None = None) -> np.ndarray:
        return self.best(queries, 1, through).columns[:, 0]

    def margin(self, queries: np.ndarray) -> float:
        return margin_of(self.best(queries[sample_rows(len(queries), _PROBES)], 1 + _RIVALS).values)


def margin_of(best: np.ndarray) -> float:
    """How far apart the runners-up of these best-first scores lie: the unit of every bonus.

    The spread over all vectors would be too coarse where they come in close families.
    """
    best = best[:, int(best.shape[1] > 2) : 1 + _RIVALS]
    # In an exponential tail, the gap after rank r is 1 / r of the tail's scale.
    gaps = (best[:, :-1] - best[:, 1:]) * np.arange(2, best.shape[1] + 1)
    return float(np.median(gaps.mean(axis=1)))


def _products(block: Block, rows: np.ndarray, directions: np.ndarray) -> np.ndarray:
    inside = rows[(rows >= block.start) & (rows < block.start + len(block.units))]
    return Projection(directions)(block.units[inside - block.start])


def _best(block: Block, k: int, through: LowRankMap | None, penalties: np.ndarray) -> Ranked:
    queries, k = block.reference.vectors, min(k, len(block.units))
    units = block.units if through is None else through.in_threads(block.units, block.threads)
    worth_coding = min(len(queries), len(units)) >= WORTH_CODING
    columns = Columns(units, centre_of(queries) if worth_coding else None, block.threads)
    if len(penalties):
        found = columns.nearest(queries, 0, k, penalties[block.start :][: len(units)])[1]
    else:
        found = columns.nearest(queries, k)[0]
    return Ranked(found.values, found.columns + block.start)
