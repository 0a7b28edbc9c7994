"""Large fits, Dask and start-up, each measured in a fresh process."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from csls_rerank import CSLSIndex, compute_penalties

from .by_hand import open_engine
from .data import unit
from .ours import peak_mb
from .worker import Job, folder, load


def write_larger(data: Path, name: str, times: int) -> None:
    """Each further vector is a real one moved a third of the way towards another."""
    stored, random = np.load(data / f"{name}.npy"), np.random.default_rng(0)
    larger = np.lib.format.open_memmap(
        data / f"larger-{name}.npy", "w+", np.float32, (times * len(stored), stored.shape[1])
    )
    for copy, rows in enumerate(np.split(larger, times)):
        rows[:] = unit(2 * stored + random.permutation(stored)) if copy else stored
    larger.flush()


def large_fit(rows: int, columns: int) -> Job:
    reference = load("larger-reference")[:columns]
    compute_penalties(reference[:200], reference[:200])
    before = peak_mb()

    def fit() -> dict[str, int]:
        compute_penalties(np.load(folder() / "larger-stored.npy", mmap_mode="r")[:rows], reference)
        return {"added_mb": peak_mb() - before, "reference_mb": reference.nbytes // 10**6}

    return fit


def dask_fit(rows: int, columns: int) -> Job:
    from distributed import Client

    client = Client(threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    reference = load("reference")[:columns]
    compute_penalties(reference[:2000], reference[:200], client=client)
    return lambda: compute_penalties(folder() / "stored.npy", reference, client=client)


def start_up(what: str) -> Job:
    saved, queries = folder() / "hnsw.csls", folder() / "queries.npy"
    if what == "load and search":
        CSLSIndex(open_engine("hnsw"), load("reference")).save(saved)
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
            f"import faiss, numpy; faiss.read_index({str(folder() / 'hnsw.faiss')!r}){search}",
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

    return run
