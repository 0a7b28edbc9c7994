"""One contract for every index type, freshly built and reloaded from the engine's own file."""

import pickle
from types import SimpleNamespace

import faiss
import numpy as np
import oracle
import pytest
from engines import KINDS, OLD_FASTSCAN, clustered, engine_bytes
from plain import PlainIndex

from csls_rerank import CSLSIndex

STORED, REFERENCE, QUERIES = (
    clustered(700, 1),
    clustered(300, 2, shift=1),
    clustered(40, 3, shift=1),
)
PENALTIES = oracle.csls_penalties(STORED, REFERENCE)


@pytest.fixture(params=["fresh", "reloaded"])
def origin(request):
    return request.param


@pytest.fixture(params=KINDS, ids=str)
def case(request, origin, tmp_path):
    kind = request.param
    engine, ids = kind.make(STORED, tmp_path), kind.ids(len(STORED))
    if origin == "reloaded" and kind.writable:
        engine = kind.reloaded(engine, tmp_path)
    before = engine_bytes(engine)
    options = {"vectors": STORED, "ids": ids} if kind.originals else {}
    index = PlainIndex(engine, REFERENCE, **options)
    return SimpleNamespace(
        kind=kind, engine=engine, ids=ids, index=index, before=before, decoded=decoder(engine)
    )


def assert_matches(case, result, rows, stored=STORED, ids=None):
    """As a fresh exact fit on these rows would answer; for a lossy index, on what it holds."""
    ids, spec = case.ids[rows] if ids is None else ids, case.kind.spec
    stored = stored[rows] if case.kind.exact else case.decoded(stored[rows])
    expected = oracle.csls(QUERIES, stored, REFERENCE)
    count = min(result.ids.shape[1], len(ids))
    assert (result.ids[:, count:] == -1).all()
    found, scores = result.ids[:, :count], result.scores[:, :count]
    assert (np.diff(scores) <= 0).all()
    errors = scores - np.take_along_axis(expected, oracle.columns_of(found, ids), 1)
    least, spread = 0.96, 2e-5  # r_k(x) is approximate, and the same along a row
    if not case.kind.exact:  # FastScan and usearch round the query; RaBitQ scales each product
        least, spread = (0.5, 0.5) if "RaBitQ" in spec else (0.9, 0.04)
    assert oracle.recall(found, expected, ids) >= least
    assert np.ptp(errors[:, : None if case.kind.exact else 10], axis=1).max() < spread
    assert np.abs(errors).mean() < max(spread, 0.005)


def decoder(engine):
    """Through the engine's own codec."""
    if not isinstance(engine, faiss.Index):
        return lambda rows: rows
    codec = faiss.downcast_index(
        getattr(engine, "refine_index", getattr(engine, "storage", engine))
    )

    def through_a_copy(rows):  # FAISS 1.8 has no working codec for FastScan
        twin = faiss.deserialize_index(faiss.serialize_index(codec))
        twin.reset()
        twin.add(rows)
        return twin.reconstruct_n(0, len(rows))

    if OLD_FASTSCAN and "FastScan" in type(codec).__name__:
        return through_a_copy
    return lambda rows: codec.sa_decode(codec.sa_encode(rows))


def assert_same(a, b):
    np.testing.assert_array_equal(a.ids, b.ids)
    np.testing.assert_allclose(a.scores, b.scores, atol=2e-6, rtol=0)


def test_search_and_filters(case):
    index, everything = case.index, np.arange(len(STORED))
    assert (len(index), index.ntotal, index.d) == (700, 700, 32)
    result = index.search(QUERIES)
    assert_matches(case, result, everything)
    if case.kind.exact:
        np.testing.assert_allclose(index.penalties(case.ids), PENALTIES, atol=1e-5)
    held = STORED[:50] if case.kind.exact else case.decoded(STORED[:50])
    cosines = np.diag(oracle.cosines(index.reconstruct(case.ids[:50]), held))
    np.testing.assert_allclose(cosines, 1, atol=1e-3)
    plain = index.search(QUERIES, scores="cosine")
    np.testing.assert_array_equal(plain.ids, result.ids)
    cosines = np.einsum(
        "qd,qkd->qk",
        QUERIES,
        oracle.unit(index.reconstruct(plain.ids).reshape(-1, 32)).reshape(40, 10, 32),
    )
    np.testing.assert_allclose(plain.scores, cosines, atol=3e-5)
    alone = index.search(QUERIES[7])
    assert_same(alone, type(result)(result.scores[7:8], result.ids[7:8]))
    deep, shallow = (index.search(QUERIES, k, candidates=60) for k in (30, 3))
    assert_same(shallow, type(result)(deep.scores[:, :3], deep.ids[:, :3]))

    farthest = np.argsort(STORED @ QUERIES.mean(axis=0))
    for rows in (farthest[:2], farthest[:40], farthest[:400], everything[::2], everything[3:]):
        assert_matches(case, index.search(QUERIES, 5, allow=[*case.ids[rows], 10**12]), rows)
    assert (index.search(QUERIES, allow=[]).ids == -1).all()
    assert_matches(case, index.search(QUERIES, 705), everything)
    assert engine_bytes(case.engine) == case.before


def test_updates_and_files(case, tmp_path):
    index, ids, kind = case.index, case.ids.copy(), case.kind
    stored, alive = STORED.copy(), np.ones(len(STORED), bool)

    def check(candidate):
        assert len(candidate) == alive.sum()
        assert_matches(case, candidate.search(QUERIES), np.flatnonzero(alive), stored, ids[alive])

    winners = np.isin(ids, index.search(QUERIES, 1).ids)
    index.remove(ids[winners])
    alive &= ~winners
    check(index)
    with pytest.raises(KeyError, match=str(ids[winners][0])):
        index.remove([ids[alive][0], ids[winners][0]])

    if kind.writable:  # the same ids come back with other vectors
        stored[winners] = clustered(winners.sum(), 4, shift=1)
        np.testing.assert_array_equal(index.add(3 * stored[winners], ids[winners]), ids[winners])
        alive |= winners
        new_ids = index.add(extra := clustered(5, 5, shift=1))
        assert new_ids.min() > ids.max()
        stored, ids, alive = (
            np.vstack([stored, extra]),
            np.append(ids, new_ids),
            np.append(alive, [True] * 5),
        )
        check(index)
    else:
        with pytest.raises(ValueError, match="cannot add"):
            index.add(QUERIES)

    index.remove(ids[10:20][alive[10:20]])
    alive[10:20] = False
    result, penalties = index.search(QUERIES), index.penalties(ids[alive])
    index.save(tmp_path / "sidecar", include_index=False)
    twins = [CSLSIndex.load(tmp_path / "sidecar", kind.reloaded(case.engine, tmp_path))]
    if kind.spec.endswith(":MMAP"):
        with pytest.raises(ValueError, match="include_index=False"):
            index.save(tmp_path / "whole")
    else:
        index.save(tmp_path / "whole")
        twins += [CSLSIndex.load(tmp_path / "whole"), pickle.loads(pickle.dumps(index))]
    for twin in twins:
        assert_same(twin.search(QUERIES), result)
    other = kind.make(STORED[::-1].copy(), tmp_path)
    with pytest.raises(ValueError, match="fitted on"):
        CSLSIndex.load(tmp_path / "sidecar", other)

    index.refit()
    np.testing.assert_allclose(index.penalties(ids[alive]), penalties, atol=1e-5)
    check(index)

    doomed = np.flatnonzero(alive)[12:]
    alive[doomed] = False
    for candidate in (index, twins[-1]):
        candidate.remove(ids[doomed])
        check(candidate)
