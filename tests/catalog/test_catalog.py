"""Ids, filters, zero vectors and vectors that are not unit length."""

import pickle

import faiss
import numpy as np
import oracle
import pytest
from engines import Kind, clustered, engine_bytes, faiss_index
from hypothesis import given
from hypothesis import strategies as st
from plain import PlainIndex

from csls_rerank import CSLSIndex

STORED, REFERENCE, QUERIES = clustered(500, 1), clustered(60, 2, shift=1), clustered(20, 3)


@given(
    steps=st.lists(
        st.sampled_from(["direct remove", "direct add", "add", "add id", "remove", "reload"]),
        max_size=8,
    ),
    factory=st.sampled_from(["Flat", "SQ8"]),
)
def test_ids_follow_the_positions_until_the_wrapper_has_removed_or_been_given_one(steps, factory):
    index = PlainIndex(faiss_index(factory, STORED[:20]), REFERENCE)
    rows, ids, unused, own = list(range(20)), list(range(20)), 20, False
    for row, step in enumerate(steps, 20):
        if step == "reload":
            index = pickle.loads(pickle.dumps(index))
        elif step.endswith("remove"):
            own |= step == "remove"
            index.remove([ids[3]]) if step == "remove" else index.engine.remove_ids(np.array([3]))
            del rows[3], ids[3]
        else:
            own |= step == "add id"
            if step == "direct add":
                index.engine.add(STORED[row : row + 1])
            else:
                assert index.add(STORED[row], [unused] if step == "add id" else None) == unused
            rows, ids, unused = [*rows, row], [*ids, unused], unused + 1
        if step.startswith("direct"):
            index.refit()
        if not own:
            ids, unused = list(range(len(rows))), len(rows)
        assert index.cosine_search(STORED[rows], 1).ids[:, 0].tolist() == ids


BOUND = st.sampled_from([-(10**30), -7, 0, 3, 10**12, 10**12 + 90, 2**63 - 1, 2**63, 10**30])
IDS = [0, 3, 4, *range(10**12, 10**12 + 100, 5), 2**63 - 1]


@given(start=BOUND, stop=BOUND, step=st.sampled_from([1, 1, 2, 15, -1, -3, 10**12, 10**25]))
def test_a_range_of_any_span_is_a_filter(start, stop, step):
    index = PlainIndex.build(STORED[: len(IDS)], REFERENCE, ids=IDS)
    span = range(start, stop, step)
    found = index.search(QUERIES[0], 30, allow=span).ids[0]
    assert sorted(found[found >= 0]) == [id_ for id_ in IDS if id_ in span]


EXACT = [
    Kind("Flat"),
    Kind("Flat", "l2"),
    Kind("IDMap,HNSW16", "l2", sparse_ids=True),
    Kind("IVF4,Flat"),
    Kind("RR32,Flat", "l2"),
    Kind("hnswlib", "cosine"),
    Kind("hnswlib", "l2"),
    Kind("usearch:f32", "cos"),
    Kind("usearch:f32", "l2sq"),
]


@pytest.mark.parametrize("kind", [*EXACT, Kind("IVF4,PQ16x4", "l2", originals=True)], ids=str)
@pytest.mark.parametrize("low_memory", [False, True])
def test_a_zero_vector_keeps_its_id_and_is_never_found(kind, low_memory):
    stored, ids = STORED.copy(), kind.ids(500)
    stored[[0, 17]] = 0
    options = {"vectors": stored} if kind.originals else {}
    index = PlainIndex(kind.make(stored), REFERENCE, low_memory=low_memory, **options)
    blank, filled = index.add(np.vstack([stored[0], QUERIES[0]]))
    index.remove([ids[0]])
    rows = np.delete(np.arange(500), [0, 17])
    expected = oracle.csls(QUERIES, np.vstack([STORED[rows], QUERIES[:1]]), REFERENCE)
    for _ in range(2):
        assert (len(index), index.info()["zero_vectors"]) == (501, 2)
        oracle.assert_exact(index.search(QUERIES, 505), expected, [*ids[rows], filled])
        assert oracle.recall(index.search(QUERIES).ids, expected, [*ids[rows], filled]) > 0.95
        assert (index.search(QUERIES, allow=[blank, ids[17]]).ids == -1).all()
        assert not index.reconstruct([blank, ids[17]]).any()
        index.refit()
        index = pickle.loads(pickle.dumps(index))
    with pytest.raises(ValueError, match="row 1 is a zero vector"):
        index.search(stored[16:])


@pytest.mark.parametrize("kind", ["flat", "hnsw", "hnswlib", "SQ8"])
def test_building_from_nothing_but_zero_vectors(kind):
    index = PlainIndex.build(np.zeros((3, 32)), REFERENCE, kind=kind)
    assert len(index) == 3
    assert (index.search(QUERIES, scores="cosine").ids == -1).all()


@pytest.mark.parametrize(
    "kind", [*(kind for kind in EXACT if "l2" in kind.metric), Kind("IVF4,Flat", "l2")], ids=str
)
@pytest.mark.parametrize("low_memory", [False, True])
@pytest.mark.parametrize("lengths", [(0.02, 0.022), (2, 5), (1, 1000)], ids=str)
def test_an_l2_index_of_any_lengths_ranks_by_cosine(kind, low_memory, lengths, random):
    raw = (STORED * random.uniform(*lengths, (500, 1))).astype(np.float32)
    engine = kind.make(raw[:490])
    before = engine_bytes(engine)
    index = PlainIndex(engine, REFERENCE, low_memory=low_memory)
    assert engine_bytes(engine) == before
    ids = [*kind.ids(490), *index.add(raw[490:])]
    index = pickle.loads(pickle.dumps(index))
    np.testing.assert_allclose(index.reconstruct(ids), raw, atol=1e-4 * lengths[1])
    expected = oracle.csls(QUERIES, STORED, REFERENCE)
    oracle.assert_exact(index.search(QUERIES, candidates=500), expected, ids, tolerance=2e-4)
    assert oracle.recall(index.search(QUERIES).ids, expected, ids) >= 0.97
    with pytest.raises(ValueError, match="row 0 has a length"):
        index.add(1e30 * QUERIES)


def test_chunks_that_share_an_id_are_told_so():
    with pytest.raises(ValueError, match=r"duplicate id 0.*chunks"):
        PlainIndex(faiss_index("IDMap,Flat", STORED, ids=np.arange(500) // 3), REFERENCE)


def test_a_store_around_an_index_is_told_where_its_index_is():
    class Store:
        def __init__(self):
            self.index = faiss.IndexFlatL2(32)

    with pytest.raises(TypeError, match=r"as \.index"):
        PlainIndex(Store(), REFERENCE)


def test_clicks_follow_their_vectors_when_a_direct_removal_renumbers_them():
    engine, chosen = faiss_index("Flat", STORED), np.repeat([3, 7, 100, 499], 5)
    index = CSLSIndex(engine, REFERENCE, clicks=(QUERIES, chosen))
    engine.remove_ids(np.array([7]))
    index.refit()
    fresh = CSLSIndex(engine, REFERENCE, clicks=(QUERIES[chosen != 7], np.repeat([3, 99, 498], 5)))
    np.testing.assert_array_equal(index.penalties(index.ids), fresh.penalties(index.ids))
    engine.reset()  # and encoded anew, in the same order
    engine.add(clustered(499, 4))
    index.refit()
    assert index.info()["clicks"] == 15


def test_a_refilled_ivf_with_an_array_map_keeps_its_ids_by_position():
    engine, others = Kind("IVF8,Flat:Array").make(STORED), clustered(500, 4)
    index = PlainIndex(engine, REFERENCE)
    index.remove([499])
    engine.reset()
    engine.add(others)
    index.refit()
    assert index.cosine_search(others[:50], 1).ids[:, 0].tolist() == list(range(50))
