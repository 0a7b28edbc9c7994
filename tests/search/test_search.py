"""Ranking quality, the cases that other wrappers got wrong, and the engines' traps."""

import gc
import tracemalloc

import faiss
import numpy as np
import oracle
import pytest
from engines import clustered, faiss_index, hnswlib_index
from plain import PlainIndex

from csls_rerank import CSLS, Cosine, InvertedSoftmax, Sinkhorn

STORED, REFERENCE = clustered(2000, 1), clustered(300, 2, shift=1)
QUERIES = clustered(30, 3, shift=1)
MAKERS = {
    "flat": lambda vectors: faiss_index("Flat", vectors),
    "hnsw": lambda vectors: faiss_index("HNSW16", vectors),
    "ivf": lambda vectors: faiss_index("IVF16,Flat", vectors, "l2"),
    "hnswlib": lambda vectors: hnswlib_index("cosine", vectors),
}
every_engine = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@pytest.mark.parametrize("method", [CSLS(), InvertedSoftmax(), Sinkhorn()], ids=str)
@pytest.mark.parametrize("name", ["hnsw", "ivf", "hnswlib"])
@pytest.mark.parametrize(("source", "target"), [("bn", "en"), ("en", "bn")])
def test_default_depth_finds_the_exact_top_ten(real, name, method, source, target):
    reference, queries = real[source][::2], real[source][1::2]
    index = PlainIndex(MAKERS[name](real[target]), reference, method=method)
    expected = oracle.scores(queries, real[target], index.penalties(index.ids))
    assert oracle.recall(index.search(queries).ids, expected) >= 0.98


@pytest.mark.parametrize("low_memory", [False, True])
@pytest.mark.parametrize("shift", [1, 6])
def test_the_walk_holds_its_recall_on_anisotropic_vectors(low_memory, shift):
    stored, reference, queries = (clustered(n, n, 100, shift) for n in (8000, 1000, 200))
    index = PlainIndex(faiss_index("HNSW16", stored, "l2"), reference, low_memory=low_memory)
    assert index.info()["search"] == "guided walk"
    assert index.info()["candidates"] < 200
    result, expected = index.search(queries), oracle.csls(queries, stored, reference)
    assert oracle.recall(result.ids, expected) >= 0.98
    assert np.abs(result.scores - np.take_along_axis(expected, result.ids, 1)).mean() < 1e-3


def test_an_unexpected_graph_layout_takes_the_general_path():
    engine = faiss_index("HNSW16", STORED)
    engine.hnsw.neighbors.push_back(-1)
    index = PlainIndex(engine, REFERENCE)
    assert index.info()["search"] == "over-fetch and re-rank"
    assert oracle.recall(index.search(QUERIES).ids, oracle.csls(QUERIES, STORED, REFERENCE)) > 0.97


def test_every_metric_gives_the_same_scores():
    expected = oracle.csls(QUERIES, STORED, REFERENCE)
    engines = [faiss_index("Flat", STORED, metric) for metric in ("ip", "l2")]
    for engine in engines + [hnswlib_index(space, STORED) for space in ("ip", "l2", "cosine")]:
        oracle.assert_exact(PlainIndex(engine, REFERENCE).search(QUERIES, candidates=600), expected)


@every_engine
def test_vectors_normalised_in_low_precision_still_give_cosines(make, random):
    stored = (STORED * random.uniform(0.995, 1.005, (2000, 1))).astype(np.float32)
    result = PlainIndex(make(stored), REFERENCE, low_memory=True).search(QUERIES, candidates=450)
    oracle.assert_exact(result, oracle.csls(QUERIES, stored, REFERENCE))


@every_engine
def test_fewer_vectors_than_k(make):
    result = PlainIndex(make(STORED[:4]), REFERENCE).search(QUERIES, 5)
    oracle.assert_exact(result, oracle.csls(QUERIES, STORED[:4], REFERENCE))


@every_engine
def test_allowing_only_the_farthest(make):
    farthest = np.argsort(STORED[:1000] @ QUERIES[0])[:5]
    found = (
        PlainIndex(make(STORED[:1000]), REFERENCE).search(QUERIES[0], 5, allow=set(farthest)).ids
    )
    assert sorted(found[0]) == sorted(farthest)


@every_engine
def test_reciprocal_keeps_the_hits_that_would_pick_the_query(make):
    index = PlainIndex(make(STORED), REFERENCE)
    queries = np.vstack([QUERIES, REFERENCE[:30]])
    plain, kept = (index.search(queries, 40, reciprocal=flag) for flag in (False, True))
    radii = oracle.top(oracle.to_reference(STORED, REFERENCE), 10)[:, -1]
    passes = np.take_along_axis(oracle.cosines(queries, STORED) >= radii - 1e-9, plain.ids, 1)
    assert 0 < passes.mean() < 1
    for row, mask in enumerate(passes):
        assert kept.ids[row].tolist() == [*plain.ids[row, mask], *[-1] * (~mask).sum()]
        assert kept.scores[row, : mask.sum()].tolist() == plain.scores[row, mask].tolist()


@every_engine
def test_cosine_scores_are_cosines(make):
    expected = oracle.cosines(QUERIES, STORED)
    plain = PlainIndex(make(STORED), REFERENCE, method=Cosine()).search(QUERIES, candidates=400)
    oracle.assert_exact(plain, expected)
    index = PlainIndex(make(STORED), REFERENCE)
    oracle.assert_exact(index.cosine_search(QUERIES, candidates=400), expected)


def test_few_probes_pad_and_a_filter_widens_them():
    engine = faiss_index("IVF16,Flat", STORED, nprobe=1)
    index = PlainIndex(engine, REFERENCE)
    scores, ids = index.search(QUERIES, 200)
    assert (ids == -1).any()
    np.testing.assert_array_equal((ids >= 0).sum(1), (engine.search(QUERIES, 200)[1] >= 0).sum(1))
    np.testing.assert_array_equal(np.isfinite(scores), ids >= 0)
    assert (np.diff((ids >= 0).astype(int)) <= 0).all()
    assert (index.search(QUERIES, 200, allow=np.arange(1500)).ids >= 0).all()
    assert engine.nprobe == 1


def test_raising_nprobe_later_raises_the_depth(real):
    engine = faiss_index("IVF48,Flat", real["en"], nprobe=1)
    index = PlainIndex(engine, real["bn"][::2], method=InvertedSoftmax())
    engine.nprobe = 48
    expected = oracle.scores(real["bn"][1::2], real["en"], index.penalties(index.ids))
    assert oracle.recall(index.search(real["bn"][1::2]).ids, expected) >= 0.98


@pytest.mark.parametrize("factory", ["PQ4x4,RFlat", "HNSW8,PQ4x4,RFlat"])
def test_k_factor_is_respected(factory):
    engine = faiss_index(factory, STORED, "l2")
    index, expected = PlainIndex(engine, REFERENCE), oracle.csls(QUERIES, STORED, REFERENCE)
    narrow = oracle.recall(index.search(QUERIES, candidates=20).ids, expected)
    engine.k_factor = 20
    assert oracle.recall(index.search(QUERIES, candidates=20).ids, expected) > narrow + 0.1


def test_huge_ids():
    ids = 2**62 + 7 * np.arange(2000)
    index = PlainIndex(faiss_index("IVF16,Flat", STORED, ids=ids), REFERENCE)
    result = index.search(QUERIES, candidates=600)
    oracle.assert_exact(result, oracle.csls(QUERIES, STORED, REFERENCE), ids)


def test_hnswlib_labels_deleted_before_wrapping():
    engine = hnswlib_index("cosine", STORED)
    for label in range(0, 2000, 3):
        engine.mark_deleted(label)
    live = np.flatnonzero(np.arange(2000) % 3)
    index = PlainIndex(engine, REFERENCE)
    expected = oracle.csls(QUERIES, STORED[live], REFERENCE)
    oracle.assert_exact(index.search(QUERIES, candidates=500), expected, live)
    assert sorted(index.search(QUERIES[0], 5, allow=[0, 1, 2]).ids[0]) == [-1, -1, -1, 1, 2]


@pytest.mark.parametrize("name", ["hnsw", "hnswlib"])
def test_a_graph_of_duplicates_still_fills_its_rows(name):
    index = PlainIndex(MAKERS[name](np.repeat(STORED[:3], 400, axis=0)), REFERENCE)
    assert all(len(set(row) - {-1}) == 250 for row in index.search(QUERIES, 250).ids.tolist())


def test_a_transform_outside_an_id_map():
    inner = faiss.IndexIDMap(faiss.IndexFlatIP(32))
    engine = faiss.IndexPreTransform(faiss.NormalizationTransform(32), inner)
    engine.add_with_ids(5 * STORED, np.arange(2000) + 9)
    index = PlainIndex(engine, REFERENCE)
    index.remove([9])
    expected = oracle.csls(QUERIES, STORED[1:], REFERENCE)
    oracle.assert_exact(index.search(QUERIES), expected, np.arange(10, 2009))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
def test_originals_in_a_memory_map_in_another_order(tmp_path, random, dtype):
    order = random.permutation(2000)
    np.save(tmp_path / "v.npy", (3 * STORED[order]).astype(dtype))
    vectors = np.load(tmp_path / "v.npy", mmap_mode="r")
    index = PlainIndex(faiss_index("PQ16x4", STORED, "l2"), REFERENCE, vectors=vectors, ids=order)
    expected = oracle.csls(QUERIES, vectors, REFERENCE)
    oracle.assert_exact(index.search(QUERIES, candidates=1000), expected, order)


@pytest.mark.parametrize(
    "kind", ["flat", "HNSW", "hnswlib", "IVF8,Flat", "IVF8,PQ16x4fs", "PCA16,SQ8"]
)
@pytest.mark.parametrize("ids", [None, 7 * np.arange(2000)[::-1]], ids=["numbered", "named"])
def test_build(kind, ids):
    vectors = 4 * STORED
    index = PlainIndex.build(vectors, REFERENCE, kind=kind, ids=ids)
    vectors[:] = 0  # the index must not depend on the caller's array
    expected = oracle.csls(QUERIES, STORED, REFERENCE)
    assert oracle.recall(index.search(QUERIES).ids, expected, ids) >= 0.97


@pytest.mark.parametrize("factory", ["IDMap,Flat", "IDMap,HNSW4", "IVF16,Flat", "IDMap,SQ8"])
def test_memory_beside_the_engine(factory):
    def held(count):
        engine = faiss_index(factory, clustered(count, 1), ids=7 * np.arange(count))
        tracemalloc.start()
        index = PlainIndex(engine, REFERENCE[:20], low_memory=True)
        index.add(QUERIES)
        index.search(QUERIES[0], candidates=20)
        gc.collect()
        kept = tracemalloc.take_snapshot().filter_traces([arrays, shared_scratch])
        tracemalloc.stop()
        return sum(trace.size for trace in kept.traces)

    shared_scratch = tracemalloc.Filter(False, "*topk.py")  # bounded, and for the whole process
    arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)  # not a compiler's objects
    assert 15 < (held(42_000) - held(2000)) / 40_000 <= 32  # what does not grow cancels out


@every_engine
def test_one_query_allocates_nothing_that_grows_with_the_index(make):
    peaks = []
    for count in (2000, 20_000):
        index = PlainIndex(make(clustered(count, 1)), REFERENCE)
        index.search(QUERIES[0], candidates=30)
        tracemalloc.start()
        index.search(QUERIES[1], candidates=30)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1500
