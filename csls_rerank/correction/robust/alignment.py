"""Bringing two lists into one shape before they are matched, without labels.

Each side loses most of its own mean, such as its language, and is damped along the directions
where it spreads most, above all where the other side does not.
"""

from __future__ import annotations

import numpy as np

from ...exact.nearest import Columns
from ...support.arrays import centre_of, sample_rows
from ...support.threads import run_chunks, serial_blas
from .linear import LowRankMap, leading

NEIGHBOURS = 5  # the k of CSLS afterwards
_CENTRING = 0.8  # the share of its mean that a side loses
_SHARED = 0.5  # how much of the other side's spread excuses a side's own
_DAMPING = 0.3  # 0.5 would whiten the leading directions fully
_SAMPLE, _DIRECTIONS, _ROWS_AT_ONCE = 4096, 96, 1024
_LOPSIDED, _LEAST_TO_SELECT, _COUNTERPARTS = 1.5, 50, 3


def align(sources: np.ndarray, targets: np.ndarray, strength: float, threads: int) -> None:
    """Changes both sets of unit rows in place, into other unit rows."""
    samples = _sample(sources, targets, threads), _sample(targets, sources, threads)
    means = [sample.mean(axis=0) for sample in samples]
    with serial_blas():
        spreads = [_spread(sample - mean) for sample, mean in zip(samples, means, strict=True)]
        dampings = [_damping(spreads[i], spreads[1 - i], strength) for i in (0, 1)]
    for side, mean, factors in zip((sources, targets), means, dampings, strict=True):
        _move(side, LowRankMap(_CENTRING * mean, *factors), threads)


def _sample(side: np.ndarray, other: np.ndarray, threads: int) -> np.ndarray:
    """Of a much longer list, only the rows near the short one, which may be on one topic."""
    if _LEAST_TO_SELECT <= len(other) < len(side) / _LOPSIDED:
        rows = other[sample_rows(len(other), _SAMPLE // 2)]
        found = Columns(side, centre_of(rows), threads).nearest(rows, _COUNTERPARTS)[0]
        return side[np.unique(found.columns)]
    return side[sample_rows(len(side), _SAMPLE)]


def _spread(centred: np.ndarray) -> np.ndarray:
    """Scaled so that the mean direction has an energy of 1."""
    return centred * np.float32(centred.shape[1] ** 0.5 / max(np.linalg.norm(centred), 1e-6))


def _damping(own: np.ndarray, other: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
    """The factors of a LowRankMap."""
    span, energies = leading(own, _DIRECTIONS)
    other = other @ span.T
    excess, turns = np.linalg.eigh(np.diag(energies) - _SHARED * (other.T @ other))
    directions = turns.T @ span
    return directions.T * ((1 + strength * np.maximum(excess, 0)) ** -_DAMPING - 1), directions


def _move(units: np.ndarray, mapping: LowRankMap, threads: int) -> None:
    def move(start: int, stop: int) -> None:
        units[start:stop] = mapping(units[start:stop])

    run_chunks(move, len(units), _ROWS_AT_ONCE, threads)
