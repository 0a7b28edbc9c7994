"""Each reference query's best few stored rows, on which later steps choose answers for free."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .linear import LowRankMap
from .stored import Stored, margin_of

_LENGTH = 8
_SOFTNESS = 0.5  # in margins
_BALANCING_STEPS = 3


class Shortlist(NamedTuple):
    rows: np.ndarray  # best first
    scores: np.ndarray  # in margins, with 0 for the best
    stored: int

    @classmethod
    def of(cls, stored: Stored, queries: np.ndarray, through: LowRankMap) -> Shortlist:
        values, rows = stored.best(queries, _LENGTH, through)
        return cls(rows, (values - values[:, :1]) / (margin_of(values) + 1e-6), stored.count)

    def answers(self, bonus: np.ndarray) -> np.ndarray:
        best = (self.scores + bonus[self.rows]).argmax(axis=1)
        return self.rows[np.arange(len(best)), best]

    def balance(self, extent: float) -> np.ndarray:
        """A bonus that goes some way to giving all stored rows as many queries."""
        bonus, even = np.zeros(self.stored), len(self.rows) / self.stored
        for _ in range(_BALANCING_STEPS if extent > 0 else 0):
            logits = (self.scores + bonus[self.rows]) / _SOFTNESS
            chances = np.exp(logits - logits.max(axis=1, keepdims=True))
            chances /= chances.sum(axis=1, keepdims=True)
            drawn = np.bincount(self.rows.ravel(), chances.ravel(), self.stored)
            bonus -= extent * _SOFTNESS * np.log((drawn + 1) / (even + 1))
        return bonus
