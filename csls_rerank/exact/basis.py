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
_LEFT_OUT = 0.065  # of the energy: more lets too many pairs through the screen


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
        project(np.ascontiguousarray(vectors), self.panels, out)
        return np.ascontiguousarray(out[:, : self.width])


class Mirror:
    """A reflection that takes the span of some directions to the first `width` coordinates.

    It keeps all products, and costs far less than a full rotation. It also mixes the
    directions, which evens the coordinates' sizes, so that they lose less in rounding.
    """

    def __init__(self, directions: np.ndarray, others: float = 1) -> None:
        """`others` is over how many directions the rest of the energy spreads, in effect."""
        (self.width, d), self.others = directions.shape, others
        with serial_blas():
            # Of all bases of the span, the one most opposed to those axes is the best conditioned.
            left, _, right = np.linalg.svd(directions[:, : self.width].astype(np.float64))
            normals = (left @ right).T @ directions + np.eye(self.width, d)
            normals = np.linalg.qr(normals.T)[0]
        self._along, self._back = Projection(normals.T), Projection(-2 * normals)

    @classmethod
    def of(cls, vectors: np.ndarray) -> Mirror | None:
        """For the fewest directions that leave little out; None if that takes over half."""
        spectrum = spectrum_of(vectors)
        left_out = spectrum.total - np.cumsum(spectrum.energies)
        for width in range(16, min(len(left_out), vectors.shape[1] // 2) + 1, 16):
            if left_out[width - 1] <= _LEFT_OUT * spectrum.total:
                others = left_out[width - 1] / max(spectrum.energies[width - 1], 1e-12)
                return cls(spectrum.directions[:width], max(others, 1))
        return None

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        turned = self._back(self._along(vectors))
        turned += vectors
        return turned
