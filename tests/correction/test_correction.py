"""Correction, as a user of another store meets it."""

import io
import pickle
import subprocess
import sys

import dask.array
import numpy as np
import oracle
import pytest
from engines import clustered

from csls_rerank import CSLS, Correction, CSLSIndex, InvertedSoftmax, Sinkhorn, compute_penalties
from csls_rerank.correction import blocks
from csls_rerank.correction.methods import METHODS
from csls_rerank.support import container

STORED, REFERENCE, QUERIES = (
    clustered(500, 1),
    clustered(300, 2, shift=1),
    clustered(20, 3, shift=1),
)
IDS = 2**62 + 7 * np.arange(500)
EVERY_METHOD = pytest.mark.parametrize("method", [kind() for kind in METHODS.values()], ids=str)
EVERY_REFERENCE = pytest.mark.parametrize("reference", [REFERENCE, "self"], ids=["log", "self"])


def search_store(correction, penalties):
    cosines = oracle.cosines(correction.queries(QUERIES), STORED)
    order = np.argsort(-cosines, axis=1)
    return correction.rerank(np.take_along_axis(cosines, order, 1), IDS[order], penalties[order])


def test_csls_in_pages_is_the_papers_formula():
    correction = Correction.fit(STORED[:50], REFERENCE, method=CSLS())
    penalties = np.concatenate([correction.penalties(page) for page in np.array_split(STORED, 7)])
    expected = oracle.csls(QUERIES, STORED, REFERENCE)
    oracle.assert_exact(search_store(correction, penalties), expected, IDS)
    assert correction.typical_penalty == pytest.approx(np.median(penalties[:50]))
    assert correction.penalties([]).shape == (0,)


@EVERY_METHOD
@EVERY_REFERENCE
def test_a_store_ranks_as_the_index_does(method, reference):
    correction = Correction.fit(STORED, reference, IDS, method)
    index = CSLSIndex.build(STORED, reference, ids=IDS, method=method)
    penalties = correction.penalties(STORED, IDS)
    np.testing.assert_allclose(penalties, index.penalties(IDS), atol=1e-4)
    found, expected = search_store(correction, penalties), index.search(QUERIES)
    np.testing.assert_allclose(found.scores, expected.scores, atol=2e-4)


@pytest.mark.parametrize(
    ("method", "reference"), [(Sinkhorn(), REFERENCE), (CSLS(), "self")], ids=["sinkhorn", "self"]
)
def test_a_coupled_fit_refuses_other_vectors(method, reference):
    correction = Correction.fit(STORED, reference, method=method)
    expected = compute_penalties(STORED, reference, method)
    np.testing.assert_allclose(correction.penalties(3 * STORED[::-1]), expected[::-1], atol=1e-3)
    for vectors in (STORED[:499], np.vstack([STORED[:499], QUERIES[:1]])):
        with pytest.raises(ValueError, match="not the ones that were fitted"):
            correction.penalties(vectors)


@EVERY_METHOD
@EVERY_REFERENCE
def test_it_survives_a_file_a_stream_and_pickle(method, reference, tmp_path):
    correction, stream = Correction.fit(STORED, reference, IDS, method), io.BytesIO()
    correction.save(tmp_path / "fit")
    correction.save(stream)
    stream.seek(0)
    for copy in (
        Correction.load(tmp_path / "fit"),
        Correction.load(stream),
        pickle.loads(pickle.dumps(correction)),
    ):
        assert (copy.method, copy.fingerprint) == (method, correction.fingerprint)
        assert copy.typical_penalty == correction.typical_penalty
        np.testing.assert_array_equal(copy.queries(QUERIES), correction.queries(QUERIES))
        np.testing.assert_allclose(
            copy.penalties(STORED, IDS), correction.penalties(STORED, IDS), atol=1e-6
        )


def test_the_fingerprint_tells_fits_apart_in_any_process(tmp_path):
    fits = [
        Correction.fit(STORED, REFERENCE),
        Correction.fit(STORED, REFERENCE[1:]),
        Correction.fit(STORED, REFERENCE, method=CSLS(9)),
        Correction.fit(STORED, REFERENCE, method=Sinkhorn()),
        Correction.fit(STORED[1:], REFERENCE, method=Sinkhorn()),
    ]
    assert len({each.fingerprint for each in fits}) == len(fits)
    assert Correction.fit(STORED, REFERENCE).fingerprint == fits[0].fingerprint
    fits[0].save(tmp_path / "fit")
    code = "import sys, csls_rerank; print(csls_rerank.Correction.load(sys.argv[1]).fingerprint)"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "fit"], text=True)
    assert printed.strip() == fits[0].fingerprint


def test_other_and_damaged_files_are_refused(tmp_path):
    path, correction = tmp_path / "fit", Correction.fit(STORED, REFERENCE, method=CSLS())
    CSLSIndex.build(STORED, REFERENCE).save(path)
    with pytest.raises(ValueError, match="holds an index"):
        Correction.load(path)
    correction.save(path)
    with pytest.raises(ValueError, match=r"Correction\.load"):
        CSLSIndex.load(path)
    content = bytearray(path.read_bytes())
    content[500] ^= 1
    with pytest.raises(ValueError, match="checksum"):
        Correction.load(io.BytesIO(content))
    settings, arrays = container.read(path)
    with container.writing(path) as writer:
        writer.array("reference", arrays["reference"][:, 1:])
        writer.finish(settings)
    with pytest.raises(ValueError, match=r"damaged.*wrong shape"):
        Correction.load(path)


def test_files_maps_and_dask_arrays_stream(tmp_path):
    np.save(tmp_path / "v.npy", STORED)
    expected = Correction.fit(STORED, REFERENCE).penalties(STORED, IDS - 2**62)
    mapped, chunked = np.load(tmp_path / "v.npy", "r"), dask.array.from_array(STORED, 200)
    for vectors in (tmp_path / "v.npy", mapped, chunked):
        found = Correction.fit(vectors, REFERENCE).penalties(vectors, IDS - 2**62)
        np.testing.assert_allclose(found, expected, atol=1e-5)


@EVERY_METHOD
@EVERY_REFERENCE
def test_zero_vectors_sink_and_change_nothing_else(method, reference, monkeypatch):
    monkeypatch.setattr(blocks, "block_rows", lambda d: 64)
    places = np.r_[0, 3, np.full(150, 200), 500]  # whole blocks of them, too
    stored, ids = np.insert(STORED, places, 0, axis=0), np.insert(IDS, places, np.arange(153))
    log = reference if isinstance(reference, str) else np.insert(reference, [0, 9], 0, axis=0)
    expected = Correction.fit(STORED, reference, IDS, method).penalties(STORED, IDS)
    found = [Correction.fit(stored, log, ids, method).penalties(stored, ids)]
    if not method.maps:
        found.append(compute_penalties(stored, log, method))
    for penalties in found:
        np.testing.assert_allclose(penalties[ids >= 2**62], expected, atol=1e-3)
        assert penalties[ids < 2**62].min() > expected.max() + 4


def test_popular_vectors_keep_their_due_without_ids_and_under_other_ids(random):
    log = STORED[random.zipf(1.5, 1500) % 500] + 0.1 * random.standard_normal((1500, 32))
    known, by_row = Correction.fit(STORED, log, IDS), Correction.fit(STORED, log)
    expected = known.penalties(STORED, IDS)
    assert (known.penalties(STORED, IDS + 1) - expected).max() > 0.02
    by_row, order = pickle.loads(pickle.dumps(by_row)), random.permutation(500)
    for found in (
        known.penalties(STORED[order].astype(np.float16)),
        by_row.penalties(STORED[order]),
        by_row.penalties(STORED[order], np.arange(500)),
    ):
        np.testing.assert_allclose(found, expected[order], atol=1e-3)


def test_clicked_ids_count_even_where_every_answer_is_sure():
    plain, clicked = (Correction.fit(STORED, STORED, clicks=c) for c in (None, (None, [7] * 50)))
    assert clicked.penalties(STORED[7], [7]) < plain.penalties(STORED[7], [7]) - 0.01


def test_only_zero_vectors():
    assert (compute_penalties(0 * STORED[:3], REFERENCE, InvertedSoftmax()) > 100).all()
    with pytest.raises(ValueError, match="all zeros"):
        compute_penalties(STORED, 0 * REFERENCE)


def test_a_fit_to_nothing_serves_later_vectors():
    correction = Correction.fit([], REFERENCE, method=CSLS())
    expected = oracle.csls_penalties(STORED, REFERENCE)
    np.testing.assert_allclose(correction.penalties(STORED), expected, atol=1e-5)
    assert np.median(expected) < correction.typical_penalty < 1


def test_bad_input_names_its_cause():
    correction = Correction.fit(STORED, REFERENCE, method=CSLS())
    for call, message in [
        (lambda: Correction.fit(STORED, REFERENCE[:, 1:]), "reference has"),
        (lambda: Correction.fit(STORED, REFERENCE, IDS[1:]), "499 entries"),
        (lambda: Correction.fit(STORED, REFERENCE, 0 * IDS), "duplicate"),
        (lambda: Correction.fit(STORED, REFERENCE, None, CSLS(), clicks=(None, [1])), "clicks"),
        (lambda: Correction.fit(STORED, REFERENCE, clicks=(QUERIES, [1])), "20 queries and 1 ids"),
        (lambda: correction.penalties(STORED[:, 1:]), "dimensions"),
        (lambda: correction.penalties(STORED, [1]), "1 entries"),
        (lambda: correction.queries(0 * QUERIES), "row 0 is a zero vector"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
