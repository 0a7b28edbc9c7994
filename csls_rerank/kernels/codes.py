"""Int8 codes of centred unit vectors, with the terms that bound their error.

With x' and y' the vectors less their sides' centres cx and cy,

    x . y = x' . y' + (x . cy) + (y' . cx)

where the last two are the SHIFT of each side. Centring keeps errors small on encoders whose
vectors all point the same way. The first `width` dimensions of each side are rounded to
SCALE * code. Call what rounding loses `lost`, what was rounded `kept`, and the other dimensions
`rest`. The coded product then differs from x' . y' by at most

    |lost x| |kept y| + |kept x| |lost y| + |rest x| |rest y|  <=  SLACK(x) * SLACK(y)

by Cauchy-Schwarz twice, with  SLACK ** 2 = |lost| ** 2 / r + |kept| ** 2 * r + |rest| ** 2.
That holds for any r > 0, and is tightest where r is |lost| / |kept|.
"""

from typing import NamedTuple

import numpy as np

from . import isa
from .compiling import (
    Codes,
    CubeOut,
    FloatsOut,
    Int32MatrixOut,
    Ints,
    Matrix,
    MatrixOut,
    kernel,
    rare_step,
    vector_step,
)
from .simd import dot_and_square, larger
from .tiles import PANEL
from .vectors import inverse_length

SCALE, SHIFT, SLACK, LEAD_SLACK = 0, 1, 2, 3  # the last is for the leading dimensions alone
ROUNDING = 1e-5  # in SLACK ** 2: covers float32 rounding in the bounds and in the exact cosines
_RATIO = 0.01  # r
_ROW_SIDE, _COLUMN_SIDE = 0, 1
_OFFSET, _SPAN = isa.chosen().OFFSET, isa.chosen().SPAN
# A tile with spans has two 16-bit sums for each, which take its dimensions in alternate pairs.
# If both sides' codes there have a length of at most 181, the sum is at most 181 ** 2 < 2 ** 15.
# Rounding adds at most 4 to that length.
_SPAN_LENGTH = 177
_ROW_TOP = 63 if _SPAN else 127  # two products with a column's byte must fit in 16 bits too


class Panels(NamedTuple):
    """The columns' codes, 64 to a panel, interleaved as the tile reads them."""

    words: Int32MatrixOut  # (panel, groups of four dimensions * 64)
    terms: CubeOut  # (panel, term, 64)
    centres: MatrixOut  # (side, d)


def code_bytes(width: int) -> int:
    """Room for a row's codes, and for the values that the tile's sums start from."""
    return 4 * (-(-width // 4) + 1 + (-(-width // _SPAN) if _SPAN else 0))


@vector_step
def round_row(values: np.ndarray, top: int, code: np.ndarray) -> tuple[np.float32, np.int32]:
    """Writes `values` as scale * code, with codes up to `top`. Returns the scale and total."""
    largest = np.float32(1e-20)
    for j in range(len(values)):
        largest = larger(largest, abs(values[j]))
    steps, total = np.float32(top) / largest, np.int32(0)
    for j in range(len(values)):
        level = np.int32(np.rint(values[j] * steps))
        code[j] = level
        total = np.int32(total + level)
    return np.float32(1) / steps, total


@vector_step
def _top_within_spans(values: np.ndarray) -> np.float32:
    """The largest code at which no 16-bit sum can overflow."""
    largest, longest = np.float32(1e-36), np.float32(1e-36)
    for first in range(0, len(values), _SPAN):
        span, whole, half = values[first : first + _SPAN], np.float32(0), np.float32(0)
        for j in range(len(span)):
            square = span[j] * span[j]
            largest = larger(largest, square)
            whole += square
            half += square * np.float32(np.int32(j) >> 1 & 1)
        longest = max(longest, half, whole - half)
    return np.float32(_SPAN_LENGTH) * np.sqrt(largest / longest)


@vector_step
def _centre(vector: np.ndarray, centres: np.ndarray, side: int, centred: np.ndarray) -> np.float32:
    """Normalises and centres a vector, and returns its SHIFT."""
    inverse = inverse_length(dot_and_square(vector, 0, vector, 0, len(vector))[1])
    centre, other, shift = centres[side], centres[1 - side], np.float32(0)
    for j in range(len(vector)):
        unit = vector[j] * inverse
        centred[j] = unit - centre[j]
        shift += (unit - np.float32(side) * centre[j]) * other[j]
    return shift


@vector_step
def _slack(centred: np.ndarray, code: np.ndarray, scale: np.float32, width: int) -> np.float32:
    lost, kept, rest, others = np.float32(0), np.float32(0), np.float32(0), centred[width:]
    for j in range(width):
        error = centred[j] - np.float32(code[j]) * scale
        lost += error * error
        kept += centred[j] * centred[j]
    for j in range(len(others)):
        rest += others[j] * others[j]
    longer = np.sqrt(kept) + np.sqrt(lost)  # than both the vector and its coded form
    return np.float32(np.sqrt(lost / _RATIO + longer * longer * _RATIO + rest + ROUNDING))


@rare_step
def _write_starts(code: np.ndarray, width: int, total: int) -> None:
    """Panels hold code + OFFSET, so each sum starts at -OFFSET times its codes' total."""
    place = (width + 3) // 4 * 4
    for j in range(width, place):
        code[j] = 0
    for byte in range(4):
        code[place + byte] = -_OFFSET * total >> 8 * byte
    if _SPAN:
        for first in range(0, width, _SPAN):
            span, whole, second = code[first : min(first + _SPAN, width)], np.int32(0), np.int32(0)
            for j in range(len(span)):
                whole = np.int32(whole + span[j])
                second = np.int32(second + (span[j] if j & 2 else 0))
            place += 4
            for at, half in ((place, np.int32(whole - second)), (place + 2, second)):
                code[at], code[at + 1] = -_OFFSET * half, -_OFFSET * half >> 8


@rare_step
def encode_rows(
    vectors: np.ndarray, centres: np.ndarray, width: int, centred: np.ndarray,
    codes: np.ndarray, terms: np.ndarray,
) -> None:  # fmt: skip
    """Codes the first `width` dimensions. `centred` is scratch space for one vector."""
    for row in range(len(vectors)):
        shift, top = (
            _centre(vectors[row], centres, np.int64(_ROW_SIDE), centred),
            np.int64(_ROW_TOP),
        )
        if _SPAN:
            top = min(top, np.int64(_top_within_spans(centred[:width])))
        scale, total = round_row(centred[:width], top, codes[row])
        terms[row, SCALE], terms[row, SHIFT] = scale, shift
        terms[row, SLACK] = _slack(centred, codes[row], scale, width)
        _write_starts(codes[row], width, total)


@kernel
def encode_columns(
    vectors: Matrix, first: int, lead: int, centred: FloatsOut, code: Codes, panels: Panels
) -> None:
    """Writes the panels from column `first`. `centred` and `code`, all zeros, are scratch space."""
    d, words = vectors.shape[1], code[0].view(np.int32)
    for row in range(len(vectors)):
        shift = _centre(vectors[row], panels.centres, np.int64(_COLUMN_SIDE), centred)
        top = np.int64(127)
        if _SPAN:
            top = min(top, np.int64(_top_within_spans(centred)))
        scale = round_row(centred, top, code[0])[0]
        panel, lane = (first + row) // PANEL, np.uint64((first + row) % PANEL)
        target, terms = panels.words[panel], panels.terms[panel]
        for group in range(np.uint64(len(words))):
            target[group * np.uint64(PANEL) + lane] = words[group] ^ _OFFSET * 0x01010101
        terms[SCALE, lane], terms[SHIFT, lane] = scale, shift
        terms[SLACK, lane] = _slack(centred, code[0], scale, d)
        if lead:
            terms[LEAD_SLACK, lane] = _slack(centred, code[0], scale, lead)


@kernel
def copy_columns(source: Panels, columns: Ints, first: int, target: Panels) -> None:
    """Writes the listed columns side by side, from column `first`."""
    i, step = 0, np.uint64(PANEL)
    while i < len(columns):
        panel, lane = columns[i] // PANEL, columns[i] % PANEL
        new_panel, new_lane = (first + i) // PANEL, (first + i) % PANEL
        run, longest = 1, min(PANEL - lane, PANEL - new_lane, len(columns) - i)
        while run < longest and columns[i + run] == columns[i] + run:
            run += 1
        words, new_words = source.words[panel, lane:], target.words[new_panel, new_lane:]
        groups = np.uint64(source.words.shape[1] // PANEL)
        if run < 8:
            for j in range(np.uint64(run)):
                for group in range(groups):
                    new_words[group * step + j] = words[group * step + j]
        else:
            for group in range(groups):
                for j in range(np.uint64(run)):
                    new_words[group * step + j] = words[group * step + j]
        for term in range(source.terms.shape[1]):
            for j in range(run):
                target.terms[new_panel, term, new_lane + j] = source.terms[panel, term, lane + j]
        i += run
