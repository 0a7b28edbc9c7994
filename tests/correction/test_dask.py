import os
import signal

import dask.array
import numpy as np
import oracle
import pytest
from distributed import Client, LocalCluster
from engines import clustered, faiss_index

from csls_rerank import CSLS, Cosine, CSLSIndex, InvertedSoftmax, Sinkhorn, compute_penalties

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
    monkeypatch.delattr("csls_rerank.correction.cluster.array_source")
    monkeypatch.delattr("numpy.lib.format.open_memmap")
    for vectors in (tmp_path / "v.npy", mapped):
        np.testing.assert_allclose(
            compute_penalties(vectors, REFERENCE, client=client), EXPECTED, atol=1e-5
        )


def test_an_index_fits_on_the_cluster(client):
    index = CSLSIndex(faiss_index("IVF8,Flat", STORED), REFERENCE, client=client)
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
