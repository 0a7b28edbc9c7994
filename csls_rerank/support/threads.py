"""Spreading serial kernels over threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any


def available_threads() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="csls_rerank")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_chunks(work: Callable[[int, int], object], total: int, chunk: int, threads: int) -> None:
    """Calls `work(start, stop)` over `range(total)`.

    The calling thread takes chunks too. So a job of one chunk costs no hand-off, a busy pool
    delays nobody, and Ctrl-C is seen between chunks.
    """
    if total <= chunk:
        if total:
            work(0, total)
        return
    starts = iter(range(0, total, chunk))
    taking = threading.Lock()
    failed = False

    def drain() -> None:
        nonlocal failed
        try:
            while not failed:
                with taking:
                    start = next(starts, None)
                if start is None:
                    return
                work(start, min(start + chunk, total))
        except BaseException:
            failed = True
            raise

    helpers = []
    with suppress(RuntimeError):  # the pool closes when the main thread ends, before the others
        for _ in range(min(threads, -(-total // chunk)) - 1):
            helpers.append(_pool().submit(drain))
    try:
        drain()
    finally:
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in errors:
        if error is not None:
            raise error


def even_chunk(total: int, largest: int, threads: int, multiple: int = 1) -> int:
    """A chunk size near `largest` that gives every thread the same number of chunks."""
    count = -(-total // (largest * threads)) * threads
    return max(-(-total // (max(count, 1) * multiple)), 1) * multiple


class _SerialBlas:
    """Holds BLAS to one thread while any job calls it from threads of our own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._libraries: Any = None
        self._limit: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._libraries is None:
                from threadpoolctl import ThreadpoolController

                # An OpenMP build, such as FAISS's own, would pass the limit on to FAISS.
                found = ThreadpoolController()
                self._libraries = found.select(
                    filepath=[
                        library["filepath"]
                        for library in found.select(user_api="blas").info()
                        if library.get("threading_layer") != "openmp"
                    ]
                )
            if not self._users:
                self._limit = self._libraries.limit(limits=1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


serial_blas = _SerialBlas()
