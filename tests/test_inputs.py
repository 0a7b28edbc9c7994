import faiss
import hnswlib
import numpy as np
import oracle
import pytest
from engines import clustered, faiss_index, hnswlib_index, usearch_class
from plain import PlainIndex

from csls_rerank import (
    CSLS,
    Cosine,
    InvertedSoftmax,
    Sinkhorn,
    compute_penalties,
    match,
    rerank,
)

STORED, REFERENCE, QUERIES = clustered(400, 1), clustered(60, 2), clustered(6, 3)


@pytest.fixture(scope="module", params=["flat", "hnsw", "IVF4,Flat", "hnswlib"])
def index(request):
    return PlainIndex.build(STORED, REFERENCE, kind=request.param)


def read_only(array):
    array = array.copy()
    array.setflags(write=False)
    return array


FORMS = {
    "list": lambda a: a.tolist(),
    "float64": lambda a: a.astype(np.float64),
    "float16": lambda a: a.astype(np.float16),
    "big-endian": lambda a: a.astype(">f4"),
    "int8": lambda a: (127 * a).astype(np.int8),
    "read-only": lambda a: read_only(7 * a),
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "unaligned": lambda a: np.frombuffer(b"x" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "huge": lambda a: a.astype(np.float64) * 1e200,
    "tiny": lambda a: a * np.float32(1e-30),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_form_of_array_works_and_is_left_alone(form):
    given = [form(array) for array in (STORED, REFERENCE, QUERIES)]
    stored, reference, queries = (np.array(array, np.float64) for array in given)
    result = PlainIndex.build(*given[:2]).search(given[2], np.int64(5))
    for array, copy in zip(given, (stored, reference, queries), strict=True):
        np.testing.assert_array_equal(array, copy)
        copy /= np.abs(copy).max()
    oracle.assert_exact(result, oracle.csls(queries, stored, reference))


def test_one_query_and_no_query(index):
    assert index.search(QUERIES[0], 3).ids.shape == (1, 3)
    for nothing in ([], QUERIES[:0]):
        scores, ids = index.search(nothing, 3)
        assert (scores.shape, ids.shape, ids.dtype) == ((0, 3), (0, 3), np.int64)
    assert compute_penalties([], REFERENCE).shape == (0,)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinite")])
def test_the_first_unusable_row_is_named(index, value, message):
    broken = STORED.copy()
    broken[[4, 9]] = value
    calls = [
        lambda: index.search(broken),
        lambda: index.add(broken),
        lambda: PlainIndex(index.engine, broken),
        lambda: PlainIndex.build(broken, REFERENCE),
        lambda: match(STORED, broken),
        lambda: PlainIndex(faiss_index("SQ8", STORED), REFERENCE, vectors=broken),
        *(
            lambda m=m: compute_penalties(broken, REFERENCE, m)
            for m in (CSLS(), Cosine(), Sinkhorn(), InvertedSoftmax())
        ),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=f"row 4 .*{message}"):
            call()
    with pytest.raises(ValueError, match=f"id 4 .*{message}"):
        PlainIndex(faiss_index("Flat", broken), REFERENCE)


def test_a_bad_row_in_a_later_block_has_its_own_number():
    vectors = np.ones((140_000, 32), np.float32)
    vectors[139_000] = np.nan
    with pytest.raises(ValueError, match="row 139000"):
        compute_penalties(vectors, REFERENCE)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"queries": QUERIES[:, :5]}, ValueError, "5 dimensions, expected 32"),
        ({"queries": QUERIES[None]}, ValueError, "one vector per row"),
        ({"queries": [[1, 2], [3]]}, ValueError, "equal length"),
        ({"queries": "text"}, TypeError, "real numbers"),
        ({"queries": QUERIES * 1j}, TypeError, "complex"),
        ({"k": 0}, ValueError, "k must be at least 1"),
        ({"k": 2.0}, TypeError, "k must be an integer"),
        ({"k": 10**12}, ValueError, "lower k"),
        ({"candidates": 5}, ValueError, "at least k"),
        ({"allow": [1.5]}, TypeError, "allow"),
        ({"allow": np.ones(400, bool)}, TypeError, "flatnonzero"),
    ],
)
def test_bad_search_arguments(index, arguments, error, message):
    with pytest.raises(error, match=message):
        index.search(**{"queries": QUERIES} | arguments)


def test_a_huge_depth_is_cut_to_the_index(index):
    oracle.assert_exact(
        index.search(QUERIES, candidates=10**30), oracle.csls(QUERIES, STORED, REFERENCE)
    )


@pytest.mark.parametrize(
    ("reference", "error", "message"),
    [
        ([], ValueError, "empty"),
        (np.repeat(REFERENCE[:9], 5, axis=0), ValueError, "9 distinct rows"),
        (REFERENCE[:, :8], ValueError, "8 dimensions"),
        ("other", ValueError, "'self'"),
        (None, TypeError, "required"),
    ],
)
def test_bad_references(reference, error, message):
    for call in (compute_penalties, PlainIndex.build):
        with pytest.raises(error, match=message):
            call(STORED, reference)


@pytest.mark.parametrize(
    "call",
    [
        lambda: CSLS(0),
        lambda: CSLS(weight=-1),
        lambda: CSLS(weight=np.nan),
        lambda: Sinkhorn(0),
        lambda: InvertedSoftmax("hot"),
        lambda: compute_penalties(STORED, REFERENCE, CSLS),
        lambda: compute_penalties(STORED, REFERENCE, threads=0),
        lambda: PlainIndex.build(STORED, REFERENCE, kind="annoy"),
    ],
)
def test_bad_settings(call):
    with pytest.raises((ValueError, TypeError), match="must be"):
        call()


def corrupted_id_map():
    engine = faiss_index("IDMap,IVF4,Flat", STORED, ids=np.arange(400))
    engine.remove_ids(np.array([3]))
    return engine


def ivf_with_nan():
    engine = faiss_index("IVF4,Flat", STORED)
    engine.add(np.full((1, 32), np.nan, np.float32))
    return engine


REFUSED = {
    "not trained": lambda: faiss.index_factory(32, "IVF4,Flat"),
    "binary": lambda: faiss.IndexBinaryFlat(32),
    "IndexShards": lambda: faiss.IndexShards(32),
    "IndexReplicas": lambda: faiss.IndexReplicas(32),
    "IndexLSH": lambda: faiss.IndexLSH(32, 8),
    "inner product or L2": lambda: faiss.IndexFlat(32, faiss.METRIC_L1),
    "length 2.*normalize_L2": lambda: faiss_index("Flat", 2 * STORED),
    "length 3.*normalize_L2.*recommender": lambda: faiss_index("IVF4,Flat", 3 * STORED),
    "length 0.5.*normalize_L2": lambda: hnswlib_index("ip", STORED / 2),
    "length of about.*normalize_L2": lambda: faiss_index("PQ8x4", 5 * STORED),
    "transform.*vectors=": lambda: faiss_index("PCA16,Flat", STORED),
    "give its vectors back.*vectors=": lambda: faiss_index("IVF4,RaBitQfs", STORED),
    "duplicate id 0": lambda: faiss_index("IDMap,Flat", STORED, ids=np.arange(400) // 2),
    "negative": lambda: faiss_index("IVF4,Flat", STORED, ids=np.arange(400) - 1),
    "too large": lambda: hnswlib_index("ip", STORED[:1], np.array([2**63], np.uint64)),
    "disagree": corrupted_id_map,
    "NaN vectors": ivf_with_nan,
    "not initialised": lambda: hnswlib.Index("ip", 32),
    "multi": lambda: usearch_class()(ndim=32, multi=True),
    "i8 values": lambda: usearch_class()(ndim=32, metric="ip", dtype="i8"),
    "CSLSIndex.build": lambda: STORED,
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused_indexes(message):
    with pytest.raises((ValueError, TypeError), match=message):
        PlainIndex(REFUSED[message](), REFERENCE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vectors": STORED[:-1]}, "399 rows"),
        ({"vectors": STORED[::-1]}, "another order"),
        ({"vectors": STORED, "ids": np.arange(400) + 1}, "lacks 0"),
        ({"ids": np.arange(400)}, "pass both"),
    ],
)
def test_wrong_originals(options, message):
    with pytest.raises(ValueError, match=message):
        PlainIndex(faiss_index("PQ8x4", STORED, "l2"), REFERENCE, **options)


def test_rerank_refuses_negative_ids_rather_than_dropping_them():
    with pytest.raises(ValueError, match="ids holds -7"):
        rerank([0.5, 0.4], [-7, 3], [0.1, 0.1])
