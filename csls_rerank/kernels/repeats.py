"""Finding repeated unit vectors without comparing every pair.

The rows that are kept form a k-d tree on a few random projections. Each node halves its cell,
wherever its own row lies, so no order of the rows can make the tree deep.
"""

from typing import NamedTuple

import numpy as np

from .compiling import (
    FloatsOut,
    IntMatrixOut,
    IntsOut,
    Matrix,
    MatrixOut,
    kernel,
    step,
    vector_step,
)
from .simd import dot_and_square

SAME_DISTANCE_SQUARED = 2e-5  # cosine above 0.99999
AXES = 8
_MAX_DEPTH = 24 * AXES  # where float32 can halve a cell no more
_MAX_VISITS = 256  # more than the depth, so a search with no reach always ends
_NEW, _CROWDED = -1, -2


class Tree(NamedTuple):
    """Row 0 is the root."""

    points: MatrixOut  # each row's projections
    children: IntMatrixOut  # each row's lower and upper child, or 0
    splits: FloatsOut  # on axis depth % AXES
    bounds: MatrixOut  # of the root's cell: the low corner, then the high one
    cell: MatrixOut  # scratch, of the same shape
    waiting: IntMatrixOut  # scratch: nodes to visit, and their depths

    @staticmethod
    def empty(points: np.ndarray) -> "Tree":
        bounds = np.stack([points.min(axis=0), points.max(axis=0)])
        children, splits = np.zeros((len(points), 2), np.int64), np.empty(len(points), np.float32)
        waiting = np.empty((_MAX_VISITS + 2, 2), np.int64)
        return Tree(points, children, splits, bounds, bounds.copy(), waiting)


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


@step
def _look_up(units: np.ndarray, tree: Tree, row: int, reach: np.float32) -> int:
    """The kept row that this one repeats, among those within `reach` on every axis."""
    points, waiting, count = tree.points, tree.waiting, 1
    waiting[0, 0] = waiting[0, 1] = 0
    for _ in range(_MAX_VISITS):
        count -= 1
        node, depth = waiting[count, 0], waiting[count, 1]
        near = True
        for axis in range(AXES):
            near &= abs(points[node, axis] - points[row, axis]) <= reach
        if near and _distance_squared(units[row], units[node]) < SAME_DISTANCE_SQUARED:
            return node
        gap = points[row, depth % AXES] - tree.splits[node]
        for side in range(2):
            if tree.children[node, side] and (gap >= -reach if side else gap < reach):
                waiting[count, 0], waiting[count, 1] = tree.children[node, side], depth + 1
                count += 1
        if not count:
            return _NEW
    return _CROWDED


@step
def _insert(tree: Tree, row: int) -> None:
    cell, node = tree.cell, 0
    for axis in range(AXES):
        cell[0, axis], cell[1, axis] = tree.bounds[0, axis], tree.bounds[1, axis]
    for depth in range(_MAX_DEPTH):
        axis = depth % AXES
        if node == row:
            tree.splits[row] = (cell[0, axis] + cell[1, axis]) / 2
            return
        side = int(tree.points[row, axis] >= tree.splits[node])
        cell[1 - side, axis] = tree.splits[node]
        if not tree.children[node, side] and depth < _MAX_DEPTH - 1:
            tree.children[node, side] = row
        node = tree.children[node, side]


@kernel
def count_repeats(units: Matrix, tree: Tree, reach: float, copies: IntsOut) -> None:
    """Counts each row for the earlier, kept row that it repeats, or else for itself.

    In a crowd the reach shrinks until few rows lie within it, which bounds the work a row.
    """
    _insert(tree, 0)
    copies[0] = 1
    for row in range(1, len(units)):
        found, within = _CROWDED, reach
        while found == _CROWDED:
            found = _look_up(units, tree, row, within)
            within *= np.float32(0.25)
        copies[row if found == _NEW else found] += 1
        if found == _NEW:
            _insert(tree, row)
