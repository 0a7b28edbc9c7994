"""Int8 codes of centred unit vectors, with the terms that bound their error."""

from typing import NamedTuple

import numpy as np

from .compiling import Codes, CubeOut, Int32MatrixOut, Matrix, MatrixOut, kernel, step, vector_step
from .products import PANEL, SPAN, TILE_ROWS, full_tile, row_tile
from .simd import dot_and_square

ROW_SIDE, COLUMN_SIDE = 0, 1
# The AVX2 tile has two 16-bit sums for a span, which take its dimensions in alternate pairs.
# If both sides' codes there have a length of at most 181, the sum is at most 181 ** 2 < 2 ** 15.
# Rounding adds at most 4 to that length.
_NARROW_LENGTH = 177
_NARROW_ROW_LEVEL = 63  # two products with a column's byte must fit in 16 bits too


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
def _longest_half_span(vector: np.ndarray, inverse: np.float32, centre: np.ndarray) -> np.float32:
    longest = np.float32(1e-36)
    for first in range(0, len(vector), SPAN):
        values, centres = vector[first : first + SPAN], centre[first:]
        whole, half = np.float32(0), np.float32(0)
        for j in range(len(values)):
            centred = values[j] * inverse - centres[j]
            whole += centred * centred
            half += centred * centred * np.float32(np.int32(j) >> 1 & 1)
        longest = max(longest, half, whole - half)
    return np.sqrt(longest)


@vector_step
def round_row(values: np.ndarray, top: int, code: np.ndarray) -> tuple[np.float32, np.int32]:
    """Writes `values` as scale * code, with codes up to `top`. Returns the scale and total."""
    largest = np.float32(1e-20)
    for j in range(len(values)):
        size = abs(values[j])
        largest = size if size > largest else largest
    steps, total = np.float32(top) / largest, np.int32(0)
    for j in range(len(values)):
        level = np.int32(np.rint(values[j] * steps))
        code[j] = level
        total = np.int32(total + level)
    return np.float32(1) / steps, total


@vector_step
def quantise(
    vectors: np.ndarray, row: int, centres: np.ndarray, side: int, narrow: bool, code: np.ndarray
) -> Quantised:
    """`narrow` keeps the codes small enough for the AVX2 tile."""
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
    top = np.float32(_NARROW_ROW_LEVEL if narrow and side == ROW_SIDE else 127)
    steps = top / largest
    if narrow:
        steps = min(steps, np.float32(_NARROW_LENGTH) / _longest_half_span(vector, inverse, centre))
    scale = np.float32(1) / steps
    lost, total = np.float32(0), np.float32(0)
    for j in range(d):
        centred = vector[j] * inverse - centre[j]
        level = min(max(np.rint(centred * steps), -top), top)
        code[j] = np.int32(level)
        error = centred - level * scale
        lost += error * error
        total += level
    residual = np.sqrt(lost)
    return Quantised(scale, shift, np.sqrt(square) + residual, residual, total)


@step
def _write_starts(code: np.ndarray, d: int) -> None:
    """Panels hold code + 128, so each 16-bit sum starts at -128 times its codes' total."""
    place = (d + 3) // 4 * 4
    for first in range(0, d, SPAN):
        values, whole, second = code[first : min(first + SPAN, d)], np.int32(0), np.int32(0)
        for j in range(len(values)):
            whole = np.int32(whole + values[j])
            second = np.int32(second + (values[j] if j & 2 else 0))
        for total in (np.int32(whole - second), second):
            code[place], code[place + 1] = -128 * total, -128 * total >> 8
            place += 2


def code_width(d: int, side: int, narrow: bool) -> int:
    return -(-d // 4) * 4 + (4 * -(-d // SPAN) if narrow and side == ROW_SIDE else 0)


@kernel
def encode(
    vectors: Matrix, centres: Matrix, side: int, narrow: bool, codes: Codes, terms: MatrixOut
) -> None:
    """Keeps as many fields of `Quantised` as `terms` has columns."""
    for row in range(len(vectors)):
        fields = quantise(vectors, row, centres, side, narrow, codes[row])
        for field in range(terms.shape[1]):
            terms[row, field] = fields[field]
        if narrow and side == ROW_SIDE:
            _write_starts(codes[row], vectors.shape[1])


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
    stride, width = codes.shape[1], len(words) // (PANEL // 4)
    if row + TILE_ROWS <= len(codes):
        full_tile(codes[row], stride, row_terms[row], words, width, terms, bounds)
        return TILE_ROWS
    row_tile(codes[row], stride, row_terms[row], words, width, terms, bounds)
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
