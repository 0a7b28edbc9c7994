"""Choosing a method from labelled queries."""

import numpy as np
import oracle
import pytest

from csls_rerank import Cosine, CSLSIndex, compute_penalties, evaluate, tune


@pytest.fixture(scope="module")
def split(real):
    """Stored answers, their queries, and a reference of other queries."""
    half, other = np.array_split(np.random.default_rng(0).permutation(len(real["en"])), 2)
    return real["en"][half], real["bn"][half], real["bn"][other]


def ranks_of(scores, gold):
    best = np.array([row[answers].max() for row, answers in zip(scores, gold, strict=True)])
    return (scores > best[:, None] + 1e-6).sum(axis=1) + 1


def test_tune_beats_csls_on_unseen_queries(split):
    stored, queries, reference = split
    report = tune(stored, reference, queries[:300], np.arange(300))
    matrix, gold = 2 * oracle.cosines(queries, stored), np.arange(974)[:, None]
    for trial in report.trials:
        ranks = ranks_of(
            matrix[:300] - compute_penalties(stored, reference, trial.method), gold[:300]
        )
        assert trial.mrr == pytest.approx((1 / ranks).mean(), abs=0.006)
    chosen, csls = (
        (ranks_of((matrix - penalties)[300:], gold[300:]) == 1).mean()
        for penalties in (
            compute_penalties(stored, reference, report.method),
            oracle.csls_penalties(stored, reference),
        )
    )
    assert chosen > csls
    assert report.metrics["recall@1"].low > 0


def test_tune_does_no_harm_on_a_skewed_log(real, random):
    popular = random.choice(len(real["en"]), 190, replace=False)
    log = np.vstack([real["hi"][popular], real["ar"][popular]])
    queries = oracle.unit(real["hi"][popular] + real["ar"][popular])
    report = tune(real["en"], log, queries[:100], popular[:100])
    unseen = evaluate(
        CSLSIndex.build(real["en"], log, method=report.method), queries[100:], popular[100:]
    )
    assert unseen.metrics["recall@1"].gain >= -0.01
    assert min(trial.recall_at_1 for trial in report.trials) < report.trials[0].recall_at_1 - 0.05


def test_tune_reports_no_gain_on_random_labels(split, random):
    stored, queries, reference = split
    report = tune(stored[:30], reference, queries[:300], random.integers(30, size=300))
    assert report.metrics["recall@1"].low <= 0
    assert tune(stored, reference, stored[:300], np.arange(300)).method == Cosine()


def test_tune_breaks_ties_as_a_search_does(real):
    stored, reference = np.repeat(real["en"][:150], 2, axis=0), real["hi"][200:400]
    queries, gold = np.repeat(real["ar"][:150], 2, axis=0), np.arange(300)
    searched = evaluate(CSLSIndex.build(stored, reference), queries, gold).metrics
    tuned = tune(stored, reference, queries, gold).metrics
    for name in ("recall@1", "recall@5"):
        assert 0.1 < tuned[name].cosine == searched[name].cosine
