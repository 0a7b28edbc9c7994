"""Mutual best pairs."""

import numpy as np
import oracle
import pytest
from engines import clustered
from hypothesis import assume, given
from hypothesis import strategies as st

from csls_rerank import (
    CSLS,
    Cosine,
    InvertedSoftmax,
    Sinkhorn,
    match,
)


def dense_match(matrix, method):
    if method == Cosine():
        forward = backward = np.zeros(1)
    elif isinstance(method, CSLS):
        forward, backward = (
            method.weight * oracle.top(m, method.k).mean(1) for m in (matrix.T, matrix)
        )
    elif isinstance(method, InvertedSoftmax):
        forward, backward = (
            2 * oracle.soft_maximum(m, method.temperature) for m in (matrix.T, matrix)
        )
    else:
        backward, forward = oracle.sinkhorn(matrix, method.temperature, 500)
    best = (2 * matrix - forward).round(9).argmax(axis=1)
    back = (2 * matrix.T - backward).round(9).argmax(axis=1)
    sources = np.flatnonzero(back[best] == np.arange(len(matrix)))
    return sources, best[sources]


@pytest.mark.parametrize("method", [CSLS(), CSLS(2, 0.4), InvertedSoftmax(0.2), Cosine()], ids=str)
@given(
    rows=st.integers(1, 300),
    columns=st.integers(1, 300),
    seed=st.integers(0, 99),
    twins=st.booleans(),
)
def test_match_is_exact(path, method, rows, columns, seed, twins):
    # Against very few rows, a softmax ties every score to within rounding.
    assume(min(rows, columns) > 30 or not isinstance(method, InvertedSoftmax))
    source, target = clustered(rows, seed, shift=1), clustered(columns, seed + 100)
    if twins:
        source, target = (np.vstack([side, side[:7], side[:3]]) for side in (source, target))
    found = match(source, target, method)
    expected = dense_match(oracle.cosines(source, target), method)
    assert (found.source.tolist(), found.target.tolist()) == tuple(
        side.tolist() for side in expected
    )


def test_match_scores_and_threshold(real):
    source, target = real["bn"], real["en"][:1500]
    matrix, found = oracle.cosines(source, target), match(source, target)
    expected = oracle.scores(source, target, oracle.top(matrix.T, 10).mean(axis=1))
    np.testing.assert_allclose(found.scores, expected[found.source, found.target], atol=1e-5)
    kept = match(source, target, threshold=0.05)
    assert 0 < len(kept.source) < len(found.source)
    np.testing.assert_array_equal(kept.source, found.source[found.scores >= 0.05])
    assert match(source[:0], target).source.shape == (0,)


def test_match_with_sinkhorn(real):
    source, target = real["hi"][:900], real["en"][:700]
    found = set(zip(*match(source, target, Sinkhorn(0.03))[:2], strict=True))
    expected = set(zip(*dense_match(oracle.cosines(source, target), Sinkhorn(0.03)), strict=True))
    assert len(found ^ expected) <= 0.02 * len(expected)
