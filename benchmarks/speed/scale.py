"""Large fits, Dask and start-up, each measured in a fresh process."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from csls_rerank import CSLS, CSLSIndex, compute_penalties

from .data import unit
from .engines import open_engine
from .memory import peak, resident
from .worker import Job, folder, load


def write_larger(data: Path, times: int) -> None:
    """Each further vector is a real one moved a third of the way towards another."""
    if (path := data / "larger.npy").exists():
        return
    stored, random = np.load(data / "stored.npy"), np.random.default_rng(0)
    shape, partial = (times * len(stored), stored.shape[1]), data / "larger.partial"
    larger = np.lib.format.open_memmap(partial, "w+", np.float32, shape)
    for copy, rows in enumerate(np.split(larger, times)):
        rows[:] = unit(2 * stored + random.permutation(stored)) if copy else stored
    larger.flush()
    partial.rename(path)


def streamed(file: str, rows: int, columns: int, dask: bool = False) -> Job:
    reference, client = load("reference")[:columns], None
    if dask:
        from distributed import Client

        client = Client(threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    compute_penalties(folder() / "reference.npy", reference[:2000], CSLS(), client=client)  # warms

    def fit() -> dict[str, int]:
        before = resident()
        assert len(compute_penalties(folder() / file, reference, CSLS(), client=client)) == rows
        return {} if dask else {"MB added at peak": (peak() - before) // 10**6}

    return Job(fit)


def start_up(what: str, engine: str) -> Job:
    saved, queries = folder() / "hnsw.csls", folder() / "queries.npy"
    if what == "load and search":
        CSLSIndex(open_engine(engine), load("reference")[:2000]).save(saved)
    search = f".search(numpy.load({str(queries)!r})[:1], 10)"
    arguments = {
        "python": ["-c", ""],
        "import": ["-c", "import csls_rerank"],
        "import CSLSIndex": ["-c", "from csls_rerank import CSLSIndex"],
        "help": ["-m", "csls_rerank", "--help"],
        "demo": ["-m", "csls_rerank", "demo"],
        "first demo": ["-m", "csls_rerank", "demo"],
        "FAISS load and search": [
            "-c",
            f"import faiss, numpy; faiss.read_index({str(folder() / engine)!r}){search}",
        ],
        "load and search": [
            "-c",
            f"import csls_rerank, numpy; csls_rerank.CSLSIndex.load({str(saved)!r}){search}",
        ],
        "command-line search": ["-m", "csls_rerank", "search", str(saved), str(queries)],
    }[what]

    def run() -> None:
        with tempfile.TemporaryDirectory() as empty:
            cache = {"NUMBA_CACHE_DIR": empty} if what == "first demo" else {}
            subprocess.run(
                [sys.executable, *arguments],
                check=True,
                capture_output=True,
                env=os.environ | cache,
            )

    return Job(run)
