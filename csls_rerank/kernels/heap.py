"""The best few (value, tag) pairs, as a fixed-size heap with the worst at the root.

Of equal values the lower tag wins, so a result never depends on the order of arrival.
"""

import numpy as np

from .compiling import rare_step, step


@step
def beats(value: np.float32, tag: int, other: np.float32, other_tag: int) -> bool:
    return (value > other) | ((value == other) & (tag < other_tag))


@step
def clear(values: np.ndarray, tags: np.ndarray, size: int) -> None:
    for i in range(size):
        values[i] = -np.inf
        tags[i] = -1


@step
def replace_worst(
    values: np.ndarray, tags: np.ndarray, size: int, value: np.float32, tag: int
) -> None:
    # Unsigned positions spare numba's handling of negative indices.
    one, end = np.uint64(1), np.uint64(size)
    node, child = np.uint64(0), one
    while child < end:
        right = min(child + one, end - one)
        child += np.uint64(beats(values[child], tags[child], values[right], tags[right]))
        if not beats(value, tag, values[child], tags[child]):
            break
        values[node], tags[node] = values[child], tags[child]
        node = child
        child = node + node + one
    values[node], tags[node] = value, tag


@step
def keep(values: np.ndarray, tags: np.ndarray, size: int, value: np.float32, tag: int) -> None:
    if beats(value, tag, values[0], tags[0]):
        replace_worst(values, tags, size, value, tag)


@rare_step
def sort_best_first(values: np.ndarray, tags: np.ndarray, size: int) -> None:
    for last in range(size - 1, 0, -1):
        value, tag = values[last], tags[last]
        values[last], tags[last] = values[0], tags[0]
        replace_worst(values, tags, last, value, tag)
