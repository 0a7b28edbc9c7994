"""How what was learnt becomes a model, and the little that can be learnt without a log."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...support.arrays import sample_rows
from ..model import Method
from ..reference import Reference, keep_distinct
from .demand import click_bonus
from .linear import LowRankMap
from .penalty import Discounts, RobustModel, Rule
from .stored import Stored
from .whitening import self_whitening

_LENGTH_WEIGHT = 0.55  # of what would normalise the whitened vector for its best query
_SELF_STRENGTH, _SELF_WEIGHT, _SELF_K = 0.12, 0.1, 3
_KEPT, _HALF_TRUSTED = 32768, 300  # stored vectors that stand in for a log


@dataclass(frozen=True)
class Draft:
    """All of a model that is settled before its map has learnt from clicks."""

    map: LowRankMap
    side: LowRankMap
    kept: np.ndarray  # the thinned reference, unmapped
    k: int
    hub_weight: float
    queries: np.ndarray  # a sample of the reference, which sets the scales
    found: np.ndarray  # their answers' vectors, centred
    bonus: np.ndarray  # by stored row, in the units of products
    twins: bool = False

    def model(self, method: Method, stored: Stored, ids: np.ndarray) -> RobustModel:
        mapped = self.map(self.queries)
        best = max(float(np.einsum("ij,ij->", mapped, self.found)) / len(mapped), 0)
        length = float(self.side.lengths(stored.sample).mean())
        length_weight = 2 * _LENGTH_WEIGHT * best / max(length, 1e-4)
        rows = np.flatnonzero(self.bonus)
        rows = rows[np.argsort(ids[rows])]
        amounts = 2 * self.bonus[rows]
        return RobustModel(
            method=method,
            reference=Reference(self.map(self.kept)),
            map=self.map,
            side=self.side,
            rule=Rule(self.k, self.hub_weight, length_weight, -length_weight * length),
            discounts=Discounts(ids[rows].astype(np.int64), amounts.astype(np.float32)),
            twins=self.twins,
        )


def from_stored(stored: Stored, clicked: np.ndarray, strength: float) -> Draft:
    """Without a log the queries may be unlike the stored vectors, so everything is slight."""
    side = self_whitening(stored.sample, _SELF_STRENGTH * strength)
    kept = keep_distinct(stored.take(sample_rows(stored.count, _KEPT)))[0]
    weight = _SELF_WEIGHT * len(kept) / (len(kept) + _HALF_TRUSTED)
    mapping, sample = side.then(side.down, side.up), stored.sample
    bonus = np.zeros(stored.count)
    if len(clicked):
        bonus = click_bonus(clicked, stored.count) * stored.margin(mapping(sample))
    return Draft(mapping, side, kept, _SELF_K, weight, sample, sample, bonus, twins=True)
