"""Int8 codes of centred unit vectors, with the terms that bound their error."""

from typing import NamedTuple

import numpy as np

from .compiling import (
    Codes,
    CubeOut,
    Int32MatrixOut,
    Matrix,
    MatrixOut,
    kernel,
    step,
    vector_step,
)
from .simd import PANEL, TILE_ROWS, dot_and_square, full_tile, row_tile

ROW_SIDE, COLUMN_SIDE = 0, 1


class Quantised(NamedTuple):
    """One vector v, less its side's centre, as `scale * code` plus a residual.

    With x' and y' the centred vectors, and cx and cy the centres,

        x . y = x' . y' + (x . cy) + (y' . cx)

    where the last two are the `shift` of each side. By Cauchy-Schwarz, the coded product
    differs from x' . y' by at most  residual(x) * length(y) + length(x) * residual(y).
    Centring keeps that small on encoders whose vectors all point the same way.
    """

    scale: float
    shift: float
    length: float  # at least that of both the centred and the coded vector
    residual: float
    code_total: float


class Panels(NamedTuple):
    """Column codes, 64 to a panel, interleaved four bytes at a time as the tile reads them."""

    words: Int32MatrixOut  # (panel, groups of four dimensions * 64)
    terms: CubeOut  # (panel, the first four fields of Quantised, 64)
    centres: MatrixOut  # (side, d)


@vector_step
def quantise(
    vectors: np.ndarray, row: int, centres: np.ndarray, side: int, code: np.ndarray
) -> Quantised:
    d = vectors.shape[1]
    vector, centre, other = vectors[row], centres[side], centres[1 - side]
    inverse = np.float32(1) / np.sqrt(dot_and_square(vector, 0, vector, 0, d)[0])
    largest, shift, square = np.float32(1e-20), np.float32(0), np.float32(0)
    for j in range(d):
        centred = vector[j] * inverse - centre[j]
        size = abs(centred)
        largest = size if size > largest else largest
        shift += centred * other[j]
        square += centred * centred
    if side == ROW_SIDE:
        shift += dot_and_square(centre, 0, other, 0, d)[0]
    scale, steps = largest / np.float32(127), np.float32(127) / largest
    lost, total = np.float32(0), np.float32(0)
    for j in range(d):
        centred = vector[j] * inverse - centre[j]
        level = min(max(np.rint(centred * steps), np.float32(-127)), np.float32(127))
        code[j] = np.int32(level)
        error = centred - level * scale
        lost += error * error
        total += level
    residual = np.sqrt(lost)
    return Quantised(scale, shift, np.sqrt(square) + residual, residual, total)


@kernel
def encode(vectors: Matrix, centres: Matrix, side: int, codes: Codes, terms: MatrixOut) -> None:
    """Keeps as many fields of `Quantised` as `terms` has columns."""
    for row in range(len(vectors)):
        fields = quantise(vectors, row, centres, side, codes[row])
        for field in range(terms.shape[1]):
            terms[row, field] = fields[field]


@step
def next_tile(
    codes: np.ndarray,
    row_terms: np.ndarray,
    row: int,
    words: np.ndarray,
    terms: np.ndarray,
    bounds: np.ndarray,
) -> int:
    """Bounds one panel's cosines for the next few rows, and returns how many rows that was."""
    if row + TILE_ROWS <= len(codes):
        full_tile(codes[row], row_terms[row], words, terms, codes.shape[1], bounds)
        return TILE_ROWS
    row_tile(codes[row], row_terms[row], words, terms, codes.shape[1], bounds)
    return 1


@kernel
def interleave(words: Int32MatrixOut, terms: MatrixOut, first: int, panels: Panels) -> None:
    """Writes encoded columns, viewed as 4-byte words, into the panels from column `first`."""
    for row in range(len(words)):
        panel, lane = (first + row) // PANEL, (first + row) % PANEL
        for group in range(words.shape[1]):
            panels.words[panel, group * PANEL + lane] = words[row, group] ^ 0x80808080
        for field in range(4):
            panels.terms[panel, field, lane] = terms[row, field]
