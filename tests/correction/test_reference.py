"""Dropping repeats."""

import numpy as np
import oracle
import pytest

from csls_rerank.correction.reference import repeated_rows
from csls_rerank.kernels import repeats


def crowd(random, count, d=64):
    """Rows three times too far apart to be repeats."""
    return oracle.unit(1 + 0.01 * random.standard_normal((count, d))).astype(np.float32)


def test_copies_are_found_in_a_crowd_and_nothing_else_is(random):
    rows = crowd(random, 5000)
    copies = oracle.unit(rows[::5] + 1e-5 * random.standard_normal((1000, 64)))
    marked = repeated_rows(np.vstack([rows, copies, rows[:50]], dtype=np.float32))
    np.testing.assert_array_equal(np.flatnonzero(marked), np.arange(5000, 6050))


def test_a_slow_drift_keeps_the_rows_that_the_definition_keeps(random):
    rows = oracle.unit(1 + np.cumsum(0.002 * random.standard_normal((1500, 16)), axis=0))
    rows = rows.astype(np.float32)
    np.testing.assert_array_equal(rows[~repeated_rows(rows)], oracle.distinct(rows))


@pytest.mark.parametrize("ordered", [False, True])
def test_the_tree_stays_shallow(random, ordered):
    points = random.standard_normal((4000, repeats.AXES)).astype(np.float32)
    tree = repeats.Tree.empty(np.sort(points, axis=0) if ordered else points)
    repeats.count_repeats(crowd(random, 4000), tree, 1e-3, np.zeros(4000, np.int64))
    level, sizes = np.zeros(1, int), []
    while len(level):
        sizes.append(len(level))
        level = tree.children[level][tree.children[level] > 0]
    assert sum(sizes) == 4000
    assert len(sizes) < 80
