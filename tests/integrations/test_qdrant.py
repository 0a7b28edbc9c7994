import numpy as np
import oracle
import pytest
from engines import clustered
from stores import assert_best, qdrant_app

from csls_rerank import CSLS

models = pytest.importorskip("qdrant_client.models")
pytestmark = pytest.mark.filterwarnings("error:.*a typical one stands in")
STORED, LOG, QUERY = clustered(60, 1), clustered(80, 2, shift=1), clustered(1, 3)[0]
COSINES = oracle.cosines([QUERY], STORED)[0]
EXPECTED = 2 * COSINES - oracle.csls_penalties(STORED, LOG)


@pytest.fixture
def app():
    with qdrant_app() as app:
        yield app


@pytest.fixture
def collection(app):
    app.create(STORED)
    app.client.set_payload("items", {"more": {"a": [1]}}, list(range(60)))
    collection = app.open()
    collection.fill(LOG, method=CSLS())
    return collection


def test_a_fill_adds_one_field_and_changes_nothing_else(app, collection):
    collection.fill(LOG[:50])
    collection.prune()
    for point in app.client.scroll("items", limit=60, with_vectors=True)[0]:
        assert len(point.payload.pop("csls")) == 2  # one fit's penalty and checksum
        assert point.payload == {"shelf": point.id % 10, "more": {"a": [1]}}
        np.testing.assert_allclose(point.vector, STORED[point.id], atol=1e-6)


@pytest.mark.parametrize(
    ("wanted", "fields"),
    [
        (True, {"shelf", "more"}),
        (False, None),
        (["more"], {"more"}),
        (models.PayloadSelectorInclude(include=["shelf"]), {"shelf"}),
        (models.PayloadSelectorExclude(exclude=["shelf", "csls"]), {"more"}),
    ],
)
def test_hits_hold_what_was_asked_for(collection, wanted, fields):
    (hit,) = collection.search(QUERY, 1, with_payload=wanted, scores="cosine")
    assert (hit.payload and set(hit.payload), hit.vector) == (fields, None)


def test_a_search_is_one_request(app, collection, monkeypatch):
    calls = []

    class Counting:
        def __getattr__(self, name):
            calls.append(name)
            return getattr(app.client, name)

    monkeypatch.setattr(collection, "_client", Counting())
    collection.search(QUERY, scores="cosine", **app.on_shelf(1))
    assert calls == ["query_points"]


def test_thresholds_are_cosines_and_offsets_page(collection):
    best = np.argsort(-EXPECTED)[:10]
    least = np.median(COSINES[best])
    hits = collection.search(QUERY, scores="cosine", score_threshold=least)
    assert [hit.id for hit in hits] == best[COSINES[best] >= least].tolist()
    assert [hit.id for hit in collection.search(QUERY, 4, offset=6)] == best[6:].tolist()
    with pytest.raises(ValueError, match='scores="cosine"'):
        collection.search(QUERY, score_threshold=0.5)


def test_each_named_vector_has_its_own_penalties(app):
    settings = models.VectorParams(size=32, distance="Cosine")
    app.client.create_collection("items", {"text v.2": settings, "image": settings})
    points = [
        models.PointStruct(id=i, vector={"text v.2": row.tolist(), "image": (-row).tolist()})
        for i, row in enumerate(STORED)
    ]
    app.client.upsert("items", [*points, models.PointStruct(id=60, vector={})])
    with pytest.raises(ValueError, match="using='image'"):
        app.open()
    text, image = app.open(using="text v.2"), app.open(using="image")
    assert text.fill(LOG, method=CSLS()) == image.fill(-LOG, method=CSLS()) == 60
    image.prune()
    assert_best(text.search(QUERY), EXPECTED)
    assert_best(image.search(-QUERY), EXPECTED)
    (hit,) = text.search(QUERY, 1, scores="cosine", with_vectors=["image"])
    assert (list(hit.vector), hit.score) == (["image"], pytest.approx(COSINES[hit.id]))


def test_a_field_of_the_users_is_never_overwritten(app):
    app.create(STORED)
    app.client.set_payload("items", {"csls": "mine"}, [59])
    with pytest.raises(ValueError, match=r"point 59 .* field="):
        app.open().fill(LOG)
    (collection := app.open(field="hubness")).fill(LOG, method=CSLS())
    assert_best(collection.search(QUERY), EXPECTED)
    assert app.client.retrieve("items", [59])[0].payload["csls"] == "mine"


@pytest.mark.parametrize(
    "option", [{"datatype": "uint8"}, {"multivector_config": {"comparator": "max_sim"}}]
)
def test_vectors_without_cosines_are_refused(app, option):
    app.client.create_collection("items", models.VectorParams(size=4, distance="Cosine", **option))
    with pytest.raises(ValueError, match="no cosines"):
        app.open()
