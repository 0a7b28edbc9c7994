"""The default depth finds 98% of the exact results, whatever the reference is like."""

import logging

import numpy as np
import oracle
import pytest
from engines import clustered, faiss_index, hnswlib_index
from plain import PlainIndex


@pytest.fixture(scope="module")
def phrases(real):
    """Sums of two real vectors, on the 48 leading directions."""
    axes = np.linalg.svd(np.vstack(list(real.values()))[::4], full_matrices=False)[2][:48].T

    def make(language, count, seed):
        pairs = (real[language] @ axes)[np.random.default_rng(seed).integers(1948, size=(2, count))]
        return oracle.unit(pairs[0] + 0.7 * pairs[1]).astype(np.float32)

    return make


@pytest.fixture(scope="module", params=["fetched", "walked"])
def graph(request, phrases):
    stored = phrases("en", 10_000, 0)
    if request.param == "walked":
        return stored, faiss_index("HNSW16", stored, "l2"), False
    return stored, hnswlib_index("cosine", stored, ef_construction=60), True


@pytest.mark.parametrize("reference", ["self", "ten", "paraphrases", "interleaved"])
def test_an_unrepresentative_reference(graph, phrases, reference, random):
    (stored, engine, low_memory), log = graph, phrases("bn", 2000, 1)
    reference = {
        "self": "self",
        "ten": log[:10],
        "paraphrases": np.vstack([log[0] + 0.02 * random.standard_normal((1800, 48)), log[:200]]),
        "interleaved": np.stack([phrases("en", 2000, 2), log], axis=1).reshape(-1, 48),
    }[reference]
    index, queries = PlainIndex(engine, reference, low_memory=low_memory), phrases("bn", 400, 3)
    expected = oracle.scores(queries, stored, index.penalties(index.ids))
    assert oracle.recall(index.search(queries).ids, expected) >= 0.975


@pytest.mark.parametrize("low_memory", [False, True])
def test_ties_do_not_hide_a_missing_first_result(low_memory, random):
    def tags(count):
        return oracle.unit(random.multinomial(2, np.ones(96) / 96, count) > 0).astype(np.float32)

    stored, reference, queries = tags(6000), tags(1500), tags(500)
    index = PlainIndex(faiss_index("HNSW32", stored, "l2"), reference, low_memory=low_memory)
    expected = oracle.scores(queries, stored, index.penalties(index.ids))
    assert oracle.recall(index.search(queries).ids[:, :1], expected) >= 0.97


@pytest.mark.parametrize("factory", ["HNSW16,SQfp16", "IVF16,SQfp16", "hnswlib"])
def test_leaving_out_the_topics_of_the_queries(factory, random, caplog):
    centres = oracle.unit(random.standard_normal((30, 32)))

    def draw(count):
        topics = random.integers(30, size=count)
        vectors = centres[topics] + 0.12 * random.standard_normal((count, 32))
        return oracle.unit(vectors).astype(np.float32), topics

    (stored, topics), (reference, _), (queries, asked) = draw(5000), draw(800), draw(600)
    engine = hnswlib_index("ip", stored) if factory == "hnswlib" else faiss_index(factory, stored)
    index, kept = PlainIndex(engine, reference, low_memory=True), np.flatnonzero(topics < 22)
    far = queries[asked >= 22]
    expected = oracle.scores(far, stored[kept], index.penalties(kept))
    with caplog.at_level(logging.DEBUG, "csls_rerank"):
        assert oracle.recall(index.search(far, allow=kept).ids, expected, kept) >= 0.98
    assert "scanning" in caplog.text
    index.remove(np.flatnonzero(topics >= 22))
    assert oracle.recall(index.search(far).ids, expected, kept) >= 0.98


def test_an_index_that_needs_a_scan_keeps_its_recall_as_it_grows(random):
    """Lengths this uneven make the engine's L2 neighbours useless for cosines."""
    stored, queries = clustered(1900, 1), clustered(100, 3)
    raw = (stored * random.uniform(1, 1000, (1900, 1))).astype(np.float32)
    index = PlainIndex(faiss_index("RR32,Flat", raw[:1000], "l2"), clustered(300, 2))
    index.add(raw[1000:])
    expected = oracle.scores(queries, stored, index.penalties(index.ids))
    assert oracle.recall(index.search(queries).ids, expected) >= 0.98
