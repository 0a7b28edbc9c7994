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
from typing import Any, NamedTuple

import numpy as np


class Job(NamedTuple):
    """`run` is timed. `facts` join the results, as does a dict that `run` returns."""

    run: Callable[[], Any]
    facts: dict[str, Any] | None = None


def folder() -> Path:
    return Path(os.environ["CSLS_BENCHMARK_DATA"])


@cache
def load(name: str) -> np.ndarray:
    return np.load(folder() / f"{name}.npy")


def _blas_kernels() -> list[str]:
    from threadpoolctl import threadpool_info

    libraries = [info for info in threadpool_info() if info["user_api"] == "blas"]
    return sorted({info.get("architecture", info["internal_api"]) for info in libraries})


def serve() -> None:
    # Peers print, some of them from C++.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    jobs: dict[int, Job] = {}
    for line in sys.stdin:
        request = json.loads(line)
        if "function" in request:
            module, name = request["function"].split(".")
            function = getattr(import_module(f"benchmarks.speed.{module}"), name)
            jobs[request["job"]] = job = function(**request["arguments"])
            reply = (job.facts or {}) | {"blas": _blas_kernels()}
        else:
            started = time.perf_counter()
            result = jobs[request["job"]].run()
            reply = {"seconds": time.perf_counter() - started}
            reply |= result if isinstance(result, dict) else {}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    import_module("benchmarks.speed.worker").serve()  # the module that contenders import
