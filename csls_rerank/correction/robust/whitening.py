"""Light whitening of each side, and the shift between them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .demand import fair_share
from .linear import LowRankMap, leading
from .stored import Stored

_SHRINKAGE = 10  # at strength 1, a direction with 10 times the mean energy keeps half of it
_RANK, _MAX_RANK = 16, 64
LEAST_ROWS = 8  # fewer tell nothing of a side
_NO_ENERGY = 1e-9


class Leading(NamedTuple):
    directions: np.ndarray  # orthonormal rows
    energies: np.ndarray  # as multiples of the mean direction's

    @classmethod
    def of(cls, rows: np.ndarray, strength: float) -> Leading:
        """Of centred rows, as many as this strength needs."""
        (count, d), total = rows.shape, float(np.vdot(rows, rows))
        if count < LEAST_ROWS or total < _NO_ENERGY or not strength:
            return cls(rows[:0], rows[:0, 0])
        directions, energies = leading(rows, _rank(strength))
        # Few rows span few directions, which then only seem to lead.
        return cls(directions, energies * (math.sqrt(d * min(count, d)) / total))

    def damping(self, strength: float) -> tuple[np.ndarray, np.ndarray]:
        """Factors `down` and `up` that shrink these directions."""
        directions, energies = (part[: _rank(strength)] for part in self)
        return directions.T * ((1 + energies * (strength / _SHRINKAGE)) ** -0.5 - 1), directions


def _rank(strength: float) -> int:
    return int(np.clip(_RANK * math.sqrt(strength), _RANK, _MAX_RANK))


def query_whitening(
    stored: Stored, queries: np.ndarray, answers: np.ndarray, strength: float
) -> LowRankMap:
    """Removes the shift and the spread of queries that their answers do not explain.

    The queries' plain mean would not do, since it carries real demand.
    """
    count, centre, found = stored.count, stored.centre, stored.take(answers)
    found -= centre
    weights = np.minimum(fair_share(len(queries), count) / np.bincount(answers)[answers], 1)
    weights = (weights / weights.sum()).astype(np.float32)
    query_mean, answer_mean = weights @ queries, weights @ found
    roots = np.sqrt(weights)[:, None]
    queries, found = (queries - query_mean) * roots, (found - answer_mean) * roots
    together, of_answers = float(np.vdot(queries, found)), float(np.vdot(found, found))
    noise = (float(np.vdot(queries, queries)) - 2 * together + of_answers) * float(
        weights @ weights
    )
    found *= np.float32(together / max(of_answers, _NO_ENERGY))
    queries -= found
    return LowRankMap(
        _believed(query_mean - answer_mean, centre, noise),
        *Leading.of(queries, strength).damping(strength),
    )


def _believed(shift: np.ndarray, centre: np.ndarray, noise: float) -> np.ndarray:
    """James-Stein: across the stored vectors' centre, keeps only what exceeds sampling noise."""
    along = centre * (float(shift @ centre) / max(float(centre @ centre), _NO_ENERGY))
    gap = shift - along
    return along + max(1 - noise / max(float(gap @ gap), _NO_ENERGY), 0) * gap


def self_whitening(units: np.ndarray, strength: float) -> LowRankMap:
    """For when nothing is known of the queries. It leaves the direction of the centre alone,
    and shifts nothing, because the queries' own centre may lie anywhere."""
    centre = units.mean(axis=0)
    down, up = Leading.of(units - centre, strength).damping(strength)
    axis = centre / max(float(np.linalg.norm(centre)), _NO_ENERGY)
    down, up = down - np.outer(axis, axis @ down), up - np.outer(up @ axis, axis)
    return LowRankMap(np.zeros_like(centre), down, up)
