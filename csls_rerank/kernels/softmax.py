"""Row-wise softmax of cosines, for inverted softmax and Sinkhorn."""

import math
from typing import NamedTuple

import numpy as np

from .compiling import (
    DoublesOut,
    Floats,
    FloatsOut,
    Int32s,
    Int32sOut,
    Ints,
    IntsOut,
    MatrixOut,
    kernel,
    step,
    vector_step,
)
from .simd import larger, lowest_bit, passing, power_of_two
from .tiles import PANEL

_FLOOR = -100.0  # in powers of two: keeps every share above float32's slow denormals
_BLOCK = 16 * PANEL  # terms summed in float32 before they go to a float64 total
# Taylor terms of 2 ** x, which on [-0.5, 0.5] err by under 2e-7.
_C1, _C2, _C3, _C4, _C5, _C6 = (
    np.float32(math.log(2) ** n / math.factorial(n)) for n in range(1, 7)
)


class Shares(NamedTuple):
    """What `softmax_rows` gives for one strip of rows."""

    levels: FloatsOut  # of each row: temperature * log(sum(exp((cosine - offset) / temperature)))
    counts: IntsOut  # of each row's large shares
    columns: Int32sOut  # of the large shares, row after row
    values: FloatsOut
    rest: FloatsOut  # of each column: the total of its other shares


@vector_step
def _largest(values: np.ndarray, offsets: np.ndarray) -> np.float32:
    largest = np.float32(-1e30)
    for j in range(len(offsets)):
        largest = larger(largest, values[j] - offsets[j])
    return largest


@vector_step
def _exponentiate(
    values: np.ndarray, offsets: np.ndarray, top: np.float32, factor: np.float32
) -> np.float32:
    total = np.float32(0)
    for j in range(len(offsets)):
        power = max((values[j] - offsets[j] - top) * factor, np.float32(_FLOOR))
        whole = np.rint(power)
        x = power - whole
        series = np.float32(1) + x * (_C1 + x * (_C2 + x * (_C3 + x * (_C4 + x * (_C5 + x * _C6)))))
        values[j] = series * power_of_two(whole)
        total += values[j]
    return total


@step
def _list_large(values: np.ndarray, bar: np.float32, columns: np.ndarray) -> int:
    """Lists the columns that reach `bar`, and returns their number, or -1 if they do not fit."""
    count = 0
    for first in range(0, len(values), PANEL):
        mask = passing(values, first, bar)
        while mask:
            if count == len(columns):
                return -1
            columns[count] = first + lowest_bit(mask)
            mask &= mask - 1
            count += 1
    return count


@kernel
def softmax_rows(
    strip: MatrixOut,
    offsets: Floats,
    temperature: float,
    large: float,
    shares: Shares,
) -> None:
    """Overwrites `strip`, whose width is a multiple of 64. With no `shares.rest`, fills only
    the levels."""
    count, used = len(offsets), 0
    factor = np.float32(1 / math.log(2)) / temperature
    for row in range(len(strip)):
        values = strip[row]
        top, total = _largest(values, offsets), 0.0
        for first in range(0, count, _BLOCK):
            total += _exponentiate(values[first:], offsets[first : first + _BLOCK], top, factor)
        shares.levels[row] = top + temperature * math.log(total)
        if not len(shares.rest):
            continue
        for j in range(count, len(values)):
            values[j] = 0
        room, scale = len(shares.columns) // len(strip), np.float32(1 / total)
        columns = shares.columns[used : used + room]
        bar, listed = np.float32(large * total), -1
        while listed < 0:  # a flat row has many large shares, but the rank-one term suits it
            listed = _list_large(values, bar, columns)
            bar *= np.float32(4)
        for column in columns[:listed]:
            shares.values[used] = values[column] * scale
            values[column] = 0
            used += 1
        shares.counts[row] = listed
        for j in range(count):
            shares.rest[j] += values[j] * scale


@kernel
def balance_step(
    counts: Ints,
    columns: Int32s,
    values: Floats,
    row_rests: DoublesOut,
    column_scales: DoublesOut,
    row_scales: DoublesOut,
    column_totals: DoublesOut,
) -> None:
    """Scales each row to a total of 1, and adds up the columns' large shares under that."""
    start = 0
    for row in range(len(counts)):
        stop = start + counts[row]
        total = row_rests[row]
        for i in range(np.uint64(start), np.uint64(stop)):
            total += values[i] * column_scales[np.uint32(columns[i])]
        scale = 1 / total
        row_scales[row] = scale
        for i in range(np.uint64(start), np.uint64(stop)):
            column_totals[np.uint32(columns[i])] += values[i] * scale
        start = stop
