"""What an engineer would write with an engine and NumPy alone."""

from __future__ import annotations

from typing import Any

import faiss
import numpy as np

from .engines import QUERY_COLUMN, build, extended, open_engine, own_search
from .recall import K, Ranking, searching
from .worker import Job, load


def sides(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    return load("stored")[:rows], load("reference")[:columns]


def _knn(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return faiss.knn(rows, columns, K, metric=faiss.METRIC_INNER_PRODUCT)


def best(scores: np.ndarray, ids: np.ndarray, k: int) -> np.ndarray:
    return np.take_along_axis(ids, np.argsort(-scores, axis=1)[:, :k], axis=1)


def knn(rows: int, columns: int, batch: int | None = None) -> Job:
    """In batches, FAISS's tile of products can stay in the cache."""
    stored, reference = sides(rows, columns)
    parts = np.array_split(stored, -(-rows // (batch or rows)))
    return Job(lambda: [_knn(part, reference)[0].mean(axis=1) for part in parts])


def product(rows: int, columns: int) -> Job:
    """The bare product, with no top k, in large blocks into one reused buffer."""
    stored, reference = sides(rows, columns)
    out = np.ones((min(4096, len(stored)), len(reference)), np.float32)

    def multiply() -> None:
        for start in range(0, len(stored), len(out)):
            block = stored[start : start + len(out)]
            np.matmul(block, reference.T, out=out[: len(block)])

    return Job(multiply)


def two_knn_passes(rows: int, columns: int) -> Job:
    """Mutual best pairs by CSLS, among each side's ten nearest by cosine."""
    target, source = sides(rows, columns)

    def pairs() -> dict[str, int]:
        (forward, to_target), (backward, to_source) = _knn(source, target), _knn(target, source)
        there = best(2 * forward - backward.mean(axis=1)[to_target], to_target, 1)[:, 0]
        back = best(2 * backward - forward.mean(axis=1)[to_source], to_source, 1)[:, 0]
        return {"pairs": int((back[there] == np.arange(len(source))).sum())}

    return Job(pairs)


def matrix_vector(rows: int | None = None, **workload: Any) -> Job:
    stored = load("stored")[:rows]
    out = np.ones(len(stored), np.float32)
    return searching(lambda query, _: np.matmul(stored, query[0], out=out), None, **workload)


def cosine(engine: str, parallel_mode: int = 0, **workload: Any) -> Job:
    index = open_engine(engine)
    if parallel_mode:
        index.parallel_mode = parallel_mode
    return searching(own_search(engine, index), Ranking.saved("cosine"), **workload)


def small(rows: int, **workload: Any) -> Job:
    return searching(own_search("flat", build("flat", load("stored")[:rows], 0)), None, **workload)


def over_fetch(engine: str, **workload: Any) -> Job:
    index, ranking = open_engine(engine), Ranking.saved("csls")

    def search(queries: np.ndarray, depth: int) -> np.ndarray:
        index.hnsw.efSearch = depth
        distances, ids = index.search(queries, depth)
        return best(-distances - ranking.penalties[ids], ids, K)

    return searching(search, ranking, **workload)


def extra_dimension(engine: str, **workload: Any) -> Job:
    """The queries are extended before the clock starts."""
    search, queries = (
        own_search(engine, open_engine(engine)),
        extended(load("queries"), QUERY_COLUMN),
    )
    return searching(search, Ranking.saved("csls"), queries=queries, **workload)
