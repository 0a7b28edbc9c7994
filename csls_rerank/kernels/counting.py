"""Counts behind the retrieval metrics."""

import numpy as np

from .compiling import IntMatrix, IntMatrixOut, Ints, IntsOut, Matrix, kernel, step

_TIE = np.float32(2e-6)  # scores this close may differ only by rounding


@kernel
def count_found(ids: IntMatrix, gold: IntMatrix, k: int) -> int:
    """Rows whose first k ids hold the row's one gold id, or -1 if a gold id is padding."""
    count = 0
    for row in range(len(ids)):
        answer, found = gold[row, 0], False
        if answer < 0:
            return -1
        for i in range(k):
            found |= ids[row, i] == answer
        count += found
    return count


@kernel
def rank_answers(
    ids: Ints, list_starts: Ints, answers: Ints, answer_starts: Ints, ranks: IntsOut
) -> None:
    """Writes each answer's first place in its query's list. A query's answers are ascending."""
    for query in range(len(list_starts) - 1):
        first, end = answer_starts[query], answer_starts[query + 1]
        for place in range(list_starts[query], list_starts[query + 1]):
            low, high = first, end
            while low < high:
                middle = (low + high) // 2
                if answers[middle] < ids[place]:
                    low = middle + 1
                else:
                    high = middle
            if low < end and answers[low] == ids[place] and not ranks[low]:
                ranks[low] = place - list_starts[query] + 1


@kernel
def count_mutual(forward: IntMatrix, backward: IntMatrix) -> int:
    """Rows that are the best match of their own best match."""
    mutual = 0
    for row in range(len(forward)):
        best = forward[row, 0]
        mutual += best >= 0 and backward[best, 0] == row
    return mutual


@kernel
def count_better(
    cosines: Matrix, penalties: Matrix, bars: Matrix, answers: IntMatrix, counts: IntMatrixOut
) -> None:
    """For each set of penalties and each query, adds the columns that rank before its answer.

    `bars` holds the answers' scores. As in a search, a tie goes to the earlier column.
    """
    width = cosines.shape[1]
    for query in range(len(cosines)):
        for method in range(len(penalties)):
            split = min(max(answers[method, query], 0), width)
            after = min(max(answers[method, query] + 1, 0), width)
            row, offsets, bar = cosines[query], penalties[method], bars[method, query]
            counts[method, query] += _count_above(row[:split], offsets, bar - _TIE)
            counts[method, query] += _count_above(row[after:], offsets[after:], bar + _TIE)


@step
def _count_above(cosines: np.ndarray, penalties: np.ndarray, bar: np.float32) -> int:
    count = np.int32(0)
    for column in range(len(cosines)):
        count = np.int32(count + (np.float32(2) * cosines[column] - penalties[column] > bar))
    return count
