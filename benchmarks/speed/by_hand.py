"""What an engineer would write with FAISS, hnswlib and NumPy alone."""

from __future__ import annotations

from functools import cache
from typing import Any

import faiss
import numpy as np

from .worker import Job, folder, load, over_queries

_NPROBE = 16


@cache
def open_engine(engine: str) -> Any:
    if engine == "flat":
        index = faiss.IndexFlatIP(load("stored").shape[1])
        index.add(load("stored"))
    elif engine == "hnswlib":
        import hnswlib

        index = hnswlib.Index("cosine", load("queries").shape[1])
        index.load_index(str(folder() / "hnswlib.bin"))
    else:
        index = faiss.read_index(str(folder() / f"{engine}.faiss"))
        if engine == "ivf":
            index.nprobe = _NPROBE
    return index


def sides(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    return load("stored")[:rows], load("reference")[:columns]


def _knn(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return faiss.knn(rows, columns, 10, metric=faiss.METRIC_INNER_PRODUCT)


def knn(rows: int, columns: int) -> Job:
    stored, reference = sides(rows, columns)
    return lambda: _knn(stored, reference)[0].mean(axis=1)


def product(rows: int, columns: int) -> Job:
    """The bare product, with no top k, in large blocks into one reused buffer."""
    stored, reference = sides(rows, columns)
    out = np.ones((min(4096, len(stored)), len(reference)), np.float32)

    def multiply() -> None:
        for start in range(0, len(stored), len(out)):
            block = stored[start : start + len(out)]
            np.matmul(block, reference.T, out=out[: len(block)])

    return multiply


def two_knn_passes(rows: int) -> Job:
    """Mutual best pairs by CSLS, among each side's ten nearest by cosine."""
    source, target = load("all_queries")[:rows], load("stored")[:rows]

    def pairs() -> dict[str, int]:
        (forward, to_target), (backward, to_source) = _knn(source, target), _knn(target, source)
        best = _best(2 * forward - backward.mean(axis=1)[to_target], to_target, 1)[:, 0]
        back = _best(2 * backward - forward.mean(axis=1)[to_source], to_source, 1)[:, 0]
        return {"pairs": int((back[best] == np.arange(len(source))).sum())}

    return pairs


def _best(scores: np.ndarray, ids: np.ndarray, k: int) -> np.ndarray:
    return np.take_along_axis(ids, np.argsort(-scores, axis=1)[:, :k], axis=1)


def matrix_vector(count: int, single: bool) -> Job:
    stored, queries = load("stored"), load("queries")[:count]
    out = np.ones(len(stored), np.float32)
    return lambda: tuple(np.matmul(stored, query, out=out)[0] for query in queries)


def cosine(engine: str, count: int, single: bool, k: int = 10, depth: int = 0) -> Job:
    """The engine's plain search."""
    index = open_engine(engine)
    if engine == "hnswlib":
        return over_queries(lambda queries: index.knn_query(queries, k)[0][:, :10], count, single)
    return _with_beam(
        index,
        depth,
        over_queries(lambda queries: index.search(queries, k)[1][:, :10], count, single),
    )


def _with_beam(index: Any, depth: int, job: Job) -> Job:
    def run() -> Any:
        if hasattr(index, "hnsw"):
            index.hnsw.efSearch = depth
        return job()

    return run


def over_fetch(count: int, single: bool, depth: int) -> Job:
    index, penalties = open_engine("hnsw"), load("penalties")

    def search(queries: np.ndarray) -> np.ndarray:
        distances, ids = index.search(queries, depth)
        return _best(-distances - penalties[ids], ids, 10)

    return _with_beam(index, depth, over_queries(search, count, single))


def extra_dimension(count: int, single: bool, depth: int) -> Job:
    index = open_engine("extended")

    def search(queries: np.ndarray) -> np.ndarray:
        extended = np.zeros((len(queries), index.d), np.float32)
        extended[:, : queries.shape[1]], extended[:, queries.shape[1]] = queries, -1
        return index.search(extended, 10)[1]

    return _with_beam(index, depth, over_queries(search, count, single))
