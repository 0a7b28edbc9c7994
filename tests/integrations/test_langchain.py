"""The LangChain store, beside the FAISS store that it replaces."""

import asyncio
import copy
import datetime as dt
import enum
import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import faiss
import numpy as np
import pytest

from csls_rerank import CSLS, CSLSIndex

for package in ("langchain_community", "langchain_tests"):
    pytest.importorskip(package, reason=f"needs {package}, from the test extra")

from langchain_community.docstore.in_memory import InMemoryDocstore  # noqa: E402
from langchain_community.vectorstores import FAISS  # noqa: E402
from langchain_core.embeddings import Embeddings  # noqa: E402
from langchain_tests.integration_tests.vectorstores import VectorStoreIntegrationTests  # noqa: E402

from csls_rerank.integrations.langchain import CSLSVectorStore  # noqa: E402

COUNT = 300
pytestmark = pytest.mark.filterwarnings("ignore:Relevance scores", "ignore:Normalizing L2")


class Lookup(Embeddings):
    """The document "7" is English row 7, and the query "7" is its Bengali translation."""

    def __init__(self, real, scaled=False):
        lengths = np.random.default_rng(0).uniform(0.5, 6, (2, len(real["en"]), 1)) ** scaled
        self.stored, self.queries = (np.stack([real["en"], real["bn"]]) * lengths).astype("f4")
        self.embedded = 0

    def embed_documents(self, texts):
        self.embedded += len(texts)
        return [self.stored[int(text)].tolist() if text else [0.0] * 384 for text in texts]

    def embed_query(self, text):
        return self.queries[int(text)].tolist()


def names(rows):
    return [str(row) for row in rows]


def metadata(row):
    fields = {"n": row, "group": row % 7, "tags": ["a", "b"][: row % 3], "day": f"d{row:04}"}
    return fields | ({"rare": True} if row % 100 == 99 else {})


def faiss_store(embedding, kind=None, **settings):
    texts, metadatas = names(range(COUNT)), [metadata(row) for row in range(COUNT)]
    if kind is None:
        return FAISS.from_texts(texts, embedding, metadatas, texts, **settings)
    index = faiss.index_factory(384, kind)
    index.train(embedding.stored[:COUNT])
    if "IVF" in kind:
        index.nprobe = index.nlist
    store = FAISS(embedding, index, InMemoryDocstore(), {}, **settings)
    store.add_texts(texts, metadatas, texts)
    return store


def ids(documents):
    return [document.id for document in documents]


def scores(store, query, k=2 * COUNT):
    return {found.id: score for found, score in store.similarity_search_with_score(query, k)}


@pytest.fixture
def lookup(real):
    return Lookup(real)


@pytest.fixture(scope="module")
def log(real):
    return real["bn"][1000:1400]


@pytest.fixture
def store(lookup, log):
    return CSLSVectorStore.from_faiss(faiss_store(lookup), log)


@pytest.fixture(scope="module")
def pair(real, log):
    """For tests that change neither."""
    old = faiss_store(Lookup(real))
    return old, CSLSVectorStore.from_faiss(old, log)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.anyio
class TestLangChainsOwnSuite(VectorStoreIntegrationTests):
    @pytest.fixture(params=[None, 50], ids=["no reference", "reference"])
    def vectorstore(self, request):
        reference = request.param and [f"query {n}" for n in range(request.param)]
        return CSLSVectorStore(self.get_embeddings(), reference)


def test_keeps_the_gain_of_the_index_without_embedding_again(real, lookup):
    half, others = np.array_split(np.random.default_rng(0).permutation(len(real["en"])), 2)
    old = FAISS.from_texts(names(half), lookup, ids=names(half))
    new = CSLSVectorStore.from_faiss(old, names(others))
    assert lookup.embedded == len(half)
    before, after = (
        np.mean([ids(one.similarity_search(name, 1)) == [name] for name in names(half)])
        for one in (old, new)
    )
    bare = CSLSIndex.build(real["en"][half], real["bn"][others]).search(real["bn"][half], 1)
    gain = np.mean(bare.ids[:, 0] == np.arange(len(half))) - before
    assert gain > 0.02
    assert after - before >= 0.9 * gain


@pytest.mark.parametrize(
    ("scaled", "kind", "settings"),
    [
        (False, None, {}),
        (True, None, {}),
        (True, None, {"normalize_L2": True}),
        (True, None, {"distance_strategy": "COSINE"}),
        (False, None, {"distance_strategy": "MAX_INNER_PRODUCT"}),
        (True, None, {"distance_strategy": "MAX_INNER_PRODUCT", "normalize_L2": True}),
        (True, "L2norm,Flat", {}),
        (True, "IVF4,Flat", {}),
    ],
)
def test_scores_are_the_old_stores(real, log, tmp_path, scaled, kind, settings):
    embedding = Lookup(real, scaled)
    old = faiss_store(embedding, kind, **settings)
    stores = [CSLSVectorStore.from_faiss(old, log)]
    if kind is None:
        stores.append(CSLSVectorStore.from_texts(names(range(COUNT)), embedding, **settings))
    for one in (old, *stores):
        one.add_embeddings([("400", embedding.stored[400] * 3)])
    stores[0].save_local(tmp_path)
    stores.append(CSLSVectorStore.load_local(tmp_path, embedding))
    expected, *found = (
        {doc.page_content: s for doc, s in one.similarity_search_with_score("5", 1000)}
        for one in (old, *stores)
    )
    assert found == [pytest.approx(expected, rel=1e-4, abs=1e-5)] * len(stores)


def test_an_identical_vector_is_at_distance_zero(real):
    embedding = Lookup(real, scaled=True)
    new = CSLSVectorStore.from_faiss(faiss_store(embedding))
    [(found, score)] = new.similarity_search_with_score_by_vector(embedding.stored[8], 1)
    assert (found.id, score) == ("8", 0)


def test_inner_products_of_raw_vectors_are_refused(real, log):
    old = faiss_store(Lookup(real, scaled=True), distance_strategy="MAX_INNER_PRODUCT")
    with pytest.raises(ValueError, match="lengths are the signal"):
        CSLSVectorStore.from_faiss(old, log)


@pytest.mark.parametrize(
    "settings", [{}, {"distance_strategy": "COSINE"}, {"relevance_score_fn": lambda d: 1 - d / 4}]
)
def test_relevance_is_the_old_stores(lookup, log, settings):
    old = faiss_store(lookup, **settings)
    expected, found = (
        {doc.id: s for doc, s in one.similarity_search_with_relevance_scores("5", COUNT)}
        for one in (old, CSLSVectorStore.from_faiss(old, log))
    )
    assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("strategy", ["EUCLIDEAN_DISTANCE", "MAX_INNER_PRODUCT"])
def test_thresholds_keep_the_nearest(lookup, log, strategy):
    new = CSLSVectorStore.from_faiss(faiss_store(lookup, distance_strategy=strategy), log)
    cosines = lookup.stored[:COUNT] @ lookup.queries[5]
    nearest, cut = set(names(np.argsort(-cosines)[:6])), float(np.sort(cosines)[-7:-5].mean())
    score = cut if strategy == "MAX_INNER_PRODUCT" else 2 - 2 * cut
    relevance = cut if strategy == "MAX_INNER_PRODUCT" else 1 - score / 2**0.5
    assert set(ids(new.similarity_search("5", COUNT, score_threshold=score))) == nearest
    retriever = new.as_retriever(
        search_type="similarity_score_threshold",
        search_kwargs={"k": COUNT, "score_threshold": relevance},
    )
    assert set(ids(retriever.invoke("5"))) == nearest


FILTERS = [
    {},
    {"group": 3},
    {"group": 3.0, "n": {"$gte": 100, "$lt": 200.5}},
    {"group": [1, 2]},
    {"group": {"$neq": 1}},
    {"group": {"$in": (0, 6)}, "n": {"$nin": list(range(50))}},
    {"n": {"$in": range(20, 23)}},
    {"day": {"$gt": "d0290"}},
    {"day": {"$in": "d0007 d0009"}},
    {"tags": {"$eq": ["a"]}},
    {"tags": [[], ["a", "b"]]},
    {"rare": True},
    {"rare": None},
    {"absent": 1},
    {"$or": [{"n": {"$lte": 3}}, {"$and": [{"group": 2}, {"$not": {"n": {"$gt": 30}}}]}]},
    {"$or": []},
    lambda fields: fields["group"] == 3,
    lambda fields: "rare" in fields,
]


@pytest.mark.parametrize("filter", FILTERS, ids=range(len(FILTERS)))
def test_a_filter_gives_the_best_of_all_that_pass_the_old_one(pair, filter):
    old, new = pair
    passing = set(ids(old.similarity_search("5", COUNT, filter, COUNT)))
    expected = [id for id in ids(new.similarity_search("5", COUNT)) if id in passing]
    for k in (4, COUNT):
        assert ids(new.similarity_search("5", k, filter)) == expected[:k]


def test_a_predicate_finds_the_furthest_document(real, lookup):
    new = CSLSVectorStore.from_texts(names(range(1500)), lookup, [{"n": n} for n in range(1500)])
    last = int((real["en"][:1500] @ real["bn"][5]).argmin())
    [found] = new.similarity_search("5", 1, lambda fields: fields["n"] == last)
    assert found.page_content == str(last)


def test_filters_where_the_old_store_fails(pair):
    def passing(filter):
        return sorted(ids(pair[1].similarity_search("5", COUNT, filter)))

    assert passing({"rare": {"$gt": 0}}) == ["199", "299", "99"]  # it raises on None > 0
    assert passing({"$or": [{"n": 1}, {"n": 2}], "group": 2}) == ["2"]  # it ignores "group"
    with pytest.raises(TypeError, match="cannot compare"):
        passing({"n": {"$gt": "3"}})
    for filter in ({"$xor": []}, {"n": {"$like": 1}}, "n = 1"):
        with pytest.raises(ValueError, match="filter"):
            passing(filter)


def test_filters_follow_changes(store, random):
    held = {str(row): metadata(row) for row in range(COUNT)}
    for step in range(12):
        rows = random.choice(400, 60, replace=False).tolist()
        fresh = {str(row): metadata(row + step) for row in rows[:20]}
        store.add_texts(list(fresh), list(fresh.values()), list(fresh))
        store.delete(names(rows[20:]))
        held = {id: fields for id, fields in (held | fresh).items() if int(id) not in rows[20:]}
        for filter in FILTERS[1:3] + FILTERS[7:8]:
            test = FAISS._create_filter_func(filter)
            expected = {id for id, fields in held.items() if test(fields)}
            assert set(ids(store.similarity_search("5", 1000, filter))) == expected


def test_callers_cannot_edit_the_stored_metadata(store):
    given = {"tags": ["x"]}
    store.add_texts(["400"], [given], ["400"])
    given["tags"].append("y")
    store.similarity_search("400", 1, {"tags": {"$eq": ["x"]}})[0].metadata["tags"].append("z")
    assert store.get_by_ids(["400"])[0].metadata == {"tags": ["x"]}


@pytest.mark.parametrize("weight", [0.2, 0.5, 1])
def test_mmr(pair, weight):
    old, new = pair
    plain = CSLSVectorStore.from_faiss(old)
    for query in names(range(10)):
        expected = old.max_marginal_relevance_search(query, 5, 30, weight)
        assert plain.max_marginal_relevance_search(query, 5, 30, weight) == expected
        diverse = ids(new.max_marginal_relevance_search(query, 5, 30, weight, {"group": 1}))
        best = ids(new.similarity_search(query, 30, {"group": 1}))
        assert len(set(diverse) & set(best)) == 5
        assert diverse == best[:5] if weight == 1 else diverse[0] == best[0]
    assert new.max_marginal_relevance_search("5", filter={"absent": 1}) == []


def test_async_calls_await_the_embedding(real, pair):
    class Awaited(Lookup):
        def embed_query(self, text):
            raise AssertionError("blocked the loop")

        async def aembed_query(self, text):
            return self.queries[int(text)]

    new = pair[1]
    awaited = CSLSVectorStore.deserialize_from_bytes(new.serialize_to_bytes(), Awaited(real))
    for kind in ("similarity", "mmr", "similarity_score_threshold"):
        search = {
            "k": 3,
            "filter": {"group": 2},
        }
        search |= {"score_threshold": -1.0} if "threshold" in kind else {}
        first, second = (
            s.as_retriever(search_type=kind, search_kwargs=search) for s in (new, awaited)
        )
        assert asyncio.run(second.ainvoke("9")) == first.invoke("9") != []


@pytest.mark.parametrize("kind", [None, "HNSW16", "IVF4,Flat"])
def test_changes_after_the_takeover_and_the_old_store(lookup, log, tmp_path, kind):
    old, held = faiss_store(lookup, kind), {str(row): row for row in range(COUNT)}
    if kind is None:
        old.delete(["0", "17"])
        del held["0"], held["17"]
    before = scores(old, "5")
    new = CSLSVectorStore.from_faiss(old, log)
    new.delete(["3", "3", "unknown"])
    new.add_texts(["500", "501"], ids=["4", "new"])
    del held["3"]
    assert scores(old, "5") == before
    old.add_texts(["600"])
    new.save_local(tmp_path)
    expected = {
        id: np.square(lookup.stored[row] - lookup.queries[5]).sum()
        for id, row in (held | {"4": 500, "new": 501}).items()
    }
    for one in (new, CSLSVectorStore.load_local(tmp_path, lookup), copy.deepcopy(new)):
        assert scores(one, "5") == pytest.approx(expected, abs=1e-5)
        assert [doc.page_content for doc in one.get_by_ids(["3", "4"])] == ["500"]


def test_a_store_that_is_out_of_step_is_refused(lookup):
    inverted, flat = faiss_store(lookup, "IVF4,Flat"), faiss_store(lookup)
    inverted.delete(["0"])
    with pytest.raises(ValueError, match="already exist"):
        flat.add_texts(["1"], ids=["1"])
    for old in (inverted, flat):
        with pytest.raises(ValueError, match="out of step"):
            CSLSVectorStore.from_faiss(old)


@pytest.mark.parametrize(
    ("last", "id", "message"),
    [
        ([1.0] * 384, "1", "Duplicate ids"),
        ([1.0] * 383, "x", "383 dimensions"),
        ([np.nan] * 384, "x", "NaN"),
        ([1e30] * 384, "x", "length"),  # found only after the old vector has been removed
    ],
)
def test_a_failed_upsert_changes_nothing(real, log, last, id, message):
    new = CSLSVectorStore.from_faiss(faiss_store(Lookup(real, scaled=True)), log)
    before = new.similarity_search_with_score("1", 1000)
    with pytest.raises(ValueError, match=message):
        new.add_embeddings([("a", [1.0] * 384), ("b", last)], ids=["1", id])
    assert new.similarity_search_with_score("1", 1000) == before


def test_an_empty_text_is_kept_and_never_found(lookup, log):
    old = FAISS.from_texts(["1", "", "2"], lookup, ids=["1", "blank", "2"])
    new = CSLSVectorStore.from_faiss(old, log)
    new.add_texts([""], ids=["another"])
    assert set(scores(new, "1")) == {"1", "2"}
    assert len(new.max_marginal_relevance_search("1")) == 2
    assert ids(new.get_by_ids(["blank", "another"])) == ["blank", "another"]


def test_ranks_by_cosine_until_it_has_a_reference(lookup, tmp_path):
    CSLSVectorStore(lookup).save_local(tmp_path)
    new = CSLSVectorStore.load_local(tmp_path, lookup)
    new.merge_from(faiss_store(lookup))
    stored, query, log = lookup.stored[:COUNT].astype(float), lookup.queries[5], range(900, 1200)
    assert ids(new.similarity_search("5", 10)) == names(np.argsort(-stored @ query)[:10])
    assert not new.index.correction.coupled  # or each add would read every vector
    with pytest.raises(ValueError, match="need a reference"):
        new.refit(method=CSLS())
    new.refit(iter(names(log)), CSLS())
    penalties = np.sort(stored @ np.unique(lookup.queries[log], axis=0).T)[:, -10:].mean(axis=1)
    expected = np.argsort(penalties - 2 * stored @ query)[:10]
    assert ids(new.similarity_search("5", 10)) == names(expected)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_small_store_is_saved_with_its_reference(lookup, log, tmp_path, count):
    CSLSVectorStore.from_texts(names(range(count)), lookup, reference=log).save_local(tmp_path)
    loaded = CSLSVectorStore.load_local(tmp_path, lookup)
    loaded.add_texts(["9"])
    assert len(loaded.similarity_search("5", 9)) == count + 1
    assert loaded.index.info()["reference"] > 300


def test_an_empty_store_can_be_its_own_reference(lookup):
    new = CSLSVectorStore.from_texts(names(range(COUNT)), lookup, reference="self", method=CSLS())
    bare = CSLSIndex.build(lookup.stored[:COUNT], "self", method=CSLS())
    found = [int(doc.page_content) for doc in new.similarity_search("5", 20)]
    assert found == bare.search(lookup.queries[5], 20).ids[0].tolist()


def test_clicks_outlast_an_upsert_and_a_file(store, lookup, tmp_path):
    def rank(one):
        return ids(one.similarity_search("5", COUNT)).index("30")

    before = rank(store)
    store.refit(clicks=(["5"] * 41, ["30"] * 40 + ["deleted since"]))
    clicked = rank(store)
    store.add_texts(["30"], ids=["30"])
    store.save_local(tmp_path)
    loaded = CSLSVectorStore.load_local(tmp_path, lookup)
    loaded.refit()
    assert max(clicked, rank(store), rank(loaded)) < before / 4
    with pytest.raises(ValueError, match="none of the ids"):
        store.refit(clicks=(None, ["unknown"]))


def test_searches_beside_upserts_see_whole_changes(store, lookup):
    done, seen, faults = threading.Event(), [], []

    def search():
        try:
            while not done.is_set():
                seen.append(store.similarity_search_with_score("5", 9, {"n": {"$lt": 3}}))
        except Exception as error:
            faults.append(error)

    threads = [threading.Thread(target=search) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for row in range(400, 460):
            store.add_texts([str(row), str(row + 100)], [{"n": 0}, {"n": 1}], ["0", "1"])
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert seen and not faults
    for hits in seen:
        assert sorted(doc.id for doc, _ in hits) == ["0", "1", "2"]
        rows = lookup.stored[[int(doc.page_content) for doc, _ in hits]]
        assert np.allclose([s for _, s in hits], np.square(rows - lookup.queries[5]).sum(axis=1))


def test_metadata_comes_back_from_a_file_as_it_was(lookup, tmp_path):
    moment = dt.datetime(2024, 10, 27, 1, 30, fold=1, tzinfo=ZoneInfo("Europe/London"))
    values = [
        (1, [2, (3,)]), {4}, frozenset("a"), b"\xff", {1: "x", (2, 3): None}, {"$type": "set"},
        moment, moment.astimezone(dt.UTC), moment.date(), dt.time(1, 2), dt.timedelta(-1, 2, 3),
        Decimal("1.10"), UUID(int=5), Path("a/b"), np.float32(0.1), np.float64(1), np.str_("é"),
        np.arange(4, dtype="i2").reshape(2, 2), np.datetime64("2024-01-02"), 2**70, float("nan"),
        "\ud800",
    ]  # fmt: skip
    CSLSVectorStore.from_texts(["1"], lookup, [{"all": values}], ids=["1"]).save_local(tmp_path)
    loaded = CSLSVectorStore.load_local(tmp_path, lookup, allow_dangerous_deserialization=True)
    assert repr(loaded.get_by_ids(["1"])[0].metadata) == repr({"all": values})


def test_metadata_that_needs_pickle_leaves_the_file_alone(store, tmp_path):
    store.save_local(tmp_path)
    before = (tmp_path / "index.csls").read_bytes()
    store.add_texts(["400"], [{"level": enum.IntEnum("Level", "LOW").LOW}], ["odd"])
    with pytest.raises(TypeError, match=r"'odd' holds .*Level"):
        store.save_local(tmp_path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_faiss_folder_points_to_the_takeover(pair, lookup, tmp_path):
    pair[0].save_local(tmp_path)
    with pytest.raises(FileNotFoundError, match="from_faiss"):
        CSLSVectorStore.load_local(tmp_path, lookup)


def test_the_frameworks_load_only_on_request():
    script = """
import sys, csls_rerank, csls_rerank.integrations
csls_rerank.CSLSIndex
assert not [name for name in sys.modules if name.startswith(("langchain", "llama_index"))]
sys.modules.update(langchain_core=None, llama_index=None)
for name in "langchain", "llama_index":
    try:
        __import__("csls_rerank.integrations." + name)
    except ImportError as error:
        print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "csls-rerank[langchain]" in printed and "csls-rerank[llama-index]" in printed
