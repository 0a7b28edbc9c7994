"""IVFFlat, against the float64 ranking of the lists that FAISS itself would probe."""

import logging

import faiss
import numpy as np
import oracle
import pytest
from engines import clustered, faiss_index

from csls_rerank import CSLS, CSLSIndex
from csls_rerank.backends.base import IndexChangedError

STORED, REFERENCE, QUERIES = clustered(6000, 1), clustered(300, 2), clustered(60, 3)
IDS = 5000 + 3 * np.arange(len(STORED))[::-1]


def wrap(factory="IVF24,Flat", metric="ip", count=None, **options):
    engine = faiss_index(factory, STORED[:count], metric, IDS[:count], nprobe=3)
    return engine, CSLSIndex(engine, REFERENCE, method=CSLS(), **options)


def assert_ranks_the_probed_lists(index, engine, queries=QUERIES, k=10, allow=None, vectors=STORED):
    """`vectors` are in the order of IDS."""
    ivf = faiss.extract_index_ivf(engine)
    probed = ivf.quantizer.search(queries, ivf.nprobe)[1]
    homes = ivf.quantizer.assign(vectors, 1)[:, 0]
    met = (homes[None, :, None] == probed[:, None, :]).any(axis=2) & np.isin(IDS, index.ids)
    if allow is not None:
        met &= np.isin(IDS, allow)
    cosines = np.where(met, oracle.cosines(queries, vectors), -np.inf)
    expected = 2 * cosines - oracle.csls_penalties(vectors, REFERENCE)
    expected -= oracle.top(cosines, 10).mean(axis=1, keepdims=True)
    scores, ids = index.search(queries, k, allow=allow)
    np.testing.assert_allclose(scores, oracle.top(expected, k), atol=1e-5)
    rows = np.where(ids < 0, 0, (IDS[0] - ids) // 3)
    found = np.where(ids < 0, -np.inf, np.take_along_axis(expected, rows, 1))
    np.testing.assert_allclose(scores, found, atol=1e-5)


@pytest.mark.parametrize("low_memory", [False, True])
@pytest.mark.parametrize("metric", ["ip", "l2"])
@pytest.mark.parametrize("factory", ["IVF24,Flat", "IDMap,IVF24,Flat"])
def test_the_users_nprobe_holds_at_each_call(factory, metric, low_memory):
    engine, index = wrap(factory, metric, low_memory=low_memory)
    assert index.info()["search"] == "scan of the probed lists"
    for nprobe, k in ((3, 10), (1, 900), (9, 50), (24, 10)):
        faiss.extract_index_ivf(engine).nprobe = nprobe
        assert_ranks_the_probed_lists(index, engine, k=k)


def test_a_score_does_not_depend_on_the_batch():
    _, index = wrap(threads=2)
    scores, ids = index.search(np.tile(QUERIES, (20, 1)))
    for row, query in enumerate(QUERIES):
        np.testing.assert_array_equal(index.search(query), (scores[[row]], ids[[row]]))


@pytest.mark.parametrize("factory", ["IVF24,Flat", "IDMap,IVF24,Flat"])
def test_through_adds_and_removes(factory, random, caplog):
    caplog.set_level(logging.INFO)
    engine, index = wrap(factory, count=4500)
    added = 4500
    for more, fewer in ((1, 1), (30, 20), (0, 140), (700, 0), (5, 1500), (40, 1)):
        index.add(STORED[added : added + more], IDS[added : added + more])
        added += more
        index.remove(random.choice(index.ids, fewer, replace=False))
        assert_ranks_the_probed_lists(index, engine)
        assert ("anew" in caplog.text) == (added > 5000)
    if factory == "IVF24,Flat":
        assert engine.ntotal == engine.invlists.compute_ntotal() == len(index.ids)


def test_an_id_that_comes_back_in_its_old_place_has_its_new_vector():
    engine, index = wrap()
    homes = engine.quantizer.assign(STORED, 1)[:, 0]
    home = engine.quantizer.assign(QUERIES[:1], 1)[0, 0]
    last, vectors = np.flatnonzero(homes == home)[-1], STORED.copy()
    vectors[last] = QUERIES[0]
    index.remove([IDS[last]])
    index.add(QUERIES[:1], [IDS[last]])
    assert index.cosine_search(QUERIES[0], 1).ids[0, 0] == IDS[last]
    assert_ranks_the_probed_lists(index, engine, vectors=vectors)


def test_a_wide_filter_keeps_to_the_probed_lists():
    assert_ranks_the_probed_lists(*wrap()[::-1], allow=IDS[::3])


@pytest.mark.parametrize("rows", [slice(5), slice(0, None, 100), slice(0, None, 8)])
def test_a_narrow_filter_is_exact(rows):
    _scores, ids = result = wrap()[1].search(QUERIES, 5, allow=IDS[rows])
    places = (IDS[0] - ids) // 3 // (rows.step or 1)
    cosines, penalties = (
        oracle.cosines(QUERIES, STORED[rows]),
        oracle.csls_penalties(STORED[rows], REFERENCE),
    )
    expected = 2 * cosines - penalties - oracle.top(cosines, 10).mean(axis=1, keepdims=True)
    oracle.assert_exact(result._replace(ids=places), expected)


def test_a_filter_that_leaves_out_the_querys_own_region():
    far = oracle.cosines(QUERIES[:1], STORED)[0].argsort()[:3000]
    found = wrap()[1].cosine_search(QUERIES[0], allow=IDS[far]).ids[0]
    np.testing.assert_array_equal(found, IDS[far[:-11:-1]])


def test_lists_that_move_unnoticed_are_found_again():
    """Growing and shrinking a list reallocates it, and leaves nothing for a check to see."""
    engine, index = wrap()
    before, litter = index.search(QUERIES), []
    for number in range(engine.nlist):
        size = engine.invlists.list_size(number)
        engine.invlists.resize(number, 20 * size)
        engine.invlists.resize(number, size)
        litter += [np.full(size * width, -1, np.int64) for width in (1, STORED.shape[1] // 2)]
    np.testing.assert_array_equal(index.search(QUERIES), before)


def test_a_label_that_was_changed_directly_is_an_error():
    engine, index = wrap()
    engine.nprobe = engine.nlist
    faiss.rev_swig_ptr(engine.invlists.get_ids(5), 9)[8] = 1
    with pytest.raises(IndexChangedError):
        index.search(QUERIES)


def test_vectors_of_any_length_are_ranked_by_cosine(random):
    raw = STORED * random.uniform(2, 20, (len(STORED), 1)).astype(np.float32)
    raw[17] = 0
    index = CSLSIndex(faiss_index("IVF24,Flat", raw, "l2", nprobe=8), REFERENCE, method=CSLS())
    cosines = oracle.cosines(QUERIES, STORED)
    cosines[:, 17] = -np.inf
    scores, ids = index.cosine_search(QUERIES)
    np.testing.assert_allclose(scores, np.take_along_axis(cosines, ids, 1), atol=1e-5)
    assert oracle.recall(ids, cosines) > 0.95


@pytest.mark.parametrize("factory", ["IVF1,Flat", "IVF24_HNSW4,Flat"])
def test_from_an_empty_index(factory):
    engine, index = wrap(factory, "l2", count=0)
    index.add(STORED[:2000], IDS[:2000])
    faiss.extract_index_ivf(engine).nprobe = 1000
    found = index.cosine_search(QUERIES)
    np.testing.assert_allclose(
        found.scores, oracle.top(oracle.cosines(QUERIES, STORED[:2000]), 10), atol=1e-5
    )
