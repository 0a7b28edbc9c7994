import _thread
import signal
import sys
import tracemalloc

import numpy as np
import oracle
import pytest
from engines import clustered, faiss_index
from hypothesis import assume, given
from hypothesis import strategies as st

from csls_rerank import CSLS, CSLSIndex, compute_penalties
from csls_rerank.correction.reference import repeated_rows
from csls_rerank.exact import passes


def awkward(random, count, d, shape):
    vectors = random.standard_normal((count, d))
    if shape == "anisotropic":
        vectors = 0.1 * vectors + np.random.default_rng(1).standard_normal(d)
    elif shape == "huge coordinates":
        vectors[:, :2] *= 300
    elif shape == "ties":
        vectors = random.choice([-1.0, 1.0, 2.0], (count // 3 + 1, d))[
            random.integers(count // 3 + 1, size=count)
        ]
    elif shape == "one-hot":
        vectors = np.eye(d)[random.integers(d, size=count)] if d < 500 else vectors**9
    return (vectors * 10 ** random.uniform(-3, 3, (count, 1))).astype(np.float32)


@pytest.mark.parametrize("shape", ["plain", "anisotropic", "huge coordinates", "ties", "one-hot"])
@given(
    d=st.sampled_from([1, 2, 3, 5, 17, 63, 64, 130, 384, 1027, 4096]),
    stored_count=st.integers(1, 260),
    reference_count=st.integers(1, 330),
    k=st.integers(1, 40),
    seed=st.integers(0, 1000),
)
def test_exact_on_awkward_data(path, shape, d, stored_count, reference_count, k, seed):
    random = np.random.default_rng(seed)
    stored, reference, queries = (
        awkward(random, n, d, shape) for n in (stored_count, reference_count, 15)
    )
    # Whether a pair right at the threshold counts as a repeat is down to rounding.
    assume(not (np.abs(oracle.cosines(reference, reference) - 0.99999) < 1e-9).any())
    k = min(k, len(oracle.distinct(reference)))
    expected = oracle.csls_penalties(stored, reference, k)
    penalties = compute_penalties(stored, reference, CSLS(k))
    assert penalties.dtype == np.float32
    np.testing.assert_allclose(penalties, expected, atol=1e-5, rtol=0)
    index = CSLSIndex.build(stored, reference, method=CSLS(k))
    oracle.assert_exact(index.search(queries, 7), oracle.scores(queries, stored, expected, k))


@pytest.mark.parametrize("k", [1, 10, 100])
def test_exact_on_real_embeddings(path, real, k):
    expected = oracle.csls_penalties(real["en"], real["bn"], k)
    index = CSLSIndex(faiss_index("Flat", real["en"]), real["bn"], method=CSLS(k))
    np.testing.assert_allclose(index.penalties(index.ids), expected, atol=1e-5, rtol=0)
    queries = real["hi"][:301]
    oracle.assert_exact(index.search(queries, 20), oracle.scores(queries, real["en"], expected, k))


@pytest.mark.parametrize("k", [10, 2500])
def test_a_score_does_not_depend_on_the_batch_or_the_threads(path, k):
    stored, queries = clustered(40_000, 1, 128), clustered(130, 2, 128)
    stored[20_000:20_500] = stored[:500]
    index = CSLSIndex.build(stored, queries, method=CSLS(), threads=3)
    whole = index.search(queries, k)
    oracle.assert_exact(whole, oracle.csls(queries, stored, queries))
    for size in (1, 7, 50):
        part = index.search(queries[:size], k)
        np.testing.assert_array_equal(part.scores, whole.scores[:size])
        np.testing.assert_array_equal(part.ids, whole.ids[:size])


def test_a_repeated_query_counts_once(path, real, random):
    once = real["hi"][:400]
    noisy = np.repeat(once, 10, axis=0) * 3 + 1e-5 * random.standard_normal((4000, 384))
    np.testing.assert_allclose(
        compute_penalties(real["en"], noisy), compute_penalties(real["en"], once), atol=1e-4
    )


@pytest.mark.parametrize("d", [2, 40, 768])
def test_repeats_are_found_right_up_to_the_threshold(random, d):
    base = oracle.unit(random.standard_normal((600, d)))
    nudges = oracle.unit(random.standard_normal((600, d))) * random.uniform(0.003, 0.006, (600, 1))
    rows = oracle.unit(np.vstack([base, base + nudges])).astype(np.float32)
    np.testing.assert_array_equal(rows[~repeated_rows(rows)], oracle.distinct(rows))


def test_self_leaves_out_each_vector_but_not_its_twins(path, real):
    stored = np.vstack([real["en"][:500], real["en"][:20]])
    expected = oracle.csls_penalties(stored, "self")
    np.testing.assert_allclose(compute_penalties(stored, "self"), expected, atol=1e-5)
    result = CSLSIndex.build(stored, "self", method=CSLS()).search(real["ar"][:9])
    oracle.assert_exact(result, oracle.scores(real["ar"][:9], stored, expected))


def test_a_memory_map_streams(tmp_path):
    stored = np.lib.format.open_memmap(tmp_path / "v.npy", "w+", np.float16, (600_000, 128))
    stored.reshape(600, 1000, 128)[:] = block = clustered(1000, 1, 128).astype(np.float16)
    reference = clustered(50, 2, 128)
    compute_penalties(block, reference)
    tracemalloc.start()
    penalties = compute_penalties(tmp_path / "v.npy", reference)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # the float32 vectors would be 307 MB
    np.testing.assert_allclose(
        penalties[-1000:], oracle.csls_penalties(block, reference), atol=1e-5
    )


def test_ctrl_c_stops_a_fit(monkeypatch):
    chunks, select = [], passes.scan_columns

    def interrupting(*arguments):
        chunks.append(1)
        if len(chunks) == 3:
            _thread.interrupt_main()
        return select(*arguments)

    monkeypatch.setattr(passes, "scan_columns", interrupting)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    try:
        with pytest.raises(KeyboardInterrupt):
            compute_penalties(clustered(100_000, 1), clustered(20_000, 2), threads=1)
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(chunks) == 3


@pytest.mark.parametrize(
    ("terminal", "progress", "shown"),
    [(False, None, False), (True, None, True), (True, False, False), (False, True, True)],
)
def test_progress(capsys, monkeypatch, terminal, progress, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr("csls_rerank.support.progress._QUIET_SECONDS", 0)
    compute_penalties(clustered(50, 1), clustered(50, 2), progress=progress)
    out, err = capsys.readouterr()
    assert (out, "100%" in err, bool(err)) == ("", shown, shown)


@pytest.mark.parametrize("d", [4, 126, 128, 130, 512, 4096])
def test_the_largest_sums_of_codes_do_not_overflow(path, random, d):
    """Each vector meets itself and its opposite, with its length in a few or all coordinates."""
    signs = random.choice([-1.0, 1.0], (120, d))
    widths = np.geomspace(1, d, len(signs))[:, None]
    flat = signs * (np.arange(d) < widths)
    paired = signs * (np.arange(d) < 2 * widths) * (np.arange(d) % 4 < 2)
    vectors = np.vstack([flat, paired, -flat, -paired])
    np.testing.assert_allclose(compute_penalties(vectors, vectors, CSLS(1)), 1, atol=1e-5)
