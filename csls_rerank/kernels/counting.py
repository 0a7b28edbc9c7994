"""Counts behind the retrieval metrics."""

import numpy as np

from .compiling import IntMatrix, IntMatrixOut, Matrix, kernel


@kernel
def count_recalled(ids: IntMatrix, gold: IntMatrix, k: int) -> int:
    """Rows whose first k ids hold one of the row's gold ids."""
    recalled = 0
    for row in range(len(ids)):
        found = False
        for answer in gold[row]:
            for i in range(k):
                found |= (ids[row, i] == answer) & (answer >= 0)
        recalled += found
    return recalled


@kernel
def count_mutual(forward: IntMatrix, backward: IntMatrix) -> int:
    """Rows that are the best match of their own best match."""
    mutual = 0
    for row in range(len(forward)):
        best = forward[row, 0]
        mutual += best >= 0 and backward[best, 0] == row
    return mutual


@kernel
def count_better(cosines: Matrix, penalties: Matrix, bars: Matrix, counts: IntMatrixOut) -> None:
    """For each set of penalties and each query, adds the columns that score above its bar."""
    for query in range(len(cosines)):
        for method in range(len(penalties)):
            bar, better = bars[method, query], np.int32(0)
            for column in range(cosines.shape[1]):
                score = np.float32(2) * cosines[query, column] - penalties[method, column]
                better = np.int32(better + (score > bar))
            counts[method, query] += better
