"""The other methods, matching, re-ranking and the metrics."""

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csls_rerank import (
    CSLS,
    CSLSIndex,
    InvertedSoftmax,
    Sinkhorn,
    compute_penalties,
    rerank,
)
from csls_rerank.correction import sinkhorn


def recall_at_1(matrix, penalties):
    return ((2 * matrix - penalties).argmax(axis=1) == np.arange(len(matrix))).mean()


def test_weight_scales_the_penalty(real):
    expected = 1.5 * oracle.csls_penalties(real["en"], real["hi"], 4)
    result = CSLSIndex.build(real["en"], real["hi"], method=CSLS(4, 1.5)).search(real["ar"][:50])
    oracle.assert_exact(result, oracle.scores(real["ar"][:50], real["en"], expected, 4))


@pytest.mark.parametrize("temperature", [1e-4, 0.02, 1.0])
@pytest.mark.parametrize("own", [False, True])
def test_inverted_softmax(real, temperature, own):
    stored, reference = real["en"][:777], "self" if own else real["bn"]
    expected = 2 * oracle.soft_maximum(oracle.to_reference(stored, reference), temperature)
    result = CSLSIndex.build(stored, reference, method=InvertedSoftmax(temperature)).search(
        real["hi"][:50]
    )
    oracle.assert_exact(result, oracle.scores(real["hi"][:50], stored, expected))


@pytest.mark.parametrize("shape", [(300, 300), (40, 700), (700, 40), (1, 5), (5, 1), (200, "self")])
def test_sinkhorn_penalties(real, shape):
    stored = real["en"][: shape[0]]
    reference = "self" if shape[1] == "self" else real["hi"][: shape[1]]
    expected = oracle.sinkhorn(oracle.to_reference(stored, reference), 0.08)[0]
    assert np.ptp(compute_penalties(stored, reference, Sinkhorn(0.08)) - expected) < 3e-3


@pytest.mark.parametrize(("source", "temperature"), [("bn", 0.02), ("hi", 0.02), ("hi", 0.005)])
def test_sinkhorn_recall_as_on_large_inputs(real, path, monkeypatch, source, temperature):
    monkeypatch.setattr(sinkhorn, "_EXACT_PAIRS", 0)
    stored, queries = real["en"][:1200], real[source][:1200]
    matrix = oracle.cosines(queries, stored)
    expected = oracle.sinkhorn(oracle.to_reference(stored, queries), temperature, 600)[0]
    found = compute_penalties(stored, queries, Sinkhorn(temperature))
    assert abs(recall_at_1(matrix, found) - recall_at_1(matrix, expected)) <= 0.0051


@pytest.mark.parametrize(
    ("topics", "rows", "temperature", "large"),
    [(2, 800, 0.05, False), (3, 1200, 0.01, False), (2, 800, 0.05, True)],
)
def test_sinkhorn_balances_separate_topics(random, monkeypatch, topics, rows, temperature, large):
    """The sides favour different topics, so some shares must cross a wide gap."""
    if large:
        monkeypatch.setattr(sinkhorn, "_EXACT_PAIRS", 0)
    stored, reference = (
        np.eye(64)[np.arange(rows) % topics * (np.arange(rows) >= extra)]
        + 0.04 * random.standard_normal((rows, 64))
        for extra in (0, 60)
    )
    penalties = compute_penalties(stored, reference, Sinkhorn(temperature))
    shares = np.exp((oracle.cosines(reference, stored) - penalties / 2) / temperature)
    drawn = (shares / shares.sum(axis=1, keepdims=True)).sum(axis=0)
    assert np.abs(drawn - 1).mean() < (0.02 if large else 0.003)


@pytest.mark.parametrize("temperature", [0.02, 1e-4])
def test_sinkhorn_says_when_it_stops_unbalanced(real, monkeypatch, temperature):
    monkeypatch.setattr(sinkhorn, "_MAX_PASSES", 2)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        compute_penalties(real["en"][:500], real["hi"][:500], Sinkhorn(temperature))


def test_sinkhorn_is_stable_when_very_cold(real):
    stored, queries = real["en"][:500], real["hi"][:500]
    matrix, found = (
        oracle.cosines(queries, stored),
        compute_penalties(stored, queries, Sinkhorn(1e-4)),
    )
    assert recall_at_1(matrix, found) > recall_at_1(matrix, 0) + 0.05


@pytest.mark.parametrize("method", [Sinkhorn(), InvertedSoftmax()], ids=str)
def test_the_default_temperature_follows_the_scale(real, method):
    """One shared coordinate turns each cosine c into 0.8 + 0.2 c."""
    sides = real["en"][:800], real["hi"][:800]
    squeezed = [np.c_[side, np.full(800, 2.0)] for side in sides]
    assert (
        np.ptp(compute_penalties(*squeezed, method) - 0.2 * compute_penalties(*sides, method))
        < 2e-3
    )


def test_default_sinkhorn_gains_far_more_than_csls_on_translations(real):
    gains = []
    for source, target in [("en", "bn"), ("en", "hi"), ("en", "ar"), ("hi", "bn")]:
        for a, b in ((real[source], real[target]), (real[target], real[source])):
            matrix = oracle.cosines(a, b)
            found = [recall_at_1(matrix, compute_penalties(b, a, m)) for m in (CSLS(), Sinkhorn())]
            gains.append(np.array(found) - recall_at_1(matrix, 0))
    csls, stronger = np.mean(gains, axis=0)
    assert stronger > 2.5 * csls > 0


@given(
    depth=st.integers(1, 60),
    k=st.integers(1, 70),
    padding=st.integers(0, 5),
    seed=st.integers(0, 99),
)
def test_rerank(depth, k, padding, seed):
    random = np.random.default_rng(seed)
    cosines, penalties = random.uniform(-1, 1, (2, 4, depth))
    ids = 2**61 + random.permutation(depth)
    expected = 2 * cosines - oracle.top(cosines, 10).mean(axis=1, keepdims=True) - penalties
    order = random.permutation(depth + padding)
    given = [
        np.pad(array, ((0, 0), (0, padding)), constant_values=fill)[:, order]
        for array, fill in ((cosines, -3.4e38), (np.tile(ids, (4, 1)), -1), (penalties, np.nan))
    ]
    before = [array.copy() for array in given]
    oracle.assert_exact(rerank(*given, k), expected, ids)
    np.testing.assert_equal(given, before)


def test_rerank_edges():
    assert rerank([0.5, 0.4], [7, 8], [0.9, 0.1], 1).ids.tolist() == [[8]]
    assert rerank([], [], [], 2).ids.tolist() == [[-1, -1]]
    for arguments, message in [
        (([0.5], [7], [0.1, 0.2]), "one shape"),
        (([np.nan], [7], [0.1]), "cosines: row 0"),
        (([37.0], [7], [0.1]), "not distances"),
        (([0.5], [7], [np.inf]), "penalties: row 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            rerank(*arguments, 1)
