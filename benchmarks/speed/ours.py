"""This library's side of each race."""

from __future__ import annotations

import tracemalloc
from functools import cache

import numpy as np

import csls_rerank
from csls_rerank import CSLS, CSLSIndex, Sinkhorn, compute_penalties

from .by_hand import open_engine, sides
from .worker import Job, load, over_queries


def penalties(rows: int, columns: int, int8: bool = True) -> Job:
    stored, reference = sides(rows, columns)
    if not int8:  # as on a CPU without the instructions
        from csls_rerank import nearest

        nearest.int8_is_fast = lambda: False
    compute_penalties(stored[:200], reference[:200])
    return lambda: compute_penalties(stored, reference)


@cache
def _wrapped(engine: str, low_memory: bool) -> CSLSIndex:
    return CSLSIndex(open_engine(engine), load("reference"), low_memory=low_memory)


def search(
    engine: str, count: int, single: bool, depth: int | None = None, low_memory: bool = False
) -> Job:
    index = _wrapped(engine, low_memory)
    return over_queries(
        lambda queries: index.search(queries, 10, candidates=depth).ids, count, single
    )


def match(rows: int, method: str) -> Job:
    source, target = load("all_queries")[:rows], load("stored")[:rows]
    chosen = Sinkhorn() if method == "sinkhorn" else CSLS()
    csls_rerank.match(source[:500], target[:500], chosen)

    def pairs() -> dict[str, int]:
        return {
            "pairs": len(csls_rerank.match(source, target, chosen).source),
            "peak_mb": peak_mb(),
        }

    return pairs


def tune(rows: int, columns: int) -> Job:
    stored, reference = sides(rows, columns)
    queries = load("queries")[:300]
    csls_rerank.tune(stored[:500], reference[:500], queries, np.arange(len(queries)))
    return lambda: csls_rerank.tune(stored, reference, queries, np.arange(len(queries)))


def peak_mb() -> int:
    """The most memory that this process has had resident, on Linux."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) // 1000


def details(engine: str) -> Job:
    """The default depth, the size of the int8 copy, and the error of r_k(x)."""

    def measure() -> dict[str, float]:
        stored, queries, held = load("stored"), load("queries"), []
        CSLSIndex.build(stored[:500], queries, kind="flat" if engine == "flat" else "hnsw")
        for low_memory in (True, False):
            open_engine(engine)
            tracemalloc.start()
            index = CSLSIndex(open_engine(engine), queries[:50], low_memory=low_memory)
            held.append(tracemalloc.get_traced_memory()[0])
            tracemalloc.stop()
        index = _wrapped(engine, False)
        scores, ids = index.search(queries, 1)
        parts = np.array_split(queries, 20)
        exact = np.concatenate(
            [np.partition(part @ stored.T, -10)[:, -10:].mean(axis=1) for part in parts]
        )
        used = (
            2 * (queries * stored[ids[:, 0]]).sum(axis=1)
            - index.penalties(ids[:, 0])
            - scores[:, 0]
        )
        return {
            "default_depth": index.info()["candidates"],
            "int8_share": (held[1] - held[0]) / stored.nbytes,
            "low_memory_bytes": held[0] / len(stored),
            "query_term_error_mean": float(np.abs(used - exact).mean()),
            "query_term_error_99": float(np.quantile(np.abs(used - exact), 0.99)),
        }

    return measure
