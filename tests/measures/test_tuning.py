"""Choosing a method from labelled queries."""

import numpy as np
import oracle
import pytest
import pytrec_eval

from csls_rerank import (
    CSLS,
    Correction,
    Cosine,
    CSLSIndex,
    InvertedSoftmax,
    RobustCSLS,
    evaluate,
    tune,
)
from csls_rerank.correction import blocks
from csls_rerank.correction.clicks import as_clicks
from csls_rerank.correction.methods import METHODS
from csls_rerank.correction.reference import as_reference
from csls_rerank.measures import tuning
from csls_rerank.measures.gold import read_gold


@pytest.fixture(scope="module")
def split(real):
    """Stored answers, their queries, and a reference of other queries."""
    half, other = np.array_split(np.random.default_rng(0).permutation(len(real["en"])), 2)
    return real["en"][half], real["bn"][half], real["bn"][other]


def ranks_of(scores, gold):
    best = np.array([row[answers].max() for row, answers in zip(scores, gold, strict=True)])
    return (scores > best[:, None] + 1e-6).sum(axis=1) + 1


def dense_scores(stored, reference, queries, method, ids=None, clicks=None):
    correction = Correction.fit(stored, reference, ids, method, clicks=clicks)
    ids = np.arange(len(stored)) if ids is None else ids
    cosines = oracle.cosines(correction.queries(queries), stored)
    return 2 * cosines - correction.penalties(stored, ids)


def test_tune_beats_csls_on_unseen_queries(split):
    stored, queries, reference = split
    report, gold = tune(stored, reference, queries[:300], np.arange(300)), np.arange(974)[:, None]
    assert {type(trial.method) for trial in report.trials} == set(METHODS.values())
    assert len({getattr(trial.method, "whitening", 1) for trial in report.trials}) > 1
    found = {}
    for trial in report.trials:
        found[trial.method] = ranks_of(dense_scores(stored, reference, queries, trial.method), gold)
        assert trial.mrr == pytest.approx((1 / found[trial.method][:300]).mean(), abs=0.006)
    assert (found[report.method][300:] == 1).mean() > (found[CSLS()][300:] == 1).mean()
    assert report.metrics["success@1"].low > 0
    assert report.gain == report.metrics["success@1"].gain


@pytest.mark.parametrize(
    ("metric", "theirs"),
    [("ndcg@10", "ndcg_cut_10"), ("Recall@20", "recall_20"), ("success@5", "success_5")],
)
def test_trials_score_as_trec_eval_does(split, random, monkeypatch, metric, theirs):
    monkeypatch.setattr(blocks, "block_rows", lambda d: 128)
    stored, queries, reference = split[0][:300], split[1][:60], split[2][:300]
    near = np.argsort(-oracle.cosines(stored[:60], stored), axis=1)
    gold = [{int(i): int(random.integers(1, 4)) for i in near[q, : 1 + q % 25]} for q in range(60)]
    report = tune(stored, reference, queries, gold, metric=metric)
    qrels = {str(q): {str(i): grade for i, grade in row.items()} for q, row in enumerate(gold)}
    evaluator = pytrec_eval.RelevanceEvaluator(qrels, {theirs})
    for trial in [each for each in report.trials if not each.method.couples][::3]:
        scores = dense_scores(stored, reference, queries, trial.method)
        run = {str(q): {str(i): s for i, s in enumerate(row)} for q, row in enumerate(scores)}
        expected = np.mean([each[theirs] for each in evaluator.evaluate(run).values()])
        assert trial.score == pytest.approx(expected, abs=1e-4)


def test_the_metric_decides(random):
    """One setting is always second; another is first half of the time, and else far down."""
    ranks = np.stack([np.full(200, 30.0), np.full(200, 2.0), np.tile([1.0, 900], 100)])
    gold, methods = read_gold(np.arange(200), 200), [Cosine(), CSLS(1), CSLS(2)]
    chosen = [
        tuning._report(methods, ranks, gold, metric, 0, True).method
        for metric in ("success@1", "success@5", "ndcg@10")
    ]
    assert chosen == [CSLS(2), CSLS(1), CSLS(1)]


def test_zero_vectors_are_never_found(split):
    stored, queries, reference = split[0][:200], split[1][:50], split[2][:200]
    clean = tune(stored, reference, queries, np.arange(50))
    blank = np.insert(stored, [0, 0], 0, axis=0)
    found = tune(blank, reference, queries, [[0, row + 2] for row in range(50)])
    assert [t.mrr for t in found.trials] == pytest.approx([t.mrr for t in clean.trials])


@pytest.mark.parametrize("case", ["log", "self", "clicks"])
def test_an_index_is_offered_only_what_it_can_keep(split, case):
    stored, queries, log = split[0][:300], split[1][:100], split[2][:300]
    ids, log = 10**15 - 3 * np.arange(300), "self" if case == "self" else log
    clicks = (split[1][100:300], ids[100:]) if case == "clicks" else None
    report = tuning.tune_stored(
        blocks.array_source(stored), ids, as_reference(log, None), as_clicks(clicks, None),
        queries, ids[:100], running=blocks.Running(),
    )  # fmt: skip
    kinds = {Cosine, RobustCSLS} | ({CSLS, InvertedSoftmax} if case == "log" else set())
    assert {type(trial.method) for trial in report.trials} == kinds
    assert clicks is None or type(report.method) is RobustCSLS
    scores = dense_scores(stored, log, queries, report.trials[1].method, ids, clicks)
    expected = 1 / ranks_of(scores, np.arange(100)[:, None])
    assert report.trials[1].mrr == pytest.approx(expected.mean(), abs=1e-3)


def test_bad_input_names_its_cause(split):
    stored, queries, reference = split
    for arguments, options, message in [
        ((queries[:20], np.arange(20) + 960), {}, "row 14 holds 974"),
        ((queries[:9], np.arange(9)), {}, "at least 10"),
        ((queries[:20], np.arange(20)), {"metric": "map"}, "metric must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            tune(stored, reference, *arguments, **options)


def test_tune_does_no_harm_on_a_skewed_log(real, random):
    popular = random.choice(len(real["en"]), 190, replace=False)
    log = np.vstack([real["hi"][popular], real["ar"][popular]])
    queries = oracle.unit(real["hi"][popular] + real["ar"][popular])
    report = tune(real["en"], log, queries[:100], popular[:100])
    unseen = evaluate(
        CSLSIndex.build(real["en"], log, method=report.method), queries[100:], popular[100:]
    )
    assert unseen.metrics["recall@1"].gain >= -0.01
    assert min(trial.recall_at_1 for trial in report.trials) < report.trials[0].recall_at_1 - 0.03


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
