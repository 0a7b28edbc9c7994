import os
import signal

import dask.array
import numpy as np
import oracle
import pytest
from distributed import Client, Future, LocalCluster
from engines import clustered, faiss_index

from csls_rerank import (
    CSLS,
    Correction,
    Cosine,
    CSLSIndex,
    InvertedSoftmax,
    Sinkhorn,
    compute_penalties,
)
from csls_rerank.correction.blocks import Running
from csls_rerank.correction.fitting import open_blocks

STORED, REFERENCE = clustered(3000, 1), clustered(500, 2, shift=1)
EXPECTED = oracle.csls_penalties(STORED, REFERENCE)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("method", [CSLS(), InvertedSoftmax(), Sinkhorn(), Cosine()], ids=str)
@pytest.mark.parametrize("reference", [REFERENCE, "self"], ids=["queries", "self"])
def test_every_method_equals_the_local_fit(client, method, reference):
    vectors = dask.array.from_array(STORED[:1200], chunks=(500, 20))
    found = compute_penalties(vectors, reference, method, client=client)
    np.testing.assert_allclose(
        found, compute_penalties(STORED[:1200], reference, method), atol=2e-5
    )


def test_a_file_is_read_by_the_workers_alone(client, tmp_path, monkeypatch):
    np.save(tmp_path / "v.npy", STORED)
    mapped = np.load(tmp_path / "v.npy", mmap_mode="r")
    np.testing.assert_allclose(
        compute_penalties(mapped[5:], REFERENCE, client=client), EXPECTED[5:], atol=1e-5
    )
    monkeypatch.delattr("numpy.lib.format.open_memmap")
    for vectors in (tmp_path / "v.npy", mapped):
        assert isinstance(open_blocks(vectors, Running(client=client)).source.read(0, 1), Future)
        np.testing.assert_allclose(
            compute_penalties(vectors, REFERENCE, client=client), EXPECTED, atol=1e-5
        )


def test_an_index_fits_on_the_cluster(client):
    index = CSLSIndex(faiss_index("IVF8,Flat", STORED), REFERENCE, method=CSLS(), client=client)
    np.testing.assert_allclose(index.penalties(index.ids), EXPECTED, atol=1e-5)


def test_errors_name_the_row(client):
    broken = STORED.copy()
    broken[2500] = np.nan
    with pytest.raises(ValueError, match="row 2500"):
        compute_penalties(dask.array.from_array(broken, chunks=700), REFERENCE, client=client)
    with pytest.raises(ValueError, match="dimensions"):
        compute_penalties(STORED[:, :5], REFERENCE, client=client)


def test_a_worker_killed_mid_run(client, tmp_path):
    client_process, marker = os.getpid(), tmp_path / "killed"

    def load(chunk, block_id=None):
        assert os.getpid() != client_process
        if block_id[0] == 20 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    vectors = dask.array.from_array(STORED, chunks=(100, -1)).map_blocks(load, meta=STORED[:0])
    np.testing.assert_allclose(
        compute_penalties(vectors, REFERENCE, client=client), EXPECTED, atol=1e-5
    )
    assert marker.exists()


def test_zero_vectors_are_skipped_on_the_cluster(client):
    stored = np.insert(STORED[:600], [0, *[300] * 200], 0, axis=0)
    found = compute_penalties(dask.array.from_array(stored, chunks=100), "self", client=client)
    expected = oracle.csls_penalties(STORED[:600], "self")
    np.testing.assert_allclose(found[stored.any(axis=1)], expected, atol=1e-5)
    assert (found[~stored.any(axis=1)] > 100).all()


def test_the_default_correction_equals_the_local_one(client):
    stored, ids = STORED[:1200], np.arange(1200)
    vectors = dask.array.from_array(stored, chunks=500)
    found = Correction.fit(vectors, REFERENCE, client=client).penalties(vectors, ids, client=client)
    expected = Correction.fit(stored, REFERENCE).penalties(stored, ids)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("other", ["one value differs", "shorter", "gone"])
def test_a_map_whose_file_was_replaced_is_refused(client, tmp_path, other):
    np.save(tmp_path / "v.npy", STORED)
    mapped, changed = np.load(tmp_path / "v.npy", mmap_mode="r"), STORED.copy()
    changed[1234, 5] += 1
    (tmp_path / "v.npy").unlink()
    if other != "gone":
        np.save(tmp_path / "v.npy", STORED[:9] if other == "shorter" else changed)
    with pytest.raises(ValueError, match="was replaced"):
        compute_penalties(mapped, REFERENCE, client=client)


def test_a_path_that_is_replaced_between_passes_is_refused(client, tmp_path):
    np.save(tmp_path / "v.npy", STORED)
    os.utime(tmp_path / "v.npy", (0, 0))
    blocks = open_blocks(tmp_path / "v.npy", Running(client=client))
    blocks.check()
    np.save(tmp_path / "v.npy", STORED[::-1])
    with pytest.raises(ValueError, match="changed during the fit"):
        blocks.check()
