"""A process that holds one contender and times it on request, over JSON lines.

It imports only NumPy, so that it also runs in a peer's own environment.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

Job = Callable[[], Any]


def folder() -> Path:
    return Path(os.environ["CSLS_BENCHMARK_DATA"])


@cache
def load(name: str) -> np.ndarray:
    return np.load(folder() / f"{name}.npy")


def over_queries(search: Callable[[np.ndarray], Any], count: int, single: bool) -> Job:
    """One call for all the queries, or one call each. `search` returns ids."""
    queries = load("queries")[:count]
    if single:
        rows = [queries[row : row + 1] for row in range(len(queries))]
        return lambda: [search(row) for row in rows]
    return lambda: [search(queries)]


def recall(found: list[np.ndarray]) -> float:
    """The share of hits whose true CSLS score reaches the exact tenth best, so twins count."""
    ids = np.vstack(found).astype(np.int64)
    cosines = np.einsum("qd,qkd->qk", load("queries")[: len(ids)], load("stored")[ids])
    scores = 2 * cosines - load("penalties")[ids]
    return float(((scores >= load("tenth")[: len(ids), None] - 1e-5) & (ids >= 0)).mean())


def blas_kernels() -> list[str]:
    from threadpoolctl import threadpool_info

    libraries = [info for info in threadpool_info() if info["user_api"] == "blas"]
    return [
        f"{Path(i['filepath']).parent.name}: {i.get('architecture', i['internal_api'])}"
        for i in libraries
    ]


def serve() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr  # peers print
    jobs: dict[str, Job] = {}
    for line in sys.stdin:
        request = json.loads(line)
        reply: dict[str, Any] = {}
        if "function" in request:
            module, name = request["function"].split(".")
            function = getattr(import_module(f"benchmarks.speed.{module}"), name)
            jobs[request["job"]] = function(**request["arguments"])
        else:
            started = time.perf_counter()
            result = jobs[request["job"]]()
            reply = {"seconds": time.perf_counter() - started}
            if request["describe"]:
                reply |= {"recall": recall(result)} if isinstance(result, list) else {}
                reply |= result if isinstance(result, dict) else {}
                reply |= {"blas": blas_kernels()}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    import_module("benchmarks.speed.worker").serve()  # the module that contenders import
