"""Spreading serial kernels over threads, and keeping a step out of an interrupt's reach.

A signal handler can raise between any two calls of the main thread. That breaks the locks inside
`concurrent.futures`, so this pool uses only primitives that are one C call each.
"""

from __future__ import annotations

import _thread
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

_CORES = os.cpu_count() or 1
_idle: list[SimpleQueue[_Job]] = []  # the inbox of each waiting thread
_busy: set[_Job] = set()
_forked = False


@cache
def available_threads() -> int:
    """The cores that affinity, a container's limit and OMP_NUM_THREADS leave us."""
    from loky import cpu_count

    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpu_count(), int(asked) if asked.isdecimal() and int(asked) else _CORES)


def engine_threads(threads: int) -> int:
    """An engine's own pool does not survive a fork: it would wait for threads that are gone."""
    return 1 if _forked else threads


class _Job:
    """Work for another thread, which can be called off until it has begun."""

    def __init__(self, work: Callable[[_Job], object]) -> None:
        self.work, self.finished = work, False
        self.error: BaseException | None = None
        self._decision: dict[str, bool] = {}
        self.running = threading.Lock()
        self.running.acquire()

    def start(self) -> None:
        try:
            inbox = _idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            _thread.start_new_thread(_serve, (inbox,))
        inbox.put(self)

    def begin(self) -> bool:
        return self._decision.setdefault("begun", True)

    def wait(self) -> None:
        while not self.finished:
            self.running.acquire()

    def call_off_or_wait(self) -> None:
        if self._decision.setdefault("begun", False):
            self.wait()


def _serve(inbox: SimpleQueue[_Job]) -> None:
    while True:
        job = inbox.get()
        try:
            _busy.add(job)
            job.work(job)
        except BaseException as error:
            job.error = error
        del job.work  # or it would keep a whole index alive
        _busy.discard(job)
        _idle.append(inbox)
        job.finished = True
        job.running.release()


def _supervise(jobs: list[_Job], own_part: Callable[[], None], stop: Callable[[], None]) -> None:
    """However the caller's part ends, no job is still at work afterwards."""
    try:
        own_part()
        for job in jobs:
            job.call_off_or_wait()
    except BaseException:
        while True:
            with suppress(BaseException):  # a second interrupt; the first is about to be raised
                stop()
                for job in jobs:
                    job.call_off_or_wait()
                break
        raise
    for job in jobs:
        if job.error is not None:
            raise job.error


def uninterrupted(step: Callable[[], None], lock: AbstractContextManager[None]) -> None:
    """Runs all of `step` or none of it, under `lock`, on a thread that gets no signals."""

    def work(job: _Job) -> None:
        with lock:
            if job.begin():
                step()

    def start_and_wait() -> None:
        job.start()
        job.wait()

    job = _Job(work)
    _supervise([job], start_and_wait, lambda: None)


def run_chunks(work: Callable[[int, int], object], total: int, chunk: int, threads: int) -> None:
    """Calls `work(start, stop)` over `range(total)`.

    The calling thread takes chunks too. So a job of one chunk costs no hand-off, busy threads
    delay nobody, and Ctrl-C is seen between chunks.
    """
    if total <= chunk:
        if total:
            work(0, total)
        return
    starts = list(range(0, total, chunk))[::-1]

    def drain() -> None:
        while True:
            try:
                start = starts.pop()
            except IndexError:
                return
            work(start, min(start + chunk, total))

    def help_out(job: _Job) -> None:
        if job.begin():
            try:
                drain()
            finally:
                starts.clear()

    def start_and_drain() -> None:
        with suppress(RuntimeError):  # no thread can be started
            for job in jobs:
                job.start()
        drain()

    helpers = min(threads - 1, len(starts) - 1, _CORES - len(_busy))
    jobs = [_Job(help_out) for _ in range(helpers)]
    _supervise(jobs, start_and_drain, starts.clear)


def even_chunk(total: int, largest: int, threads: int, multiple: int = 1) -> int:
    """A chunk size near `largest` that gives every thread the same number of chunks."""
    count = -(-total // (largest * threads)) * threads
    return max(-(-total // (max(count, 1) * multiple)), 1) * multiple


class _SerialBlas:
    """Holds BLAS to one thread while any job calls it from threads of our own."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._users = 0
        self._libraries: Any = None
        self._limit: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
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
            with self.lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


serial_blas = _SerialBlas()


def _after_fork() -> None:
    global _forked
    _forked = True
    _idle.clear()
    _busy.clear()
    serial_blas.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
