"""The guided walk, on FAISS's own graph and on our copy of hnswlib's."""

import gc
import logging
import os
import subprocess
import sys
from types import FunctionType, ModuleType

import faiss
import numpy as np
import oracle
import pytest
from engines import clustered, faiss_index, hnswlib_index

from csls_rerank import CSLS, CSLSIndex
from csls_rerank.kernels import isa

both_engines = pytest.mark.parametrize("kind", ["faiss", "hnswlib"])
SLACK = 0.005 * faiss.__version__.startswith("1.8.")  # it builds other graphs from these vectors


def graph(kind, vectors):
    if kind == "faiss":
        return faiss_index("HNSW16", vectors, "l2")
    return hnswlib_index("l2", vectors, M=12, ef_construction=50)


def wrap(engine, reference, **options):
    return CSLSIndex(engine, reference, method=CSLS(), **{"threads": 1} | options)


def units(vectors):
    return oracle.unit(vectors).astype(np.float32)


def group(count, seed, spread=1.0, centre=0, axes=0, d=320):
    """Near a space of 8 dimensions, about a centre. Wide enough for records on hnswlib too."""
    basis = np.random.default_rng([1, axes]).standard_normal((8, d)) / 8**0.5
    random = np.random.default_rng(seed)
    offsets = random.standard_normal((count, 8)) @ basis + 0.03 * random.standard_normal((count, d))
    return units(np.random.default_rng([2, centre]).standard_normal(d) + spread * offsets)


def recall(found, expected, ids=None):
    """With ties as wide as the error of int16 vectors."""
    columns = oracle.columns_of(found, np.arange(expected.shape[1]) if ids is None else ids)
    own = np.take_along_axis(expected, columns, axis=1)
    return (own >= oracle.top(expected, found.shape[1])[:, -1:] - 1e-5).mean()


@pytest.fixture
def scans(caplog):
    """Whether anything was scanned since the last look."""
    caplog.set_level(logging.DEBUG, "csls_rerank")

    def look():
        scanned = "scanning" in caplog.text
        caplog.clear()
        return scanned

    return look


@pytest.fixture(scope="module")
def data():
    stored, reference, queries = group(4500, 0), group(500, 1), group(101, 2)
    return stored, reference, queries, oracle.csls(queries, stored, reference)


@pytest.fixture(scope="module", params=["faiss", "hnswlib"])
def index(request, data):
    return wrap(graph(request.param, data[0]), data[1], threads=2)


@pytest.mark.parametrize("k", [1, 10, 150])
def test_the_default_depth_finds_the_top_k_with_true_scores(index, data, scans, k):
    _, _, queries, expected = data
    scores, ids = index.search(queries, k)
    assert index.info()["search"] == "guided walk"
    assert k > 10 or not scans()
    assert recall(ids, expected) >= 0.98 - SLACK
    errors = np.abs(scores - np.take_along_axis(expected, ids, axis=1))
    assert np.median(errors) < 1e-5  # r_k(x) is off only where the walk missed a near vector
    assert np.ptp(errors, axis=1).max() < 3e-5


def test_a_result_does_not_depend_on_its_batch(index, data):
    queries = np.vstack([data[2], group(20, 3, axes=1)])  # the last ones walk twice
    whole = index.search(queries, 10)
    for size in (1, 5, 13):
        parts = [index.search(queries[i : i + size], 10) for i in range(0, len(queries), size)]
        np.testing.assert_array_equal(np.vstack([part.ids for part in parts]), whole.ids)
        np.testing.assert_array_equal(np.vstack([part.scores for part in parts]), whole.scores)


@pytest.mark.parametrize("every", [2, 100])
def test_a_filter_keeps_the_recall(index, data, scans, every):
    _, _, queries, expected = data
    allowed = np.arange(0, expected.shape[1], every)
    found = index.search(queries, 10, allow=allowed).ids
    assert scans() == (every == 100)
    assert recall(found, expected[:, allowed], allowed) >= 0.98


def test_a_depth_that_costs_more_than_a_scan_is_scanned(index, data, scans):
    oracle.assert_exact(index.search(data[2], 10, candidates=1000), data[3], tolerance=2e-5)
    assert scans()


def array_bytes(value, seen):
    """Of the arrays that it reaches and that own their memory."""
    if id(value) in seen or isinstance(value, type | ModuleType | FunctionType):
        return 0
    seen[id(value)] = value
    if isinstance(value, np.ndarray):
        return value.nbytes if value.flags.owndata else array_bytes(value.base, seen)
    return sum(array_bytes(each, seen) for each in gc.get_referents(value))


def test_what_is_kept_beside_the_engine(index, data):
    most = 0.35 if isinstance(index.engine, faiss.Index) else 0.7
    reference = 2 * data[1].nbytes  # and a sample of it
    assert 0.04 < (array_bytes(index, {}) - reference) / data[0].nbytes < most


def test_a_query_that_is_a_vectors_kth_nearest_is_reciprocal(index, data):
    stored, reference = data[:2]
    tenth = np.argsort(-oracle.cosines(stored[:200], reference), axis=1)[:, 9]
    for id_, row in enumerate(tenth):
        assert index.search(reference[[row]], 1, allow=[id_], reciprocal=True).ids == id_


@both_engines
@pytest.mark.parametrize(
    "far",
    [
        {"centre": 1, "spread": 0.05},
        {"centre": 1, "spread": 0.02},
        {"axes": 1},
        {"axes": 1, "centre": 1},
    ],
    ids=["tight", "tighter", "other axes", "elsewhere"],
)
def test_an_added_group_that_the_records_cannot_rank(kind, far, data, scans):
    old, new, queries = data[0][:4000], group(400, 3, **far), group(100, 4, **far)
    index = wrap(graph(kind, old), data[1])
    index.add(new)
    stored = np.vstack([old, new])
    scans()
    found = index.search(queries, 10, candidates=32).ids
    assert recall(found, oracle.csls(queries, stored, data[1])) >= 0.97
    found = index.cosine_search(queries, 10, candidates=32).ids
    assert recall(found, oracle.cosines(queries, stored)) >= 0.97 - SLACK
    assert not scans()


@both_engines
@pytest.mark.parametrize("topics", [20, 100])
def test_queries_whose_own_topic_is_left_out(kind, topics, random):
    centres = oracle.unit(random.standard_normal((topics, 32)))

    def about(chosen):
        return units(centres[chosen] + 0.12 * random.standard_normal((len(chosen), 32)))

    topic = np.arange(4000) % topics
    stored, reference = about(topic), about(topic[:800])
    queries, kept = about(np.arange(100) % (topics // 4)), np.flatnonzero(topic >= topics // 4)
    index = wrap(graph(kind, stored), reference)
    expected = oracle.csls(queries, stored[kept], reference)
    assert recall(index.search(queries, 10, allow=kept).ids, expected, kept) >= 0.98
    index.remove(np.flatnonzero(topic < topics // 4))
    assert recall(index.search(queries, 10).ids, expected, kept) >= 0.98


@both_engines
@pytest.mark.parametrize("low_memory", [False, True])
def test_zero_rows_and_rows_of_any_length(kind, low_memory, random):
    stored, reference, queries = clustered(2000, 0), clustered(400, 1), clustered(100, 2)
    rows = stored * np.float32(1e4) * random.uniform(0.95, 1.05, (2000, 1)).astype(np.float32)
    rows[::100] = 0
    index, filled = (
        wrap(graph(kind, rows[:1900]), reference, low_memory=low_memory),
        rows.any(axis=1),
    )
    index.add(rows[1900:])
    scores, ids = index.search(queries, 10)
    assert np.isfinite(scores).all()
    expected = oracle.csls(queries, stored[filled], reference)
    assert recall(ids, expected, np.flatnonzero(filled)) >= 0.97


def test_the_copy_of_hnswlib_follows_every_change(tmp_path, scans):
    vectors, reference, queries = (clustered(n, n, 80) for n in (4000, 400, 100))
    ids = 7 * np.random.default_rng(0).permutation(3000)
    engine = hnswlib_index("cosine", vectors[:3000], ids, allow_replace_deleted=True)
    held = dict(zip(ids.tolist(), vectors, strict=False))
    for label in ids[::3].tolist():  # the walk must pass through them
        engine.mark_deleted(label)
        del held[label]
    engine.add_items(vectors[3000], 1, replace_deleted=True)
    held[1] = vectors[3000]
    index = wrap(engine, reference)

    def check():
        labels, stored = list(held), np.array(list(held.values()))
        asked = np.vstack([queries, stored[-20:]])
        expected = oracle.csls(asked, stored, reference)
        scans()
        assert recall(index.search(asked, 10, candidates=32).ids, expected, labels) >= 0.98
        assert not scans()
        oracle.assert_exact(index.search(asked, 10, candidates=4000), expected, labels, 5e-5)

    def add(rows, labels):
        index.add(rows, labels)
        held.update(zip(labels, rows, strict=True))
        check()

    def remove(labels):
        index.remove(labels)
        for label in labels:
            del held[label]
        check()

    check()
    add(vectors[3001:3021], list(range(30000, 30020)))  # not yet linked in the copy
    remove(again := [*list(held)[:10], 30003])
    add(vectors[3021:3032], again)
    remove(list(held)[20:320])  # slots move
    add(vectors[3100:], [*ids[::3][1:].tolist()[:400], *range(40000, 40500)])  # copied anew
    index.save(tmp_path / "index")
    index = CSLSIndex.load(tmp_path / "index")
    check()


ESTIMATES = """
import numba, numpy as np
from csls_rerank.kernels.walk.records import estimate_some
estimate = numba.njit(lambda *a: estimate_some(a[0], a[1], a[2], a[3], a[4], a[5], a[6], 0))
random, nodes, terms = np.random.default_rng(0), np.int32([5, 0, 7, 5]), np.float32([0.5, 3])
for width in (3, 56, 152, 700):
    codes = random.choice(np.int8([-127, -3, 64, 127]), (100, width))
    own = random.random((100, 2), np.float32)
    query, found = np.pad(codes[7], (0, 64)), np.empty(4, np.float32)
    records = np.hstack([codes, own.view(np.int8)])
    estimate(query, int(query.sum()), terms, records, width + 8, nodes, found)
    products = codes[nodes].astype(int) @ codes[7]
    np.testing.assert_allclose(found, 0.5 * products * own[nodes, 0] + 3 + own[nodes, 1], 1e-5)
"""


@pytest.mark.parametrize("features", [None, "", "+avx,+avx2,+fma"])
def test_estimates_on_each_instruction_set(features):
    if features and isa.chosen() is not isa.vnni:
        pytest.skip("this CPU has AVX2 at best, which the first case covers")
    cpu = {} if features is None else {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    program = f"import sys; sys.path[:] = {sys.path!r}{ESTIMATES}"
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | cpu)
