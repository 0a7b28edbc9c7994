"""Each method's penalties, from passes over the blocks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from . import sinkhorn
from .blocks import Block, Blocks
from .methods import CSLS, InvertedSoftmax, Method, Sinkhorn
from .softmax import measure_scale, reference_spread, softmax_block

_SOFTMAX_TEMPERATURE = 0.5  # times the spread of the reference's cosines


class Fit(NamedTuple):
    penalties: np.ndarray
    radii: np.ndarray  # cosine to the k-th nearest reference query


def check_neighbours(blocks: Blocks, method: Method) -> None:
    needed = method.k if isinstance(method, CSLS) else 1
    if blocks.neighbours >= needed or (blocks.is_self and not blocks.count):
        return
    rows = "other stored vectors" if blocks.is_self else "distinct rows"
    raise ValueError(
        f"reference has {blocks.neighbours} {rows}, fewer than the method's k of {needed}; "
        "pass more queries, or a smaller k as in method=CSLS(k=...)"
    )


def nearest_means(block: Block, ks: tuple[int, ...]) -> np.ndarray:
    """For each row, its mean cosine to the k nearest for each k, and then the last cosine."""
    reference, k = block.reference, min(max(ks), len(block.reference))
    columns = reference.columns(block.units, block.threads)
    # A vector is its own nearest, or ties with its twins, so dropping the first drops itself.
    cosines = columns.nearest(block.units, k + reference.is_self)[0].values[:, reference.is_self :]
    means = [cosines[:, :each].mean(axis=1, dtype=np.float64) for each in ks]
    return np.stack([*means, cosines[:, -1]], dtype=np.float32)


def _levels(block: Block, temperature: float) -> np.ndarray:
    offsets = np.zeros(len(block.reference.vectors), np.float32)
    return softmax_block(block, offsets, temperature).levels


def sinkhorn_potentials(blocks: Blocks, method: Sinkhorn) -> sinkhorn.Potentials:
    scale = measure_scale(blocks)
    temperature = method.temperature or sinkhorn.DEFAULT_TEMPERATURE * scale.spread
    return sinkhorn.solve(blocks, temperature, scale)


def fit(blocks: Blocks, method: Method, with_radii: bool = True) -> Fit:
    penalties = np.zeros(blocks.count, np.float32)
    radii = np.full(blocks.count if with_radii else 0, -1, np.float32)
    meets_reference = blocks.count > 0 and blocks.neighbours > 0
    if meets_reference and (with_radii or isinstance(method, CSLS)):
        k = min(method.neighbours, blocks.neighbours)
        for rows, (means, last) in blocks.map("penalties", nearest_means, (k,), row_bytes=12 * k):
            if isinstance(method, CSLS):
                penalties[rows] = method.weight * means
            if with_radii:
                radii[rows] = last
    elif not meets_reference or not isinstance(method, InvertedSoftmax | Sinkhorn):
        for _ in blocks.map("checking", len):  # reading a block is what checks it
            pass

    if meets_reference and isinstance(method, InvertedSoftmax):
        temperature = method.temperature or _SOFTMAX_TEMPERATURE * reference_spread(blocks)
        for rows, levels in blocks.map("softmax", _levels, temperature):
            penalties[rows] = 2 * levels
    elif meets_reference and isinstance(method, Sinkhorn):
        penalties[:] = 2 * method.weight * sinkhorn_potentials(blocks, method).stored
    return Fit(penalties, radii)
