"""One softmax pass of the stored vectors over the reference, a strip of rows at a time."""

from __future__ import annotations

import math
import threading
from typing import NamedTuple

import numpy as np

from ..exact.nearest import Columns
from ..exact.passes import SMALL_JOB
from ..kernels.softmax import Shares, softmax_rows
from ..kernels.tiles import PANEL, TILE_ROWS
from ..support.arrays import NO_FLOATS, sample_rows
from ..support.threads import even_chunk, run_chunks, serial_blas
from .blocks import Block, Blocks

_STRIP_VALUES = 1 << 23
_CODED_STRIP_ROWS = 24
_PROBES = 128
_LISTED_PART = 1 / 16  # of the most large shares that a row could have
_LEAST_SPREAD = 1e-3
_TOLERATED_NOISE = 0.1  # of an int8 estimate, as a share of the temperature


class Scale(NamedTuple):
    spread: float  # standard deviation of the cosines, less each vector's own mean
    centre: np.ndarray  # of the stored vectors


def _probes(block: Block) -> np.ndarray:
    vectors = block.reference.vectors
    return vectors[sample_rows(len(vectors), _PROBES)]


def _moments(block: Block, probes: np.ndarray) -> tuple[np.ndarray, float]:
    with serial_blas():
        products = block.units @ probes.T
    return block.units.sum(axis=0, dtype=np.float64), np.square(products).sum(dtype=np.float64)


def measure_scale(blocks: Blocks) -> Scale:
    """From all stored vectors, so that their order does not matter."""
    probes = blocks.first(_probes)
    probes = probes - probes.mean(axis=0)
    total, squares = np.zeros(blocks.d), 0.0
    for _, (part, part_squares) in blocks.map("scale", _moments, probes, row_bytes=8 * _PROBES):
        total, squares = total + part, squares + part_squares
    centre = total / blocks.count
    variance = squares / (blocks.count * len(probes)) - np.square((probes * centre).sum(1)).mean()
    return Scale(max(math.sqrt(max(variance, 0)), _LEAST_SPREAD), centre.astype(np.float32))


def reference_spread(blocks: Blocks) -> float:
    """The same measure within the reference, which no stored vector can change."""
    probes = blocks.first(_probes).astype(np.float64)
    probes -= probes.mean(axis=0)
    products = np.einsum("ij,kj->ik", probes, probes)[~np.eye(len(probes), dtype=bool)]
    return max(float(products.std()) if len(products) else 0, _LEAST_SPREAD)


def softmax_block(
    block: Block,
    offsets: np.ndarray,
    temperature: float,
    large: float = 0.0,
    centre: np.ndarray | None = None,
) -> Shares:
    """Each row's level and, if `large` is set, its shares of at least that size.

    With `centre`, int8 estimates stand in for the cosines where they are close enough.
    """
    units, reference = block.units, block.reference
    count = len(reference.vectors)
    width = -(-count // PANEL) * PANEL
    stored = None if centre is None else reference.columns_about(centre, block.threads)
    if stored is None or stored.noise() > _TOLERATED_NOISE * temperature:
        stored = Columns(reference.vectors, None, block.threads)
    height = _CODED_STRIP_ROWS if stored.noise() else 256
    height = min(max(min(_STRIP_VALUES // width, height), TILE_ROWS), len(units))
    levels, counts = np.empty(len(units), np.float32), np.zeros(len(units), np.int64)
    most = min(count, int(_LISTED_PART / large) + 1) if large else 0
    listed: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    rest, adding = np.zeros(count if large else 0), threading.Lock()
    spare: list[np.ndarray] = []

    def work(first: int, last: int) -> None:
        with adding:
            buffer = spare.pop() if spare else np.empty((height, width), np.float32)
        columns, values = np.empty(height * most, np.int32), np.empty(height * most, np.float32)
        part = np.zeros(count, np.float32) if large else NO_FLOATS
        for start in range(first, last, height):
            rows = slice(start, min(start + height, last))
            strip = buffer[: rows.stop - start]
            stored.estimate(units[rows], strip)
            if reference.is_self:
                np.fill_diagonal(strip[:, block.start + start :], -1e30)
            shares = Shares(levels[rows], counts[rows], columns[: len(strip) * most], values, part)
            softmax_rows(strip, offsets, temperature, large, shares)
            used = counts[rows].sum()
            listed[start] = columns[:used].copy(), values[:used].copy()
        with adding:
            np.add(rest, part, out=rest)
            spare.append(buffer)

    small = units.size * count < SMALL_JOB * TILE_ROWS
    chunk = len(units) if small else even_chunk(len(units), 256, block.threads, TILE_ROWS)
    with serial_blas():
        run_chunks(work, len(units), chunk, block.threads)
    columns, values = zip(*(listed[start] for start in sorted(listed)), strict=True)
    return Shares(levels, counts, np.concatenate(columns), np.concatenate(values), rest)
