"""A shift, a low-rank change and a rescaling, fused. A row's bits do not depend on its batch."""

import numpy as np

from .compiling import CubeOut, Floats, FloatsOut, Matrix, MatrixOut, per_query_kernel
from .projection import project_rows
from .simd import dot_and_square

_NO_DIRECTION = 1e-5  # a shorter result is mostly rounding


@per_query_kernel
def map_rows(
    units: Matrix,
    shift: Floats,
    down: CubeOut,
    up: CubeOut,
    inner: MatrixOut,
    change: MatrixOut,
    out: MatrixOut,
    lengths: FloatsOut,
) -> None:
    """With x = row - shift: x + x @ down @ up, as a unit row and, if wanted, its length.

    `inner` and `change` are scratch for a few rows. A row that maps to nothing stays as it was.
    """
    count, d = units.shape
    first = 0
    while first < count:
        rows = out[first : first + len(inner)]
        for i in range(len(rows)):
            for j in range(d):
                rows[i, j] = units[first + i, j] - shift[j]
        project_rows(rows, down, inner)
        project_rows(inner[: len(rows)], up, change)
        for i in range(len(rows)):
            for j in range(d):
                rows[i, j] += change[i, j]
            length = np.sqrt(dot_and_square(rows, i * d, rows, i * d, d)[0])
            if len(lengths):
                lengths[first + i] = length
            if length > _NO_DIRECTION:
                inverse = np.float32(1) / length
                for j in range(d):
                    rows[i, j] *= inverse
            else:
                for j in range(d):
                    rows[i, j] = units[first + i, j]
        first += len(rows)
