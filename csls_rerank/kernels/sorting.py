"""Cosines as int64 keys that sort best first, with ties going to the earlier column."""

import numpy as np

from .codes import SCALE
from .compiling import (
    Floats,
    IntCubeOut,
    IntMatrix,
    IntMatrixOut,
    Ints,
    Matrix,
    MatrixOut,
    kernel,
    step,
)
from .scan import open_listed
from .screen import HALF_PENALTY, Bench, multiply_floats
from .tiles import PANEL
from .topk import ADDRESS, PENALISED, PLAIN


@step
def _ordered(bits: int) -> int:
    """A float32's bits to an integer that rises with the float, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@kernel
def cosine_keys(
    units: Matrix, vectors: Matrix, columns: Ints, penalties: Floats, bench: Bench, keys: IntCubeOut
) -> None:
    """`keys` is (kind, row, place in `columns`), for at most one group of rows."""
    members, terms = bench.members[: len(units)], bench.terms
    for row in range(len(units)):
        members[row] = row
    for first in range(0, len(columns), PANEL):
        listed = columns[first : first + PANEL]
        open_listed(bench, vectors, listed, penalties)
        multiply_floats(units, members, bench.places[ADDRESS], len(listed), terms, bench.products)
        for row in range(len(units)):
            plain, penalised = keys[PLAIN, row, first:], keys[PENALISED, row, first:]
            for lane in range(len(listed)):
                value = np.float32(bench.products[row, lane] * terms[SCALE, lane] + np.float32(0))
                less = np.float32(value - terms[HALF_PENALTY, lane])
                plain[lane] = ~_ordered(np.int64(value.view(np.int32))) << 32 | first + lane
                penalised[lane] = ~_ordered(np.int64(less.view(np.int32))) << 32 | first + lane


@kernel
def read_keys(keys: IntMatrix, columns: Ints, values: MatrixOut, found: IntMatrixOut) -> None:
    for row in range(len(values)):
        for i in range(values.shape[1]):
            values[row, i], found[row, i] = -np.inf, -1
            if i < len(columns):
                values[row, i] = np.int32(_ordered(~(keys[row, i] >> 32))).view(np.float32)
                found[row, i] = columns[keys[row, i] & 0xFFFFFFFF]
