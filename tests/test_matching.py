"""Mutual best pairs."""

import math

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
    Matches,
    Sinkhorn,
    match,
)
from csls_rerank.correction.methods import METHODS
from csls_rerank.measures import thresholds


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
    expected = dense_match(oracle.cosines(source, target), method)
    if twins:
        source, target = (np.vstack([side, side[:7], side[:3]]) for side in (source, target))
    found = match(source, target, method)
    assert (found.source.tolist(), found.target.tolist()) == tuple(
        side.tolist() for side in expected
    )


def test_match_scores_and_threshold(real):
    source, target = oracle.distinct(real["bn"]), oracle.distinct(real["en"][:1500])
    matrix, found = oracle.cosines(source, target), match(source, target, CSLS())
    expected = oracle.scores(source, target, oracle.top(matrix.T, 10).mean(axis=1))
    np.testing.assert_allclose(found.scores, expected[found.source, found.target], atol=1e-5)
    kept = match(source, target, CSLS(), threshold=0.05)
    assert 0 < len(kept.source) < len(found.source)
    np.testing.assert_array_equal(kept.source, found.source[found.scores >= 0.05])
    assert match(source[:0], target).source.shape == (0,)


def test_match_with_sinkhorn(real):
    source, target = oracle.distinct(real["hi"][:900]), oracle.distinct(real["en"][:700])
    found = set(zip(*match(source, target, Sinkhorn(0.03))[:2], strict=True))
    expected = set(zip(*dense_match(oracle.cosines(source, target), Sinkhorn(0.03)), strict=True))
    assert len(found ^ expected) <= 0.02 * len(expected)


@pytest.mark.parametrize("method", [kind() for kind in METHODS.values()], ids=str)
def test_repeats_and_zero_vectors_change_nothing(real, random, method):
    sides = real["hi"][:400], real["en"][:400]
    rows = np.r_[0, np.arange(400).repeat(np.where(np.arange(400) % 8, 1, 11))]
    messy = [side[rows] + 1e-6 * random.standard_normal((len(rows), 384)) for side in sides]
    messy[0][0] = messy[1][0] = 0
    clean, found = match(*sides, method), match(*messy, method)
    firsts = 1 + np.searchsorted(rows[1:], np.arange(400))
    np.testing.assert_array_equal(found[:2], firsts[np.array(clean[:2])])
    np.testing.assert_allclose(found.scores, clean.scores, atol=1e-3)


@pytest.mark.parametrize("method", [kind() for kind in METHODS.values()], ids=str)
def test_tiny_lists(method):
    rows = np.eye(3)
    assert match(rows[:1], rows[:1], method).target.tolist() == [0]
    assert match(rows, rows[::-1], method).target.tolist() == [2, 1, 0]
    assert match(0 * rows, rows, method).target.tolist() == []
    assert match([], rows, method).target.tolist() == []
    np.testing.assert_array_equal(rows, np.eye(3))


def best_f1(found, partnered):
    right = (found.source == found.target) & (found.source < partnered)
    hits = right[np.argsort(-found.scores)].cumsum()
    return (2 * hits / (np.arange(len(hits)) + 1 + partnered)).max()


@pytest.mark.parametrize("partnered", [480, 1200])
def test_the_default_mines_better_than_csls(real, random, partnered):
    rows, scores = random.permutation(1948), []
    for a, b in [("en", "bn"), ("en", "hi"), ("en", "ar"), ("hi", "bn")]:
        sides = real[a][rows[:1200]], real[b][np.r_[rows[:partnered], rows[1200:]][:1200]]
        scores.append([best_f1(match(*sides, *m), partnered) for m in ([Cosine()], [CSLS()], [])])
    cosine, csls, default = np.mean(scores, axis=0)
    assert default - cosine > 1.5 * (csls - cosine) > 0


def test_a_short_list_on_one_topic_finds_its_partners_either_way(real):
    """Its mean is its topic, which centring must not set against the long list."""
    rows = np.argsort(-real["en"] @ real["en"][7])
    short, long = real["hi"][rows[:150]], real["en"][rows]
    found, back = match(short, long), match(long, short)
    assert best_f1(found, 150) > best_f1(match(short, long, Cosine()), 150) + 0.02
    assert set(zip(*found[:2], strict=True)) == set(zip(back.target, back.source, strict=True))


def judged(scores, right):
    rows = np.arange(len(scores))
    return Matches(rows, rows, np.float32(scores)), {(i, i): each for i, each in enumerate(right)}


def test_the_binomial_tail(random):
    right = random.random(300) < 0.85
    expected = [
        sum(math.comb(n, wrong) * 0.2**wrong * 0.8 ** (n - wrong) for wrong in range(most + 1))
        for n, most in enumerate(np.cumsum(~right).tolist(), 1)
    ]
    np.testing.assert_allclose(thresholds._chance_of_as_good(right, 0.8), expected, atol=1e-10)


def test_a_threshold_keeps_its_promise(random):
    """A pair with score s is right with chance s ** 0.5."""
    found = []
    for _ in range(200):
        scores = random.random(300)
        pairs, labels = judged(scores, random.random(300) < scores**0.5)
        try:
            found.append(pairs.threshold_for(0.8, labels))
        except ValueError:
            found.append(0.999)
    found = np.array(found)
    precisions = 2 / 3 * (1 - found**1.5) / (1 - found)
    assert (precisions >= 0.8).mean() >= 0.9
    assert np.median(precisions) < 0.88


def test_a_few_right_labels_prove_nothing():
    pairs, labels = judged(np.arange(32), [True] * 32)
    with pytest.raises(ValueError, match="takes 33 right pairs"):
        pairs.threshold_for(0.9, labels)
    assert pairs.threshold_for(0.8, labels) == 0


def test_a_threshold_does_not_split_a_tie():
    pairs, labels = judged([2] * 40 + [1] * 60, [True] * 60 + [False] * 40)
    assert pairs.threshold_for(0.9, labels) == 2


def test_bad_labels():
    pairs, labels = judged([3, 2], [True, False])
    for arguments, message in [
        ((0.9, {(0, 1): True}), "not one of these"),
        ((0.9, {(0, 0): "no"}), "True or False"),
        ((0.9, [(0, 0)]), "must be a dict"),
        ((0.9, {}), "0 labels"),
        ((90, labels), "precision must be"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            pairs.threshold_for(*arguments)
