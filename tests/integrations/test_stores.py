"""What Qdrant and pgvector both promise."""

import uuid

import numpy as np
import oracle
import pytest
from engines import clustered
from stores import assert_best, postgres_app, qdrant_app

from csls_rerank import CSLS, Correction, Cosine, CSLSIndex, RobustCSLS, Sinkhorn
from csls_rerank.integrations import store as shared

pytestmark = pytest.mark.filterwarnings(
    "error::csls_rerank.integrations.store.MissingPenaltiesWarning"
)
STORED, LOG, QUERIES = clustered(150, 1), clustered(200, 2, shift=1), clustered(4, 3, shift=1)
OTHER_LOG, QUERY = clustered(200, 4, shift=-1), QUERIES[0]
UUIDS = [str(uuid.uuid5(uuid.NAMESPACE_OID, str(row))) for row in range(len(STORED))]


@pytest.fixture(params=[qdrant_app, postgres_app], ids=["qdrant", "pgvector"])
def app(request, monkeypatch):
    monkeypatch.setattr(shared, "_PAGE", 40)
    with request.param() as app:
        yield app


def plain_csls(query, stored=STORED, log=LOG):
    return 2 * oracle.cosines([query], stored)[0] - oracle.csls_penalties(stored, log)


@pytest.mark.parametrize(("metric", "ids"), [("cosine", UUIDS), ("ip", None), ("l2", None)])
def test_scores_equal_the_oracle(app, metric, ids):
    lengths = np.linspace(0.1, 9, len(STORED), dtype=np.float32)[:, None]
    app.create(STORED * lengths if metric == "cosine" else STORED, ids, metric)
    store = app.open()
    assert store.fill(LOG, method=CSLS()) == len(STORED)
    for query in QUERIES:
        assert_best(store.search(3 * query), plain_csls(query), ids)
    on_shelf = store.search(QUERY, **app.on_shelf(3))
    assert_best(on_shelf, plain_csls(QUERY)[3::10], (ids or range(len(STORED)))[3::10])
    assert store.search(QUERY, **app.on_shelf(77)) == []
    store.fill(LOG, method=Cosine())
    assert_best(store.search(QUERY), oracle.cosines([QUERY], STORED)[0], ids)


def test_the_default_ranks_as_the_index_does_and_gives_raw_cosines(app):
    app.create(STORED)
    store, index = app.open(), CSLSIndex.build(STORED, LOG)
    store.fill(LOG)
    assert store.correction.method == RobustCSLS()
    for query in QUERIES:
        ids = index.search(query).ids[0].tolist()
        hits = store.search((5 * query).tolist(), scores="cosine")
        assert [hit.id for hit in store.search(query)] == [hit.id for hit in hits] == ids
        cosines = oracle.cosines([query], STORED[ids])[0]
        np.testing.assert_allclose([hit.score for hit in hits], cosines, atol=1e-5)


def test_clicks_name_the_stores_own_ids(app):
    app.create(STORED, UUIDS)
    store = app.open()

    def scores():
        return {str(hit.id): hit.score for hit in store.search(QUERY, len(STORED))}

    store.fill(LOG)
    before = scores()
    store.fill(LOG, clicks=(None, [uuid.UUID(UUIDS[7])] * 50))
    after = scores()
    assert max(UUIDS, key=lambda id_: after[id_] - before[id_]) == UUIDS[7]
    assert after[UUIDS[7]] > before[UUIDS[7]] + 0.01


def test_a_correction_fitted_without_ids_favours_the_same_vectors(app):
    ids = list(range(len(STORED)))[::-1]
    app.create(STORED, ids)
    popular = STORED[7] + 0.02 * np.random.default_rng(0).standard_normal((60, 32))
    log = np.vstack([LOG, popular])
    correction, with_ids = (Correction.fit(STORED, log, given) for given in (None, ids))
    (store := app.open()).fill(correction)
    similarities = oracle.cosines(correction.queries(QUERY), STORED)[0]
    expected = 2 * similarities - with_ids.penalties(STORED, ids)
    assert np.ptp(with_ids.penalties(STORED, ids) - with_ids.penalties(STORED, ids[::-1])) > 0.01
    assert_best(store.search(QUERY, 150), expected, ids, k=150, tolerance=1e-4)


def test_it_keeps_the_indexs_gain_on_the_demo(app, real):
    stored, queries = real["en"], real["bn"]
    app.create(stored)
    store, index = app.open(), CSLSIndex.build(stored, queries)
    store.fill(index.correction)
    plain, corrected = (s(queries, 1).ids[:, 0] for s in (index.cosine_search, index.search))
    gold = np.arange(len(queries))
    gain = (corrected == gold).sum() - (plain == gold).sum()
    # The store can fall behind only where the index is right and the answer is not the nearest.
    nearest = oracle.cosines(index.correction.queries(queries), stored).argmax(axis=1)
    won = gold[(corrected == gold) & (nearest != gold)]
    missed = sum(store.search(queries[row], 1)[0].id != row for row in won)
    assert gain > 50
    assert missed <= 0.1 * gain


def test_new_and_changed_rows_rank_at_once_and_are_filled_later(app, tmp_path):
    app.create(STORED[:100])
    app.open(correction=(fitted := Correction.fit(STORED[:100], LOG, method=CSLS()))).fill()
    fitted.save(tmp_path / "fit")
    store = app.open(correction=Correction.load(tmp_path / "fit"))
    assert store.fill() == 0

    app.put(STORED[100:], range(100, 150))
    penalties = oracle.csls_penalties(STORED, LOG)
    penalties[100:] = np.median(penalties[:100])
    hits = store.search(STORED[120])
    assert_best(hits, 2 * oracle.cosines(STORED[120:121], STORED)[0] - penalties)
    assert hits[0].id == 120

    app.change(5, QUERY)
    assert store.fill(ids=np.array([3, 120, 121, 9999])) == 2
    assert store.fill() == 48 + 1
    stored = np.vstack([STORED[:5], QUERY, STORED[6:]])
    assert_best(store.search(QUERY, 150), plain_csls(QUERY, stored), k=150)


def interrupt_after_two_pages(store, monkeypatch):
    write, pages = store._write, iter(range(3))

    def interrupted(*arguments):
        if next(pages, None) == 2:
            raise KeyboardInterrupt
        write(*arguments)

    monkeypatch.setattr(store, "_write", interrupted)


def test_the_same_call_resumes_after_an_interruption(app, monkeypatch, capsys):
    app.create(STORED)
    interrupt_after_two_pages(store := app.open(), monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        store.fill(LOG)
    assert capsys.readouterr().err == ""
    assert app.open().fill(LOG, progress=True) == 150 - 80
    assert "150/150" in capsys.readouterr().err


def test_two_fits_are_never_mixed(app, monkeypatch):
    app.create(STORED)
    old = app.open()
    old.fill(LOG, method=CSLS())
    new = app.open(correction=Correction.fit(STORED, OTHER_LOG, method=CSLS()))
    with pytest.raises(RuntimeError, match="another fit"):
        new.search(QUERY)

    interrupt_after_two_pages(old, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        old.fill(new.correction)
    assert_best(old.search(QUERY), plain_csls(QUERY))
    penalties = oracle.csls_penalties(STORED, OTHER_LOG)
    penalties[80:] = np.median(penalties)
    with pytest.warns(shared.MissingPenaltiesWarning, match="another fit"):
        hits = new.search(QUERY, 150)
    assert_best(hits, 2 * oracle.cosines([QUERY], STORED)[0] - penalties, k=150)

    assert new.fill() == 70
    assert_best(old.search(QUERY), plain_csls(QUERY))
    new.prune()
    assert_best(new.search(QUERY), plain_csls(QUERY, log=OTHER_LOG))
    with pytest.raises(RuntimeError, match="another fit"):
        old.search(QUERY)


def test_a_row_deleted_during_a_fill_does_not_stop_it(app, monkeypatch):
    app.create(STORED)
    write = (store := app.open())._write
    monkeypatch.setattr(store, "_write", lambda *arguments: app.delete(3) or write(*arguments))
    store.fill(LOG, method=CSLS())
    kept = np.delete(np.arange(150), 3)
    assert_best(store.search(QUERY, 150), plain_csls(QUERY)[kept], kept, k=150)


@pytest.mark.parametrize("metric", ["cosine", "ip", "l2"])
def test_a_zero_vector_is_never_returned(app, metric):
    app.create(np.vstack([STORED[:20], 0 * QUERY]), metric=metric)
    store = app.open()
    assert store.fill(LOG, method=CSLS()) == 21
    assert_best(store.search(QUERY, 30), plain_csls(QUERY, STORED[:20]), k=30)


def test_it_starts_on_an_empty_store(app):
    app.create(STORED[:0])
    store = app.open()
    assert store.fill(LOG, method=CSLS()) == 0
    assert store.search(QUERY) == []
    app.put(STORED, range(150))
    with pytest.warns(shared.MissingPenaltiesWarning, match="no penalties"):
        assert store.search(STORED[9])[0].id == 9
    store.fill()
    assert_best(store.search(QUERY), plain_csls(QUERY))


@pytest.mark.parametrize(
    ("metric", "cause"),
    [("ip", "id 0 .* length 2.*unit vectors"), ("l2", "length 2"), ("l1", "gives? no cosines")],
)
def test_distances_that_are_no_cosines_are_refused(app, metric, cause):
    app.create(2 * STORED, metric=metric)
    with pytest.raises(ValueError, match=cause):
        app.open().fill(LOG)


def test_refused_calls_change_nothing(app):
    app.create(STORED)
    store = app.open()
    for call in (store.fill, store.prune, lambda: store.search(QUERY)):
        with pytest.raises(RuntimeError, match="no correction"):
            call()
    store.fill(LOG, method=CSLS())
    for cause, call in {
        "depends on all the rows": lambda: store.fill(LOG, method=Sinkhorn()),
        "dimensions": lambda: store.fill(LOG[:, :8]),
        "has 8 dimensions": lambda: app.open(correction=Correction.fit(STORED[:, :8], LOG[:, :8])),
        "must be a Correction": lambda: app.open(correction="items.correction"),
        "pass the reference too": lambda: store.fill(method=CSLS()),
        "no id of clicks": lambda: store.fill(LOG, clicks=(None, [7.0])),
        "leave out ids": lambda: store.fill(LOG, ids=[1]),
        "list of ids": lambda: store.fill(ids="12"),
        "one query": lambda: store.search(QUERIES),
        "zero": lambda: store.search(0 * QUERY),
        "at least 1,": lambda: store.search(QUERY, 0),
        "an integer": lambda: store.search(QUERY, "3"),
        "candidates must be at least 10": lambda: store.search(QUERY, candidates=5),
        "scores must be": lambda: store.search(QUERY, scores="distance"),
    }.items():
        with pytest.raises((ValueError, TypeError), match=cause):
            call()
    assert_best(store.search(QUERY), plain_csls(QUERY))
