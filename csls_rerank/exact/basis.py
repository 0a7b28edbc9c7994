"""The directions along which vectors differ most, and products with them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..kernels.projection import project
from ..kernels.tiles import PANEL
from ..support.arrays import aligned_zeros, sample_rows
from ..support.threads import serial_blas

_SAMPLE_VALUES = 1 << 22
_MOST_DIRECTIONS = 400
_PROBES = 192  # rows that tell a flat spectrum


class Spectrum(NamedTuple):
    """Of the unit vectors, less their centre. A flat one has no directions."""

    centre: np.ndarray
    directions: np.ndarray  # orthonormal rows, by descending energy
    energies: np.ndarray  # the mean square along each
    total: float  # the mean square along all d


def unit_sample(vectors: np.ndarray, size: int) -> np.ndarray:
    """Up to `size` seeded random rows, normalised, less the zero ones."""
    sample = vectors[sample_rows(len(vectors), size)]
    lengths = np.sqrt(np.einsum("ij,ij->i", sample, sample))
    if not lengths.all():
        sample, lengths = sample[lengths > 0], lengths[lengths > 0]
    sample /= lengths[:, None]
    return sample


def mean_row(sample: np.ndarray) -> np.ndarray:
    return sample.sum(axis=0) / np.float32(max(len(sample), 1))


def _is_flat(probes: np.ndarray) -> bool:
    """Whether the vectors spread over more than half of their dimensions, in effect."""
    products = np.square(probes @ probes.T, dtype=np.float64)
    own, count = np.sqrt(products.diagonal()).mean(), len(probes)
    between = (products.sum() - products.trace()) / (count * (count - 1))
    return bool(own**2 >= between * probes.shape[1] / 2)


def spectrum_of(vectors: np.ndarray) -> Spectrum:
    """From a sample of float32 rows of any length, by a randomised SVD."""
    d = vectors.shape[1]
    probes = unit_sample(vectors, 4 * _PROBES)
    centre = mean_row(probes)
    probes = probes[sample_rows(len(probes), _PROBES)] - centre
    with serial_blas():
        if len(probes) < _PROBES or _is_flat(probes):
            total = float(np.square(probes).sum()) / max(len(probes), 1)
            return Spectrum(centre, np.empty((0, d), np.float32), np.empty(0, np.float32), total)
        sample = unit_sample(vectors, min(max(_SAMPLE_VALUES // d, 2048), 4096))
        centre = mean_row(sample)
        sample -= centre
        # Rows of the sample already lean to the leading directions, so one more pass is enough.
        guesses = sample[sample_rows(len(sample), min(d // 2 + 16, d, _MOST_DIRECTIONS))]
        span = np.linalg.qr(sample.T @ (sample @ guesses.T))[0]
        inside = sample @ span
        energies, turns = np.linalg.eigh(inside.T @ inside / np.float32(len(sample)))
        directions = turns[:, ::-1].T @ span.T
    total = float(np.einsum("ij,ij->", sample, sample)) / len(sample)
    return Spectrum(centre, directions, np.maximum(energies[::-1], 0), total)


class Projection:
    """Products with the rows of a matrix, whose bits do not depend on the batch."""

    def __init__(self, directions: np.ndarray) -> None:
        self.width, d = directions.shape
        self.panels = aligned_zeros((-(-self.width // PANEL), d, PANEL), np.float32)
        for panel, first in zip(self.panels, range(0, self.width, PANEL), strict=True):
            panel[:, : self.width - first] = directions[first : first + PANEL].T

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        out = np.empty((len(vectors), len(self.panels) * PANEL), np.float32)
        project(vectors, self.panels, out)
        return np.ascontiguousarray(out[:, : self.width])
