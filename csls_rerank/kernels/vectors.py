"""Lengths and float32 cosines."""

import numpy as np

from .compiling import FloatsOut, IntMatrix, Matrix, MatrixOut, kernel, step
from .simd import dot_and_square, prefetch

# Squared lengths outside this range lose digits in float32.
SAFE_SQUARES = (1e-24, 1e24)


@step
def inverse_length(square: np.float32) -> np.float32:
    """0 for a zero vector, whose cosines are then 0."""
    return np.float32(1) / np.sqrt(square) if square > 0 else np.float32(0)


@step
def cosine(units: np.ndarray, row: int, vectors: np.ndarray, column: int) -> np.float32:
    """Between a unit vector and a vector of any safe length."""
    d = units.shape[1]
    dot, square = dot_and_square(units, row * d, vectors, column * d, d)
    return dot * inverse_length(square)


@step
def prefetch_row(matrix: np.ndarray, row: int) -> None:
    width = matrix.shape[1]
    position = 0
    while position < width:
        prefetch(matrix, row * width + position)
        position += 64 // matrix.itemsize
    prefetch(matrix, (row + 1) * width - 1)


@kernel
def normalise(vectors: Matrix, units: MatrixOut, lengths: FloatsOut) -> int:
    """Fills the outputs that are not empty. Returns the first row of unsafe length, or -1."""
    d = vectors.shape[1]
    for row in range(len(vectors)):
        square = dot_and_square(vectors, row * d, vectors, row * d, d)[0]
        if not SAFE_SQUARES[0] < square < SAFE_SQUARES[1]:
            return row
        length = np.sqrt(square)
        if len(lengths):
            lengths[row] = length
        if len(units):
            inverse = np.float32(1) / length
            for j in range(d):
                units[row, j] = vectors[row, j] * inverse
    return -1


@kernel
def listed_cosines(
    queries: Matrix, rows: IntMatrix, vectors: Matrix, first_row: int, cosines: MatrixOut
) -> None:
    """Each query against its listed rows, for those that `vectors` (from `first_row`) holds."""
    depth = rows.shape[1]
    for query in range(len(queries)):
        for i in range(depth):
            ahead = rows[query, min(i + 3, depth - 1)] - first_row
            if 0 <= ahead < len(vectors):
                prefetch_row(vectors, ahead)
            row = rows[query, i] - first_row
            if 0 <= row < len(vectors):
                cosines[query, i] = cosine(queries, query, vectors, row)
