"""Bringing two lists into one shape before they are matched, without labels.

Each side loses most of its own mean, such as its language, and is damped along the directions
where it spreads most, above all where the other side does not.
"""

from __future__ import annotations

import numpy as np

from ..exact.nearest import Columns
from ..inputs import unit_vectors
from ..support.arrays import centre_of, sample_rows
from ..support.threads import run_chunks, serial_blas

NEIGHBOURS = 5  # the k of CSLS afterwards
_CENTRING = 0.8  # the share of its mean that a side loses
_SHARED = 0.5  # how much of the other side's spread excuses a side's own
_DAMPING = 0.3  # 0.5 would whiten the leading directions fully
_SAMPLE, _DIRECTIONS, _ROWS_AT_ONCE = 4096, 128, 1024
_LOPSIDED, _LEAST_TO_SELECT, _COUNTERPARTS = 1.5, 50, 3


def align(sources: np.ndarray, targets: np.ndarray, threads: int) -> None:
    """Changes both sets of unit rows in place, into other unit rows."""
    samples = _sample(sources, targets, threads), _sample(targets, sources, threads)
    means = [sample.mean(axis=0) for sample in samples]
    spreads = [_spread(sample - mean) for sample, mean in zip(samples, means, strict=True)]
    with serial_blas():
        _move(sources, means[0], *_damping(*spreads), threads)
        _move(targets, means[1], *_damping(*spreads[::-1]), threads)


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


def _damping(own: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal directions as columns, and the share to take off each."""
    guesses = own[sample_rows(len(own), min(_DIRECTIONS, own.shape[1]))]
    span = np.linalg.qr(own.T @ (own @ guesses.T))[0]
    own, other = own @ span, other @ span
    energies, turns = np.linalg.eigh(own.T @ own - _SHARED * (other.T @ other))
    return span @ turns, 1 - (1 + np.maximum(energies, 0)) ** -_DAMPING


def _move(
    units: np.ndarray, mean: np.ndarray, directions: np.ndarray, cuts: np.ndarray, threads: int
) -> None:
    removed = np.ascontiguousarray((directions * cuts).T)

    def move(start: int, stop: int) -> None:
        rows = units[start:stop] - _CENTRING * mean
        rows -= rows @ directions @ removed
        units[start:stop] = unit_vectors(rows, "rows", units.shape[1])

    run_chunks(move, len(units), _ROWS_AT_ONCE, threads)
