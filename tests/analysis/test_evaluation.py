import faiss
import numpy as np
import oracle
import pytest

from csls_rerank import CSLS, CSLSIndex, compare, evaluate, success_at_k


def test_evaluate_is_compare_on_the_exact_rankings(split):
    stored, queries, reference = split
    gold = [{row + 50: 2, (row + 1) % 974 + 50: row % 2} for row in range(974)]
    index = CSLSIndex.build(stored, reference, ids=np.arange(974) + 50, method=CSLS())
    report = evaluate(index, queries, gold)
    exact = oracle.cosines(queries, stored), oracle.csls(queries, stored, reference)
    expected = compare(*(np.argsort(-scores, axis=1)[:, :100] + 50 for scores in exact), gold)
    assert (report.queries, report.depth) == (expected.queries, expected.depth) == (974, 100)
    for name, row in expected.to_dict()["metrics"].items():
        assert report.to_dict()["metrics"][name] == pytest.approx(row, abs=2e-3, rel=0.02)
    assert "By success@1 the method helps" in str(report)
    with pytest.raises(ValueError, match="row 0 names id 0"):
        evaluate(index, queries, np.arange(974))


def test_evaluate_measures_the_search_at_each_k(random):
    stored, queries = (oracle.unit(random.normal(size=(n, 32))).astype("f") for n in (20_000, 200))
    gold = oracle.csls(queries, stored, queries).argmax(axis=1)
    engine = faiss.index_factory(32, "PQ4x4", faiss.METRIC_INNER_PRODUCT)
    engine.train(stored[:2000])
    engine.add(stored)
    index = CSLSIndex(engine, queries, method=CSLS(), vectors=stored)
    shallow = success_at_k(index.search(queries, 1, candidates=5).ids, gold, 1)
    assert shallow < success_at_k(index.search(queries, 100).ids, gold, 1)
    report = evaluate(index, queries, gold, k=1, candidates=5)
    assert (report.metrics["success@1"].method, report.depth) == (shallow, 5)
    usual = success_at_k(index.search(queries, 1).ids, gold, 1)
    assert evaluate(index, queries, gold, k=1).metrics["success@1"].method == usual


def test_four_wins_are_no_proof():
    report = compare([[0]] * 100, [[1]] * 4 + [[0]] * 96, [1] * 100)
    assert "no clear effect" in str(report)
    assert "Success@1 = Recall@1" in str(report)
