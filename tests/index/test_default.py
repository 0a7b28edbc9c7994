"""The default method, with its query map, on every way of searching."""

import pickle

import numpy as np
import oracle
import pytest
from engines import Kind, clustered

from csls_rerank import CSLS, CSLSIndex, RobustCSLS, Sinkhorn, evaluate

STORED, REFERENCE, QUERIES = (
    clustered(900, 1),
    clustered(400, 2, shift=1),
    clustered(40, 3, shift=1),
)
KINDS = [
    Kind("Flat"),
    Kind("IDMap,HNSW16", "l2", sparse_ids=True),
    Kind("IVF8,Flat", "l2"),
    Kind("IVF8,PQ16x4fs", "l2", originals=True),
    Kind("hnswlib", "cosine", sparse_ids=True),
    Kind("usearch:f32", "cos"),
    Kind("scann", originals=True, writable=False),
]


def expected_scores(index, stored, ids):
    """From the published parts: the mapped queries, and the penalties of these vectors."""
    correction = index.correction
    penalties = correction.penalties(stored, ids)
    np.testing.assert_allclose(index.penalties(ids), penalties, atol=2e-5)
    return oracle.scores(correction.queries(QUERIES), stored, penalties)


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("reference", ["self", REFERENCE], ids=["self", "queries"])
def test_every_path_ranks_by_the_mapped_query(kind, reference):
    stored, ids = STORED[:800], kind.ids(800)
    clicks = REFERENCE[:60], ids[np.arange(60) % 7]
    options = {"vectors": stored} if kind.originals else {}
    index = CSLSIndex(kind.make(stored), reference, clicks=clicks, threads=1, **options)
    fingerprint = index.correction.fingerprint
    index.remove(ids[:3])
    stored, ids = stored[3:], ids[3:]
    if kind.writable:
        stored, ids = STORED[3:], np.append(ids, index.add(STORED[800:]))
    index = pickle.loads(pickle.dumps(index))
    assert (index.correction.fingerprint, index.info()["clicks"]) == (fingerprint, 60)

    expected, result = expected_scores(index, stored, ids), index.search(QUERIES)
    assert oracle.recall(result.ids, expected, ids) >= 0.97
    oracle.assert_exact(index.search(QUERIES, candidates=900), expected, ids, 5e-5)
    some = index.search(QUERIES, allow=ids[::3]).ids
    assert oracle.recall(some, expected[:, ::3], ids[::3]) >= 0.97

    cosines, plain = oracle.cosines(QUERIES, stored), index.search(QUERIES, scores="cosine")
    np.testing.assert_array_equal(plain.ids, result.ids)
    own = np.take_along_axis(cosines, oracle.columns_of(plain.ids, ids), 1)
    np.testing.assert_allclose(plain.scores, own, atol=5e-5)
    oracle.assert_exact(index.cosine_search(QUERIES, candidates=900), cosines, ids, 5e-5)
    kept = index.search(QUERIES, 50, reciprocal=True).ids
    assert 0 < (kept >= 0).mean() < 1


@pytest.mark.parametrize("kind", ["flat", "hnsw", "hnswlib"])
def test_it_refits_when_it_has_doubled_and_not_before(kind):
    index, fits = CSLSIndex.build(STORED[:0], REFERENCE, kind=kind, threads=1), []
    for part in np.split(STORED[:800], 8):
        index.add(part)
        fits.append(index.correction.fingerprint)
    assert [fits.index(fit) for fit in fits] == [0, 1, 1, 3, 3, 3, 3, 7]
    fresh = CSLSIndex.build(STORED[:800], REFERENCE)
    np.testing.assert_allclose(index.penalties(index.ids), fresh.penalties(fresh.ids), atol=2e-3)


def test_clicks_survive_a_refit_and_an_upsert():
    index = CSLSIndex.build(STORED, REFERENCE, clicks=(None, [5] * 50 + [10**9]))
    unclicked, clicked = CSLSIndex.build(STORED, REFERENCE).penalties(5), index.penalties(5)
    assert clicked < unclicked - 0.02
    index.remove([5])
    index.add(STORED[5], [5])
    assert index.penalties(5) == pytest.approx(clicked, abs=1e-5)
    index.refit(method=CSLS())
    index.refit(method=RobustCSLS())
    assert index.penalties(5) < unclicked - 0.02
    with pytest.raises(ValueError, match="cannot learn from clicks"):
        index.refit(method=CSLS(), clicks=(None, [5]))
    index.refit(clicks=(None, []))
    assert index.penalties(5) == pytest.approx(unclicked, abs=0.01)


def test_tune_works_in_ids_and_applies_its_choice(real):
    ids = 7 * np.arange(974) + 100
    stored, queries, log = real["en"][::2], real["bn"][::2], real["bn"][1::2]
    index = CSLSIndex.build(stored, log, ids=ids, method=CSLS(weight=0))
    index.remove(ids[:4])
    tuning = index.tune(queries[4::2], ids[4::2])
    assert index.method == tuning.method
    assert not any(isinstance(trial.method, Sinkhorn) for trial in tuning.trials)
    assert evaluate(index, queries[5::2], ids[5::2]).metrics["success@1"].gain > 0.02
    with pytest.raises(ValueError, match="100"):
        index.tune(queries, ids)


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_a_tiny_index_saves(count):
    index = CSLSIndex.build(STORED[:count], REFERENCE)
    loaded = pickle.loads(pickle.dumps(index))
    np.testing.assert_array_equal(loaded.search(QUERIES).scores, index.search(QUERIES).scores)
