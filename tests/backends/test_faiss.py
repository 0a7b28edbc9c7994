"""FAISS's odd corners give right results, or a refusal that names the remedy."""

import faiss
import numpy as np
import oracle
import pytest
from engines import clustered, faiss_index
from plain import PlainIndex

STORED, REFERENCE, QUERIES = clustered(700, 1), clustered(100, 2), clustered(30, 3)
EXPECTED = oracle.csls(QUERIES, STORED, REFERENCE)


def made(factory, metric="l2", **options):
    try:
        faiss.index_factory(32, factory)
    except RuntimeError:
        pytest.skip(f"this FAISS has no {factory}")
    return faiss_index(factory, STORED, metric, **options)


@pytest.mark.parametrize("factory", ["RaBitQ4", "RaBitQfs4", "IVF4,RaBitQ4", "HNSW8,RaBitQ4"])
def test_multi_bit_rabitq_needs_the_originals(factory):
    with pytest.raises(ValueError, match="vectors="):
        PlainIndex(made(factory), REFERENCE)
    index = PlainIndex(made(factory), REFERENCE, vectors=STORED)
    assert oracle.recall(index.search(QUERIES).ids, EXPECTED) >= 0.97


@pytest.mark.parametrize("factory", ["SQtq4", "SQtqmse1", "SQtqmse4", "IVF4,SQtqmse2", "SQeden2"])
@pytest.mark.parametrize("metric", ["ip", "l2"])
def test_estimating_quantisers_keep_their_own_estimates(factory, metric):
    engine = made(factory, metric)
    distances, _ = engine.search(QUERIES, 10)
    own = np.clip(distances if metric == "ip" else 1 - distances / 2, -1, 1)
    np.testing.assert_allclose(
        PlainIndex(engine, REFERENCE).cosine_search(QUERIES).scores, own, atol=1e-4
    )


def test_hamming_pq_is_refused_whenever_it_is_switched_on():
    engine = made("PQ16x4")
    index = PlainIndex(engine, REFERENCE)
    engine.search_type = faiss.IndexPQ.ST_HE
    for call in (lambda: index.search(QUERIES), lambda: PlainIndex(engine, REFERENCE)):
        with pytest.raises(ValueError, match="ST_PQ"):
            call()


@pytest.mark.parametrize("codes", ["Flat", "PQ16x4fs"])
def test_a_filter_reaches_every_list_behind_an_ivf_quantizer(codes):
    index = PlainIndex(made(f"IVF16(IVF4,Flat),{codes}", nprobe=2), REFERENCE)
    for allowed in (np.arange(0, 700, 70), np.flatnonzero(STORED @ QUERIES[0] < 0)):
        assert np.isin(index.search(QUERIES, allow=allowed).ids, allowed).all()


@pytest.mark.parametrize("factory", ["RR48,Flat", "Pad48,HNSW16", "L2norm,RR40,IVF4,Flat"])
def test_transforms_that_widen_keep_cosines(factory):
    engine = faiss.deserialize_index(faiss.serialize_index(made(factory)))
    index = PlainIndex(engine, REFERENCE)
    np.testing.assert_allclose(index.reconstruct([5, 3]), STORED[[5, 3]], atol=1e-5)
    oracle.assert_exact(index.search(QUERIES, candidates=300), EXPECTED)


def test_removal_under_a_hash_table_that_lacks_rows():
    engine = made("IVF4,Flat")
    engine.set_direct_map_type(faiss.DirectMap.Hashtable)
    engine.add(QUERIES[:2])  # a plain add is not entered under its ids
    index = PlainIndex(engine, REFERENCE)
    index.remove([3, 701])
    assert sorted(engine.search(QUERIES[:1], 700)[1][0]) == [0, 1, 2, *range(4, 701)]
    np.testing.assert_array_equal(engine.reconstruct(5), STORED[5])


@pytest.mark.parametrize("factory", ["RaBitQ", "IVF4,RaBitQ"])
def test_rabitq_of_centred_vectors_is_refused_only_if_they_are_not_unit_length(factory):
    stored = np.random.default_rng(0).standard_normal((400, 32), np.float32)
    faiss.normalize_L2(stored)
    index = PlainIndex(faiss_index(factory, stored, "l2"), REFERENCE)
    assert index.cosine_search(stored[7]).ids[0, 0] == 7
    with pytest.raises(ValueError, match="length of about"):
        PlainIndex(faiss_index(factory, 1.5 * stored, "l2"), REFERENCE)
