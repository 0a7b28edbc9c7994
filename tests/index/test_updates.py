import pickle
import time

import faiss
import numpy as np
import oracle
import pytest
from engines import Kind, clustered, engine_bytes, faiss_index, from_faiss, hnswlib_index
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from plain import PlainIndex

from csls_rerank import CSLS, CSLSIndex, InvertedSoftmax, Sinkhorn, compute_penalties
from csls_rerank.search.searcher import Searcher

STORED, REFERENCE, QUERIES = clustered(600, 1), clustered(60, 2, shift=1), clustered(5, 3)
KINDS = [
    Kind("Flat"),
    Kind("IDMap2,Flat", sparse_ids=True),
    Kind("HNSW16", "l2"),
    Kind("IVF4,Flat"),
    Kind("IDMap,IVF4,Flat", sparse_ids=True),
    Kind("PQ16x4fs", originals=True),
    Kind("IVF4,PQ16x4fs", originals=True),
    Kind("hnswlib", "cosine"),
    Kind("usearch:f32", "cos"),
]


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("start", [0, 600])
def test_any_sequence_of_calls_equals_a_fresh_fit(kind, start, tmp_path, monkeypatch):
    searched = []

    def plan_no_needless_scan(searcher, *arguments):
        request, scans = plan(searcher, *arguments)
        if request.allowed is None and request.count > 4 * request.depth == 160:
            searched.append(searcher.strategy.name)
            return request, False
        return request, scans

    plan = Searcher._plan
    monkeypatch.setattr(Searcher, "_plan", plan_no_needless_scan)

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.model = dict(zip(kind.ids(start).tolist(), STORED, strict=False))
            self.gone, self.reference, self.k = [], REFERENCE, 10
            options = {"vectors": STORED[:start]} if kind.originals else {}
            self.index = PlainIndex(kind.make(STORED[:start]), REFERENCE, threads=1, **options)

        @rule(
            count=st.integers(0, 70),
            seed=st.integers(0, 99),
            first=st.none() | st.integers(0, 2**62),
        )
        def add(self, count, seed, first):
            vectors = clustered(count, 100 + seed)
            ids = None if first is None else first + 2 * np.arange(count)
            if ids is not None and self.model.keys() & set(ids.tolist()):
                with pytest.raises(ValueError, match="already"):
                    self.index.add(vectors, ids)
                return
            added = self.index.add(vectors, ids).tolist()
            assert not self.model.keys() & set(added)
            self.model |= dict(zip(added, vectors, strict=True))

        @precondition(lambda self: self.model)
        @rule(data=st.data(), most=st.sampled_from([False, False, True]))
        def remove(self, data, most):
            ids = set(data.draw(st.lists(st.sampled_from(sorted(self.model)), max_size=5)))
            ids = self.model.keys() - ids if most else ids
            self.index.remove(ids)
            self.model = {id_: row for id_, row in self.model.items() if id_ not in ids}
            self.gone += sorted(ids)

        @precondition(lambda self: self.gone and self.gone[-1] not in self.model)
        @rule(seed=st.integers(0, 99))
        def add_again(self, seed):
            id_ = self.gone.pop()
            self.model[id_] = clustered(1, seed)[0]
            self.index.add(self.model[id_], [id_])

        @rule(seed=st.integers(0, 3), k=st.integers(1, 12))
        def refit(self, seed, k):
            self.reference, self.k = clustered(40, seed), k
            self.index.refit(self.reference, CSLS(k))

        @rule()
        def compact(self):
            self.index.compact()
            assert self.index.info()["tombstones"] == 0

        @rule()
        def reload(self):
            self.index.save(tmp_path / "index")
            self.index = CSLSIndex.load(tmp_path / "index")

        @invariant()
        def equals_the_oracle(self):
            assert self.index.ids.tolist() == sorted(self.model)
            result = self.index.search(QUERIES, 8, candidates=5000)
            if self.model:
                stored = np.array(list(self.model.values()))
                expected = oracle.csls(QUERIES, stored, self.reference, self.k)
                oracle.assert_exact(result, expected, list(self.model))
                if len(stored) > 160:  # large enough for the engine's own way of searching
                    scores, ids = self.index.search(QUERIES, 3, candidates=40)
                    # A corrected result can lie below a fetch by cosine, but guides the others.
                    least = 10 if "fetch" in self.index.info()["search"] else 14
                    assert oracle.recall(ids, expected, list(self.model)) >= least / 15
                    columns = oracle.columns_of(ids, list(self.model))
                    errors = scores - np.take_along_axis(expected, columns, 1)
                    assert np.ptp(errors, axis=1).max() < 1e-4
            else:
                assert (result.ids == -1).all()

    run_state_machine_as_test(
        Machine, settings=settings(max_examples=7, stateful_step_count=14, phases=[Phase.generate])
    )
    assert searched or not start


@pytest.mark.parametrize("kind", ["flat", "hnsw", "IVF4,Flat", "hnswlib"])
@pytest.mark.parametrize(
    ("method", "reference"),
    [(CSLS(), "self"), (Sinkhorn(), REFERENCE), (InvertedSoftmax(), REFERENCE)],
    ids=["self", "sinkhorn", "softmax"],
)
def test_updates_equal_a_fresh_fit_under_every_method(kind, method, reference):
    index = PlainIndex.build(STORED[:400], reference, kind=kind, method=method)
    index.add(STORED[400:])
    np.testing.assert_allclose(
        index.penalties(index.ids), compute_penalties(STORED, reference, method), atol=2e-5
    )
    index.remove(range(100))
    np.testing.assert_allclose(
        index.penalties(index.ids), compute_penalties(STORED[100:], reference, method), atol=2e-5
    )


@pytest.mark.parametrize("kind", ["hnsw", "hnswlib"])
def test_a_graph_grown_from_empty_keeps_its_recall(real, kind):
    index = PlainIndex.build(real["en"][:0], real["bn"][::2], kind=kind)
    for part in np.array_split(real["en"], 40):
        index.add(part)
    expected = oracle.csls(real["bn"][1::2], real["en"], real["bn"][::2])
    assert oracle.recall(index.search(real["bn"][1::2]).ids, expected) >= 0.98


def test_removal_does_not_renumber():
    index = PlainIndex(faiss_index("Flat", STORED[:5]), REFERENCE)
    index.remove([1])
    assert index.search(STORED[4], 1).ids.item() == 4
    engine = faiss_index("IDMap,IVF16,Flat", STORED, ids=5000 + np.arange(600))
    index = PlainIndex(engine, REFERENCE)
    index.remove(5000)
    assert index.search(STORED[1], 1).ids.item() == 5001


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_refused_call_changes_nothing(kind):
    engine = kind.make(STORED)
    index = PlainIndex(engine, REFERENCE, vectors=STORED if kind.originals else None)
    before, result, taken = engine_bytes(engine), index.search(QUERIES), kind.ids(600)[0]
    broken = QUERIES.copy()
    broken[-1, 3] = np.nan
    for call, error, message in [
        (lambda: index.add(QUERIES[:2], [9007, 9007]), ValueError, "duplicate id 9007"),
        (lambda: index.add(broken), ValueError, "row 4"),
        (lambda: index.add(QUERIES[:2], [9007, taken]), ValueError, "already"),
        (lambda: index.add(QUERIES[:2], [9007, -1]), ValueError, "negative"),
        (lambda: index.add(QUERIES[:2], [9007]), ValueError, "1 entries for 2"),
        (lambda: index.add(QUERIES[:1], [9007.5]), TypeError, "integers"),
        (lambda: index.add(QUERIES[:1], np.array([2**63], np.uint64)), ValueError, "int64"),
        (lambda: index.remove([taken, 9007]), KeyError, "9007"),
        (lambda: index.refit(REFERENCE[:3]), ValueError, "fewer"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert engine_bytes(engine) == before
    np.testing.assert_array_equal(index.search(QUERIES).scores, result.scores)


def assert_demands_refit(index, tmp_path):
    for call in (
        lambda: index.search(QUERIES),
        lambda: index.add(QUERIES),
        lambda: index.remove([3]),
        lambda: index.penalties([3]),
        lambda: index.save(tmp_path / "index"),
    ):
        with pytest.raises(RuntimeError, match=r"refit\(\)"):
            call()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if not kind.originals], ids=str)
def test_a_direct_add_is_caught_and_refit_keeps_earlier_removals(kind, tmp_path):
    engine, ids = kind.make(STORED[:100]), kind.ids(100)
    index = PlainIndex(engine, REFERENCE)
    index.remove(ids[:1])
    new_ids = ids.max() + 1 + np.arange(500)
    if kind.spec == "hnswlib":
        engine.resize_index(600)
        engine.add_items(STORED[100:], new_ids)
    elif kind.spec.startswith("usearch"):
        engine.add(new_ids, STORED[100:])
    elif "I" in kind.spec:
        engine.add_with_ids(STORED[100:], new_ids)
    else:
        engine.add(STORED[100:])
    assert_demands_refit(index, tmp_path)
    index.refit()
    expected = oracle.csls(QUERIES, STORED[1:], REFERENCE)
    oracle.assert_exact(index.search(QUERIES, candidates=600), expected, [*ids[1:], *new_ids])


@pytest.mark.parametrize("factory", ["Flat", "IDMap,Flat", "IVF16,Flat", "SQ8", "PQ16x4fs"])
def test_a_direct_removal_followed_by_an_add_is_caught(factory, tmp_path):
    named = factory.startswith("I")
    engine = faiss_index(factory, STORED, ids=np.arange(600) if named else None)
    index = PlainIndex(engine, REFERENCE)
    engine.remove_ids(np.array([7]))
    engine.add_with_ids(-STORED[7:8], np.array([7])) if named else engine.add(-STORED[7:8])
    assert_demands_refit(index, tmp_path)
    index.refit()
    np.testing.assert_array_equal(
        index.search(QUERIES).ids, PlainIndex(engine, REFERENCE).search(QUERIES).ids
    )


def test_our_own_ids_survive_a_direct_removal():
    engine = faiss_index("Flat", STORED[:0])
    index = PlainIndex(engine, REFERENCE)
    index.add(STORED, 1000 + np.arange(600))
    engine.remove_ids(np.array([0, 1]))
    index.refit()
    expected = oracle.csls(QUERIES, STORED[2:], REFERENCE)
    oracle.assert_exact(index.search(QUERIES), expected, 1002 + np.arange(598))


def test_a_reset_graph_is_not_read(tmp_path):
    engine = faiss_index("HNSW16", STORED)
    index = PlainIndex(engine, REFERENCE)
    engine.reset()
    engine.add(STORED[::-1].copy())
    assert_demands_refit(index, tmp_path)


def test_a_label_swapped_directly_is_caught_when_met():
    engine = hnswlib_index("cosine", STORED, allow_replace_deleted=True)
    index = PlainIndex(engine, REFERENCE, low_memory=True)  # a copy of the graph never meets it
    engine.mark_deleted(5)
    engine.add_items(QUERIES[:1], [777], replace_deleted=True)
    with pytest.raises(RuntimeError, match="refit"):
        index.search(QUERIES)


def test_refit_asks_for_the_originals_of_vectors_added_directly():
    engine = faiss_index("SQ8", STORED[:500])
    index = PlainIndex(engine, REFERENCE, vectors=STORED[:500])
    engine.add(STORED[500:])
    with pytest.raises(ValueError, match=r"refit\(vectors="):
        index.refit()
    index.refit(vectors=STORED)
    expected = oracle.csls(QUERIES, STORED, REFERENCE)
    oracle.assert_exact(index.search(QUERIES, candidates=300), expected)


@pytest.mark.parametrize("factory", ["Flat", "IVF4,Flat"])
def test_tombstones_of_a_mapped_index_hold_once_it_is_writable(factory, tmp_path):
    faiss.write_index(faiss_index(factory, STORED), str(tmp_path / "engine"))
    index = PlainIndex(
        faiss.read_index(str(tmp_path / "engine"), from_faiss("IO_FLAG_MMAP_IFC")), REFERENCE
    )
    index.remove([0, 1])
    index.save(tmp_path / "index")
    index = CSLSIndex.load(tmp_path / "index")
    index.refit()
    index.add(QUERIES[0], [1])
    expected = oracle.csls(QUERIES, np.vstack([QUERIES[:1], STORED[2:]]), REFERENCE)
    oracle.assert_exact(index.search(QUERIES, candidates=300), expected, np.arange(1, 600))
    assert index.engine.ntotal == 599


@pytest.mark.parametrize("factory", ["PQ16x4fs_64", "RaBitQfs_64", "IVF4,PQ16x4fs_64"])
def test_fastscan_with_wide_blocks_is_wrapped_only_under_a_refinement(factory):
    with pytest.raises(ValueError, match="block size of 32"):
        PlainIndex(faiss_index(factory, STORED, "l2"), REFERENCE, vectors=STORED)
    index = PlainIndex(faiss_index(f"{factory},RFlat", STORED[:500], "l2"), REFERENCE)
    index.remove([3])
    index.add(STORED[500:])
    kept = np.delete(np.arange(600), 3)
    found = index.cosine_search(STORED[kept], 1, candidates=200).ids
    np.testing.assert_array_equal(found[:, 0], kept)


def test_switching_the_direct_map_is_a_direct_change(tmp_path):
    engine = faiss_index("IVF4,Flat", STORED)
    index = PlainIndex(engine, REFERENCE)
    for switched_on, removed in ((True, 5), (False, 6)):
        engine.make_direct_map(switched_on)
        with pytest.raises(RuntimeError, match="refit"):
            index.save(tmp_path / "index")
        index.refit()
        index.remove([removed])
        index.save(tmp_path / "index")
    loaded = CSLSIndex.load(tmp_path / "index")
    np.testing.assert_array_equal(loaded.ids, np.delete(np.arange(600), [5, 6]))
    assert loaded.cosine_search(STORED[7], 1).ids == 7


@pytest.mark.parametrize("factory", ["IVF4,SQ8", "IVF4,PQ16x4", "PCA16,IVF4,Flat"])
def test_refit_does_not_keep_the_original_of_a_replaced_vector(factory):
    engine = faiss_index(factory, STORED, "l2")
    index = PlainIndex(engine, REFERENCE, vectors=STORED)
    replaced = STORED.copy()
    replaced[7] = -STORED[7]
    engine.remove_ids(np.array([7]))
    engine.add_with_ids(replaced[7:8], np.array([7]))
    with pytest.raises(ValueError, match=r"refit\(vectors="):
        index.refit()
    index.refit(vectors=replaced)
    assert index.cosine_search(replaced[7], 1).ids == 7


def test_originals_partly_out_of_order_are_refused():
    with pytest.raises(ValueError, match="do not match"):
        swapped = STORED[[1, 0, *range(2, 600)]]
        PlainIndex(faiss_index("SQ8", STORED), REFERENCE, vectors=swapped)


def test_a_new_id_is_never_a_removed_one():
    engine = faiss_index("Flat", STORED)
    index = PlainIndex(engine, REFERENCE)
    index.remove([599])
    engine.add(QUERIES[:1])
    index.refit()
    assert index.cosine_search(QUERIES[0], 1).ids == 600
    graph = hnswlib_index("cosine", STORED)
    graph.mark_deleted(599)
    assert PlainIndex(graph, REFERENCE).add(QUERIES[0]) == 600


@pytest.mark.parametrize(
    "kind", [*KINDS, Kind("SQ8"), Kind("IDMap,HNSW16", sparse_ids=True), Kind("IVF4,SQ8")], ids=str
)
def test_a_refilled_engine_is_noticed(kind, tmp_path):
    engine, ids = kind.make(STORED), kind.ids(600)
    index = PlainIndex(engine, REFERENCE, vectors=STORED if kind.originals else None)
    others = STORED.copy()
    others[1:-1] = oracle.unit(STORED[1:-1] + 0.05 * STORED[2:])  # the same lists, mostly
    if kind.spec == "hnswlib":
        engine.add_items(others, ids)
    else:
        engine.reset()
        if kind.spec.startswith("usearch"):
            engine.add(ids, others)
        else:
            engine.add_with_ids(others, ids) if kind.sparse_ids else engine.add(others)
    time.sleep(0.003)  # slow engines are looked into at most every 2 ms
    assert_demands_refit(index, tmp_path)


@pytest.mark.parametrize(
    "kind",
    [
        Kind("HNSW16"),
        Kind("IDMap2,HNSW16", "l2", sparse_ids=True),
        Kind("IDMap,IVF4,Flat", sparse_ids=True),
        Kind("IVF4,Flat:Array"),
        Kind("PQ16x4fs,RFlat", "l2"),
        Kind("HNSW16,SQ8", "l2", originals=True),
        Kind("hnswlib", "l2", sparse_ids=True),
    ],
    ids=str,
)
def test_compact_drops_the_tombstones_and_keeps_the_ids(kind):
    engine, ids = kind.make(STORED), kind.ids(600)
    index = PlainIndex(engine, REFERENCE, vectors=STORED if kind.originals else None)
    index.remove(ids[::3])
    assert index.info()["tombstones"] == 200
    before, kept = engine_bytes(engine), np.flatnonzero(np.arange(600) % 3)
    index.compact()
    assert engine_bytes(engine) == before
    assert index.info()["tombstones"] == 0
    assert getattr(index.engine, "element_count" if kind.spec == "hnswlib" else "ntotal") == 400
    new = index.add(QUERIES[0])
    assert new > ids.max()
    expected = oracle.csls(QUERIES, np.vstack([STORED[kept], QUERIES[:1]]), REFERENCE)
    for _ in range(2):
        oracle.assert_exact(index.search(QUERIES, candidates=300), expected, [*ids[kept], *new])
        index.refit()


def test_compact_refuses_to_compress_twice():
    index = PlainIndex(faiss_index("HNSW16,SQ8", STORED), REFERENCE)
    index.remove([1])
    with pytest.raises(ValueError, match="originals"):
        index.compact()


@pytest.mark.parametrize(
    "kind", [Kind("usearch:f32", "cos"), Kind("hnswlib", "cosine"), Kind("HNSW16")], ids=str
)
def test_recall_holds_when_the_queries_own_topics_are_removed(kind):
    random = np.random.default_rng(0)
    centres, topics = random.standard_normal((8, 32)), random.integers(8, size=6000)
    rows = centres[[*topics, *random.integers(2, size=600)]]
    rows += 0.7 * random.standard_normal(rows.shape)
    rows = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)
    stored, reference, queries = np.split(rows, [6000, 6400])
    index = CSLSIndex(kind.make(stored), reference, low_memory=True, threads=1)
    index = pickle.loads(pickle.dumps(index))
    index.remove(np.flatnonzero(topics < 2))
    ids = index.ids
    scores = 2 * index.correction.queries(queries) @ stored[ids].T - index.penalties(ids)
    best = ids[np.argsort(-scores)[:, :10]]
    assert (index.search(queries).ids[:, :, None] == best[:, None]).any(axis=1).mean() >= 0.98
