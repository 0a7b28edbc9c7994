"""The metrics against trec_eval, and `compare`."""

import uuid

import numpy as np
import pytest

from csls_rerank import compare, ndcg_at_k, recall_at_k, reciprocity, success_at_k

TREC_NAMES = {"success": "success_", "recall": "recall_", "ndcg": "ndcg_cut_", "mrr": "recip_rank"}


def trec_eval(qrels, run):
    """Each metric's value for each judged query; one without results scores 0."""
    pytrec_eval = pytest.importorskip("pytrec_eval")
    measures = {"success.1,3,10", "recall.1,3,10", "ndcg_cut.1,3,10", "recip_rank"}
    found = pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(run)

    def values(name):
        kind, _, k = name.partition("@")
        return np.array([found.get(query, {}).get(TREC_NAMES[kind] + k, 0) for query in qrels])

    return values


def as_run(lists):
    return {str(q): {str(i): -float(n) for n, i in enumerate(row)} for q, row in enumerate(lists)}


def as_qrels(gold):
    return {str(q): {str(i): grade for i, grade in row.items()} for q, row in enumerate(gold)}


@pytest.fixture
def gold(random):
    """Up to 15 judged ids a query, some of them wrong, and for some queries all."""
    judged = (random.choice(30, random.integers(1, 16), replace=False) for _ in range(200))
    return [{int(i): int(random.integers(-1, 4)) for i in ids} for ids in judged]


def test_functions_agree_with_trec_eval(gold, random):
    ids = np.array([random.permutation(30)[:10] for _ in gold])
    expected = trec_eval(as_qrels(gold), as_run(ids))
    for kind, function in {
        "success": success_at_k,
        "recall": recall_at_k,
        "ndcg": ndcg_at_k,
    }.items():
        for k in (1, 3, 10):
            assert function(ids, gold, k) == pytest.approx(expected(f"{kind}@{k}").mean())


def test_compare_agrees_with_trec_eval_on_ragged_lists(gold, random):
    sides = [[random.permutation(30)[: random.integers(20)] for _ in gold] for _ in range(2)]
    before, after = (trec_eval(as_qrels(gold), as_run(side)) for side in sides)
    report = compare(*sides, gold, k=(1, 3, 10))
    assert len(report.metrics) == 10
    for name, row in report.metrics.items():
        gains = after(name) - before(name)
        assert (row.cosine, row.method) == pytest.approx((before(name).mean(), after(name).mean()))
        assert (row.wins, row.losses) == ((gains > 1e-9).sum(), (gains < -1e-9).sum())


def test_compare_takes_runs_with_tied_scores_and_missing_queries(gold, random):
    run = {str(q): {str(i): float(random.integers(4)) for i in range(30)} for q in range(20, 230)}
    expected = trec_eval(as_qrels(gold), run)
    for name, row in compare(run, run, as_qrels(gold), k=(1, 3, 10)).metrics.items():
        assert row.method == pytest.approx(expected(name).mean())


@pytest.mark.parametrize(
    "key", [str, lambda i: uuid.UUID(int=i), lambda i: ("a", i), lambda i: -2 - i]
)
def test_compare_takes_any_hashable_id(key, random):
    before, after = random.integers(12, size=(2, 50, 5)).tolist()
    right = random.integers(12, size=50).tolist()
    expected = compare(before, after, right).to_dict()
    sides = [[[key(i) for i in row] for row in side] for side in (before, after)]
    for form in (lambda i: i, lambda i: [i], lambda i: {i}, lambda i: (i,), lambda i: {i: 2}):
        assert compare(*sides, [form(key(i)) for i in right]).to_dict() == expected


def test_repeats_count_once_and_padding_never():
    ids, gold = [[7, 7, 8, -1]], [[7, 7, 8, 9, -1]]
    assert recall_at_k(ids, gold, 4) == recall_at_k(ids, np.array(gold), 4) == pytest.approx(2 / 3)
    report = compare(ids, [[None, 7]], gold)
    assert report.metrics["recall@5"].cosine == pytest.approx(2 / 3)
    assert report.metrics["mrr"].method == 0.5


def test_gold_may_be_a_column_or_a_tensor():
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    ids, ragged = [[1, 2], [3, 4]], [[1, 5], [4]]
    for column in (pd.Series(ragged), pa.chunked_array([ragged]), pd.DataFrame({"a": ragged})):
        assert recall_at_k(ids, column, 2) == 0.75
    for column in (pd.Series([2, 5], [9, 8]), pa.array([2, 5]), np.array([2, 5], np.int32)):
        assert recall_at_k(ids, column, 2) == 0.5
    tensor = pytest.importorskip("torch").tensor
    assert recall_at_k(tensor(ids), [tensor(row) for row in ragged], 2) == 0.75
    assert compare(tensor(ids), tensor(ids), list(tensor([2, 5]))).metrics["mrr"].method == 0.25


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("has 1 queries, but ids has 2", ([[1]], [[1], [2]], [1, 2])),
        ("gold has 2 entries for 1", ([[1]], [[1]], [1, 2])),
        ("row 1 has no right id", ([[1], [2]], [[1], [2]], [1, []])),
        ("row 1 has no right id", ([[1], [2]], [[1], [2]], [1, None])),
        ("grade 'high'", ([[1]], [[1]], [{1: "high"}])),
        ("like '1', but gold holds ids like 1", ([["1"]], [["1"]], [1])),
        ("no order", ([{1, 2}], [[1]], [1])),
        ("baseline_ids must be one too", ([[1]], [[1]], {"q": 1})),
        ("gold must be one too", ({"q": [1]}, {"q": [1]}, [1])),
        ("none of gold's queries", ({"0": [1]}, {"0": [1]}, {0: 1})),
        ("no queries", ([], [], [])),
    ],
)
def test_compare_refuses(message, arguments):
    with pytest.raises((ValueError, TypeError), match=message):
        compare(*arguments)


def test_small_cases_by_hand():
    ids = [[3, 1, 2], [0, -1, -1], [5, 6, 7], [9, 8, 4]]
    assert [recall_at_k(ids, [1, 0, 4, 4], k) for k in (1, 2, 3)] == [0.25, 0.5, 0.75]
    several = [{9, 3}, [2], (4, 6, 1), 9]
    assert success_at_k(ids, several, 2) == 0.75
    assert recall_at_k(ids, several, 2) == pytest.approx((1 / 2 + 1 / 3 + 1) / 4)
    assert reciprocity([1, 0, 0, -1], [[1, 2], [2, 0]]) == 0.25
    for call, message in [
        (lambda: recall_at_k(ids, [1, 0, 4], 1), "3 entries for 4"),
        (lambda: recall_at_k(ids, np.array([1, -1, 4, 4]), 1), "row 1"),
        (lambda: recall_at_k(ids, [1, 0, 4, 4], 4), "search deeper"),
        (lambda: reciprocity([10**15], [0]), "row numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
