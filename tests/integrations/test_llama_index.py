"""The LlamaIndex store, beside the FAISS stores that it replaces."""

import asyncio
import datetime as dt
import pickle

import faiss
import numpy as np
import pytest

from csls_rerank import CSLSIndex
from csls_rerank.demo import load_vectors

pytest.importorskip(
    "llama_index.vector_stores.faiss", reason="needs LlamaIndex's FAISS stores, from the test extra"
)

import fsspec
from llama_index.core import Document, StorageContext, VectorStoreIndex, load_index_from_storage
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.schema import NodeRelationship, RelatedNodeInfo, TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery
from llama_index.vector_stores.faiss import FaissMapVectorStore, FaissVectorStore

from csls_rerank.integrations.llama_index import CSLSVectorStore

COUNT = 60
STORED, QUERIES = (load_vectors()[language] for language in ("en", "bn"))
LOG = QUERIES[1000:1400]


class Lookup(BaseEmbedding):
    """The text "7" is English row 7, and the query "7" is its Bengali translation."""

    def _get_text_embedding(self, text):
        return STORED[int(text.split()[-1])].tolist()

    def _get_query_embedding(self, query):
        return QUERIES[int(query)].tolist()

    async def _aget_query_embedding(self, query):
        return self._get_query_embedding(query)


def unsplit(documents, **_):
    return [node(int(document.text), document=document.id_) for document in documents]


SETTINGS = {"embed_model": Lookup(), "transformations": [unsplit]}


def node(row, id=None, document=None):
    fields = {"n": row, "tags": ["a", "b"][: row % 3], "title": f"Part {row % 11}"}
    source = RelatedNodeInfo(node_id=document or f"doc{row // 2}")
    return TextNode(
        id_=id or f"n{row}",
        text=str(row),
        metadata=fields | ({"rare": "yes"} if row % 20 == 0 else {}),
        relationships={NodeRelationship.SOURCE: source},
    )


def index_over(store, rows=range(COUNT)):
    context = StorageContext.from_defaults(vector_store=store)
    return VectorStoreIndex([node(row) for row in rows], storage_context=context, **SETTINGS)


def loaded(store, folder, fs=None):
    context = StorageContext.from_defaults(vector_store=store, persist_dir=str(folder), fs=fs)
    return load_index_from_storage(context, **SETTINGS)


def old_store(kind):
    engine = faiss.index_factory(384, kind.removesuffix(" IP"), 0 if "IP" in kind else 1)
    engine.train(STORED[:200])
    if "IVF" in kind:
        engine.nprobe = engine.nlist
    if "HNSW" in kind:
        engine.hnsw.efSearch = 200
    return (FaissMapVectorStore if "IDMap" in kind else FaissVectorStore)(engine)


def found(index, query="5", k=1000, **options):
    hits = index.as_retriever(similarity_top_k=k, **options).retrieve(query)
    return {int(hit.text): hit.score for hit in hits}


def distances(rows):
    expected = {row: np.square(STORED[row] - QUERIES[5]).sum() for row in rows}
    return pytest.approx(expected, abs=1e-5)


def filters(*parts, condition="and"):
    parts = [
        MetadataFilter(key=p[0], operator=p[1], value=p[2]) if isinstance(p, tuple) else p
        for p in parts
    ]
    return MetadataFilters(filters=parts, condition=condition)


@pytest.fixture(scope="module")
def pair():
    """An index over LlamaIndex's default store, which can filter, and one over ours."""
    index = index_over(old_store("Flat"))
    CSLSVectorStore.from_faiss(index, LOG)
    return index_over(None), index


def test_keeps_the_gain_of_the_index():
    half, others = np.array_split(np.random.default_rng(0).permutation(len(STORED)), 2)
    old = old_store("Flat")
    old.add([TextNode(embedding=row) for row in STORED[half].tolist()])
    new = CSLSVectorStore.from_faiss(old, [str(row) for row in others], embed_model=Lookup())
    queries = [VectorStoreQuery(row) for row in QUERIES[half].tolist()]
    before, after = (
        np.mean([store.query(query).ids == [str(n)] for n, query in enumerate(queries)])
        for store in (old, new)
    )
    bare = CSLSIndex.build(STORED[half], QUERIES[others]).search(QUERIES[half], 1)
    gain = np.mean(bare.ids[:, 0] == np.arange(len(half))) - before
    assert gain > 0.02
    assert after - before >= 0.9 * gain


@pytest.mark.parametrize("kind", ["Flat", "Flat IP", "IDMap2,Flat", "HNSW16", "IVF4,Flat"])
def test_a_saved_store_is_taken_over_alone(kind, tmp_path):
    old = index_over(old_store(kind))
    old.storage_context.persist(tmp_path)
    saved = type(old.vector_store).from_persist_dir(str(tmp_path))
    index = loaded(CSLSVectorStore.from_faiss(saved, LOG), tmp_path)
    retriever = index.as_retriever(similarity_top_k=1000)
    for one in (old, index):
        one.insert_nodes([node(400), node(401, id="7")])  # a name that is also a position
    assert len(retriever.retrieve("5")) == COUNT + 2
    assert saved.client.ntotal == COUNT
    index.storage_context.persist(tmp_path)
    again = loaded(CSLSVectorStore.from_persist_dir(tmp_path), tmp_path)
    assert list(found(again)) == list(found(index)) != list(found(old))
    assert found(again) == pytest.approx(found(old), abs=1e-5)


@pytest.mark.parametrize("kind", ["Flat", "IDMap2,Flat"])
def test_filters_and_deletes_ask_for_the_nodes(kind, tmp_path):
    old = index_over(old_store(kind))
    old.storage_context.persist(tmp_path)
    store = CSLSVectorStore.from_faiss(old.vector_store, LOG)
    index, some = loaded(store, tmp_path), filters(("n", "<", 4))
    calls = [lambda: found(index, filters=some), lambda: index.delete_ref_doc("doc0")]
    if kind == "Flat":
        calls.append(lambda: index.delete_nodes(["3"]))
    for call in calls:
        with pytest.raises(ValueError, match=r"attach\(index\)"):
            call()
    assert found(index) == distances(range(COUNT))
    store.attach(index)
    index.delete_ref_doc("doc0")
    assert found(index, filters=some) == distances([2, 3])


@pytest.mark.parametrize("kind", ["Flat", "IDMap,Flat", "HNSW16"])
@pytest.mark.parametrize("protocol", [None, "memory"])
def test_an_index_is_taken_over_and_changed(kind, protocol, tmp_path):
    index = index_over(old_store(kind))
    earlier = index.as_retriever()
    index.insert_nodes([node(300, id="n9")])  # FAISS keeps both vectors
    store = CSLSVectorStore.from_faiss(index, [str(row) for row in range(1000, 1100)])
    assert index.vector_store is index.storage_context.vector_store is store
    index.delete_ref_doc("doc0", delete_from_docstore=True)
    index.update_ref_doc(Document(id_="doc1", text="400"))
    index.delete_nodes(["n4"], delete_from_docstore=True)
    index.insert_nodes([node(401, id="n5"), node(402, id="n5")])
    store.delete_nodes(filters=filters(("n", "==", 6)))
    fs = protocol and fsspec.filesystem(protocol)
    index.storage_context.persist(tmp_path, fs=fs)
    again = loaded(CSLSVectorStore.from_persist_dir(tmp_path, fs), tmp_path, fs)
    rows = [7, 8, *range(10, COUNT), 300, 400, 402]
    assert found(index) == found(again) == distances(rows)
    again.delete_ref_doc("doc1")
    assert 400 not in found(again)
    with pytest.raises(AttributeError, match="make the retriever"):
        earlier.retrieve("5")


def test_a_map_store_that_added_after_deleting():
    index = index_over(old_store("IDMap2,Flat"))
    index.delete_nodes(["n0"], delete_from_docstore=True)
    index.insert_nodes([node(400)])  # under the FAISS id that the last node has
    index.delete_ref_doc("doc1", delete_from_docstore=True)  # leaves its vectors behind
    CSLSVectorStore.from_faiss(index, LOG)
    assert found(index) == distances([1, *range(4, COUNT), 400])


def test_a_map_store_that_lost_track_is_refused():
    index = index_over(old := old_store("IDMap2,Flat"))
    index.delete_nodes(["n0"])
    index.insert_nodes([node(400, id="n3")])
    with pytest.raises(ValueError, match="several nodes"):
        CSLSVectorStore.from_faiss(index, LOG)
    assert index.vector_store is old


def test_the_vectors_of_another_index_are_not_dropped():
    index = index_over(old_store("Flat"))
    VectorStoreIndex([node(400)], storage_context=index.storage_context, **SETTINGS)
    with pytest.raises(ValueError, match="also serves"):
        CSLSVectorStore.from_faiss(index, LOG)


def test_clicks_name_nodes():
    store = CSLSVectorStore.from_faiss(index := index_over(old_store("Flat")), LOG)
    before = list(found(index)).index(30)
    store.refit(clicks=(["5"] * 40, ["n30"] * 40))
    assert list(found(index)).index(30) < before


FILTERS = [
    filters(),
    filters(("n", ">=", 10), ("n", "<", 30.5), ("title", "!=", "Part 1")),
    filters(("n", "in", [1, 2]), ("title", ">", "Part 8"), condition="or"),
    filters(("n", "nin", [1, 2]), ("rare", "==", "yes"), condition="not"),
    filters(("rare", "!=", "yes")),
    filters(("rare", "<=", "z")),
    filters(("rare", "==", None)),
    filters(("tags", "is_empty", None)),
    filters(("tags", "contains", "b")),
    filters(("tags", "any", ["a", "c"])),
    filters(("tags", "all", ["a", "b"])),
    filters(("title", "text_match", "t 1")),
    filters(("title", "text_match_insensitive", "PART 2")),
    filters(("doc_id", "==", "doc4"), ("ref_doc_id", "==", "doc5"), condition="or"),
]


@pytest.mark.parametrize("some", FILTERS, ids=range(len(FILTERS)))
def test_filters_mean_what_they_do_in_the_default_store(pair, some):
    default, index = pair
    passing = found(default, filters=some)
    expected = [row for row in found(index) if row in passing]
    for k in (2, 1000):
        assert list(found(index, k=k, filters=some)) == expected[:k]


def test_nested_filters_and_doc_ids(pair):
    either = filters(("n", "<", 3), ("n", ">", 57), condition="or")
    nested = filters(either, ("n", "!=", 1))
    assert set(found(pair[1], filters=nested)) == {0, 2, 58, 59}
    assert set(found(pair[1], filters=nested, doc_ids=["doc0", "doc1"])) == {0, 2}


def test_mmr(pair):
    def diverse(weight):
        options = {"vector_store_kwargs": {"mmr_threshold": weight}}
        return found(pair[1], k=5, vector_store_query_mode="mmr", **options)

    def overlap(rows):
        return (STORED[list(rows)] @ STORED[list(rows)].T).sum()

    best = found(pair[1], k=5)
    assert list(diverse(1)) == list(best)
    assert overlap(diverse(0.1)) < overlap(best)
    assert diverse(0.1) == distances(diverse(0.1))


def test_an_empty_store_gives_cosines_and_takes_a_reference_later(pair, tmp_path):
    index = index_over(store := CSLSVectorStore(), [])
    assert found(index) == {}
    index.storage_context.persist(tmp_path)
    index = loaded(store := CSLSVectorStore.from_persist_dir(tmp_path), tmp_path)
    asyncio.run(index.ainsert_nodes([node(row) for row in range(COUNT)]))
    cosines = found(pair[0])
    assert list(found(index)) == list(cosines)
    store.refit(LOG)
    # The two stores round their vectors differently, which can swap near ties further down.
    assert list(found(index))[:10] == list(found(pair[1]))[:10] != list(cosines)[:10]
    hits = asyncio.run(index.as_retriever(similarity_top_k=COUNT).aretrieve("5"))
    cutoff = SimilarityPostprocessor(similarity_cutoff=np.mean(list(cosines.values())[5:7]))
    assert {int(hit.text) for hit in cutoff.postprocess_nodes(hits)} == set(list(cosines)[:6])
    store.clear()
    assert found(index) == {}


def test_a_pickled_store_keeps_its_nodes():
    index_over(store := CSLSVectorStore(LOG))
    query = VectorStoreQuery(QUERIES[5].tolist(), 9)
    assert pickle.loads(pickle.dumps(store)).query(query) == store.query(query)


def test_a_folder_without_our_file(tmp_path):
    with pytest.raises(ValueError, match="No existing"):
        CSLSVectorStore.from_persist_dir(tmp_path)
    index_over(old_store("Flat")).storage_context.persist(tmp_path)
    with pytest.raises(ValueError, match="from_faiss"):
        CSLSVectorStore.from_persist_dir(tmp_path)


def test_no_metadata_can_fail_a_persist(tmp_path):
    store = CSLSVectorStore()
    fields = {"day": dt.date(2024, 1, 2), "odd": object(), "raw": b"\xff"}
    store.add([TextNode(id_="a", embedding=[3, 4], metadata=fields)])
    store.persist(path := str(tmp_path / "new" / "store"))
    query = VectorStoreQuery([1, 0], filters=filters(("day", "==", "2024-01-02")))
    result = CSLSVectorStore.from_persist_path(path).query(query)
    assert (result.ids, result.similarities) == (["a"], [pytest.approx(0.6)])
