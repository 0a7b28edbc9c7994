"""RobustCSLS as an index uses it: its formulas, its edges, and its life after the fit."""

import io
import pickle

import faiss
import numpy as np
import oracle
import pytest

from csls_rerank import Correction, CSLSIndex, RobustCSLS
from csls_rerank.correction import blocks
from csls_rerank.correction.robust import log as from_log
from csls_rerank.correction.robust import stored
from csls_rerank.correction.robust.linear import LowRankMap


def wrapped(vectors, reference, **options):
    engine = faiss.IndexFlatIP(vectors.shape[1])
    engine.add(oracle.unit(vectors).astype(np.float32))
    return CSLSIndex(engine, reference, **options)


def through(arrays, name, rows):
    """A saved map, unnormalised, in float64."""
    shift, down, up = (arrays[f"{name}.{part}"].astype(float) for part in ("shift", "down", "up"))
    return (oracle.unit(rows) - shift) @ (np.eye(len(shift)) + down @ up)


@pytest.fixture(scope="module")
def sides(real):
    """Stored vectors, a log in which some queries recur, and later queries."""
    log = np.vstack([real["bn"][600:1200], *[real["bn"][:20]] * 9])
    return real["en"][:600], log, real["bn"][:100]


@pytest.fixture(scope="module")
def clicked(sides):
    vectors, log, queries = sides
    rows = np.r_[:100, [3] * 30]
    return wrapped(vectors, log, clicks=(queries[rows], rows))


def test_it_is_the_default(sides):
    assert wrapped(*sides[:2]).method == Correction.fit(*sides[:2]).method == RobustCSLS()


def test_scores_follow_the_formula(sides, clicked):
    vectors, _, queries = sides
    settings, arrays = clicked.correction.sections()
    k, hub_weight, length_weight, offset = settings["rule"]
    centred = oracle.unit(vectors) - arrays["side.shift"]
    penalties = hub_weight * oracle.top(centred @ arrays["reference"].T, k).mean(axis=1)
    penalties += length_weight * np.linalg.norm(through(arrays, "side", vectors), axis=1) + offset
    assert 3 in arrays["discounts.ids"]
    penalties[arrays["discounts.ids"]] -= arrays["discounts.amounts"]

    expected = oracle.scores(through(arrays, "map", queries), vectors, penalties)
    oracle.assert_exact(clicked.search(queries, 10), expected)
    assert oracle.cosines(through(arrays, "map", queries), queries).diagonal().max() < 0.95


def test_the_reference_is_a_mapped_part_of_the_log(sides, clicked):
    arrays = clicked.correction.sections()[1]
    cosines = oracle.cosines(arrays["reference"], through(arrays, "map", sides[1]))
    np.testing.assert_allclose(cosines.max(axis=1), 1, atol=1e-5)
    assert 100 < len(arrays["reference"]) < len(oracle.distinct(sides[1]))


def test_reciprocal_compares_mapped_products(sides, clicked):
    vectors, _, queries = sides
    arrays = clicked.correction.sections()[1]
    radii = oracle.top(oracle.cosines(vectors, arrays["reference"]), 10)[:, -1]
    margins = oracle.cosines(through(arrays, "map", queries), vectors) - radii
    found = clicked.search(queries, 600, reciprocal=True).ids
    kept = np.array([np.isin(np.arange(600), row) for row in found])
    assert kept[margins > 1e-5].all()
    assert kept.any()
    assert not kept[margins < -1e-5].any()


def test_under_self_a_vector_skips_itself_and_its_copies(real):
    vectors = np.vstack([real["en"][:300], real["en"][:5]])
    correction = Correction.fit(vectors, "self")
    settings, arrays = correction.sections()
    k, hub_weight, length_weight, offset = settings["rule"]
    asked = np.vstack([vectors, real["en"][300:350]])
    products = oracle.cosines(asked, through(arrays, "map", oracle.distinct(vectors)))
    products[oracle.cosines(asked, oracle.distinct(vectors)) > 0.99999] = -np.inf
    expected = hub_weight * oracle.top(products, k).mean(axis=1) + offset
    expected += length_weight * np.linalg.norm(through(arrays, "side", asked), axis=1)
    np.testing.assert_allclose(correction.penalties(asked), expected, atol=1e-5)


@pytest.mark.parametrize(("d", "rank"), [(1, 0), (3, 2), (50, 7), (130, 70)])
def test_the_map_is_exact_in_any_batch(random, d, rank):
    parts = random.normal(size=d) / d, random.normal(size=(d, rank)), random.normal(size=(rank, d))
    mapping = LowRankMap(*parts)
    rows = oracle.unit(random.normal(size=(59, d))).astype(np.float32)
    expected = oracle.unit(through(mapping.arrays("map"), "map", rows))
    np.testing.assert_allclose(mapping(rows), expected, atol=1e-5)
    np.testing.assert_array_equal(mapping(rows), np.vstack([mapping(row[None]) for row in rows]))
    np.testing.assert_array_equal(mapping(rows), pickle.loads(pickle.dumps(mapping))(rows))


def test_a_query_that_maps_to_nothing_stays_as_it_was():
    row = np.array([[0.6, 0.8]], np.float32)
    np.testing.assert_array_equal(LowRankMap(row[0], np.ones((2, 1)), np.ones((1, 2)))(row), row)


@pytest.mark.parametrize("own", [False, True])
def test_adding_keeps_the_fit_until_the_index_has_doubled(real, sides, own):
    vectors, log, _ = sides
    index = wrapped(vectors, "self" if own else log, clicks=(None, [3] * 30))
    fingerprint, before = index.correction.fingerprint, index.penalties(np.arange(600))
    index.add(real["en"][600:700])
    index.remove([5])
    assert index.correction.fingerprint == fingerprint
    np.testing.assert_array_equal(index.penalties(np.r_[6:600]), before[6:])
    ids = index.ids
    np.testing.assert_allclose(
        index.correction.penalties(real["en"][ids], ids), index.penalties(ids), atol=1e-6
    )
    index.add(real["en"][700:1300])
    assert index.correction.fingerprint != fingerprint


def test_files_keep_the_fit_and_what_it_came_from(sides, clicked):
    file, own = io.BytesIO(), io.BytesIO()
    clicked.save(file)
    clicked.correction.save(own)
    loaded = CSLSIndex.load(io.BytesIO(file.getvalue()))
    np.testing.assert_array_equal(loaded.search(sides[2], 5), clicked.search(sides[2], 5))
    loaded.refit()  # needs the log's repeats and the clicks
    fingerprint = Correction.load(io.BytesIO(own.getvalue())).fingerprint
    assert loaded.correction.fingerprint == clicked.correction.fingerprint == fingerprint


def test_threads_and_blocks_do_not_change_the_fit(sides, monkeypatch):
    vectors, log, queries = sides
    monkeypatch.setattr(stored, "_SAMPLE", 200)  # so that both sides stream
    monkeypatch.setattr(from_log, "_SAMPLE", 300)
    options = {"clicks": (queries, np.arange(100))}
    whole = Correction.fit(vectors, log, threads=1, **options)
    monkeypatch.setattr(blocks, "block_rows", lambda d: 149)
    assert Correction.fit(vectors, log, threads=2, **options).fingerprint == whole.fingerprint


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("d", [1, 2, 3, 40])
@pytest.mark.parametrize("count", [0, 1, 2, 9, 70])
def test_any_size_gives_finite_scores(random, d, count):
    queries = random.normal(size=(50, d))
    for vectors in (random.normal(size=(count, d)), np.ones((count, d))):
        for reference in ("self", queries[:1], queries, vectors if count else queries):
            clicks = queries, random.integers(0, count + 2, 50)
            correction = Correction.fit(vectors, reference, clicks=clicks)
            assert np.abs(correction.penalties(queries, np.arange(50))).max() < 50
            lengths = np.linalg.norm(correction.queries(np.vstack([queries, vectors])), axis=1)
            np.testing.assert_allclose(lengths, 1, atol=1e-5)


def test_an_empty_index_learns_as_it_fills(sides):
    vectors, log, queries = sides
    index = wrapped(vectors[:0], log)
    np.testing.assert_allclose(index.correction.queries(queries), queries, atol=1e-6)
    index.add(vectors)
    fresh = Correction.fit(vectors, log)
    np.testing.assert_allclose(
        index.penalties(index.ids), fresh.penalties(vectors, index.ids), atol=1e-3
    )


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_fit_to_few_vectors_saves(sides, count):
    correction, file = Correction.fit(sides[0][:count], sides[1]), io.BytesIO()
    correction.save(file)
    assert Correction.load(io.BytesIO(file.getvalue())).fingerprint == correction.fingerprint


def test_a_wide_map_stays_small(random):
    correction = Correction.fit(random.normal(size=(100, 4100)), random.normal(size=(100, 4100)))
    assert correction.sections()[1]["map.up"].shape[0] <= 64


def test_strength_zero_turns_whitening_off(real):
    correction = Correction.fit(real["en"][:500], real["hi"][500:560], method=RobustCSLS(0))
    assert correction.sections()[1]["side.up"].size == 0


@pytest.mark.parametrize("settings", [{"whitening": -1}, {"whitening": np.nan}, {"weight": 11}])
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        RobustCSLS(**settings)
