"""Light whitening of each side, and the shift between them."""

from __future__ import annotations

import math

import numpy as np

from .demand import fair_share
from .linear import LowRankMap, leading

_SHRINKAGE = 10  # at strength 1, a direction with 10 times the mean energy keeps half of it
_RANK, _MAX_RANK = 16, 64
LEAST_ROWS = 8  # fewer tell nothing of a side
_NO_ENERGY = 1e-9


def damping(rows: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
    """Factors `down` and `up` that shrink the leading directions of these centred rows."""
    (count, d), total = rows.shape, float(np.vdot(rows, rows))
    if count < LEAST_ROWS or total < _NO_ENERGY or not strength:
        return np.empty((d, 0), np.float32), np.empty((0, d), np.float32)
    directions, energies = leading(rows, int(np.clip(_RANK * strength, _RANK, _MAX_RANK)))
    # Few rows span few directions, which then only seem to lead.
    relative = energies * (math.sqrt(d * min(count, d)) / total)
    return directions.T * ((1 + relative * (strength / _SHRINKAGE)) ** -0.5 - 1), directions


def whitening(units: np.ndarray, strength: float) -> LowRankMap:
    """Centres and whitens vectors like this sample."""
    centre = units.mean(axis=0)
    return LowRankMap(centre, *damping(units - centre, strength))


def query_whitening(
    queries: np.ndarray,
    answers: np.ndarray,
    found: np.ndarray,
    centre: np.ndarray,
    count: int,
    strength: float,
) -> LowRankMap:
    """Removes the shift and the spread of queries that their answers do not explain.

    `answers` are rows of the `count` stored vectors, and `found` their vectors less `centre`.
    The queries' plain mean would not do, since it carries real demand.
    """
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
        _believed(query_mean - answer_mean, centre, noise), *damping(queries, strength)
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
    down, up = damping(units - centre, strength)
    axis = centre / max(float(np.linalg.norm(centre)), _NO_ENERGY)
    down, up = down - np.outer(axis, axis @ down), up - np.outer(up @ axis, axis)
    return LowRankMap(np.zeros_like(centre), down, up)
