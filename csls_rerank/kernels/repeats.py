"""Finding repeated unit vectors without comparing every pair."""

import numpy as np

from .compiling import Doubles, FlagsOut, Ints, Matrix, MatrixOut, kernel, vector_step
from .simd import dot_and_square

SAME_DISTANCE_SQUARED = 2e-5  # cosine above 0.99999
CELL_SPACING = 4.0  # more than any projection spans, so cells do not overlap in the sort key


@kernel
def project(units: Matrix, directions: Matrix, projections: MatrixOut) -> None:
    d = units.shape[1]
    for row in range(len(units)):
        for axis in range(len(directions)):
            projections[row, axis] = dot_and_square(units, row * d, directions, axis * d, d)[0]


@vector_step
def _distance_squared(a: np.ndarray, b: np.ndarray) -> np.float32:
    total = np.float32(0)
    for j in range(len(a)):
        total += (a[j] - b[j]) * (a[j] - b[j])
    return total


@kernel
def mark_repeats(
    units: Matrix,
    order: Ints,
    places: Ints,
    keys: Doubles,
    projections: Matrix,
    window_starts: Ints,
    reach: float,
    repeated: FlagsOut,
) -> None:
    """Each row that is kept, in order, marks its later repeats.

    `keys`, `projections` and `window_starts` (three a row) are sorted by cell, as `order`
    lists the rows; `places` is its inverse. Repeats lie within `reach` on every projection.
    """
    count = len(units)
    for row in range(count):
        if repeated[row]:
            continue
        place = places[row]
        for cell in range(3):
            other = window_starts[cell * count + place]
            end = keys[place] + (cell - 1) * CELL_SPACING + reach
            while other < count and keys[other] <= end:
                near = order[other] > row
                for axis in range(projections.shape[1]):
                    near &= abs(projections[other, axis] - projections[place, axis]) <= reach
                if near:
                    distance = _distance_squared(units[row], units[order[other]])
                    repeated[order[other]] |= distance < SAME_DISTANCE_SQUARED
                other += 1
