"""Keeping the searches and the changes of one engine apart."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from weakref import WeakSet

_PATIENCE = 0.01  # seconds that a change holds short searches back for a longer one


class _Seat:
    """One thread's place among the readers."""

    def __init__(self) -> None:
        self.lock: Any = threading.RLock()
        self.door = threading.RLock()  # keeps the thread from sitting straight down again
        self.wanted = 0

    def take(self, timeout: float) -> bool:
        self.door.acquire()
        self.wanted += 1
        if self.lock.acquire(timeout=timeout):
            return True
        self._open()
        return False

    def give_back(self) -> None:
        self.lock.release()
        self._open()

    def _open(self) -> None:
        self.wanted -= 1
        self.door.release()


class ReadWriteLock:
    """Each reading thread holds a lock of its own, and a writer holds them all.

    `reading` and `changing` return a plain lock for a `with`, which no interrupt can leave held.
    `writing` is Python code, so it belongs under `threads.uninterrupted`.
    """

    def __init__(self) -> None:
        self._reset()
        _ALL.add(self)

    def _reset(self) -> None:
        self._mine = threading.local()
        self._seats: WeakSet[_Seat] = WeakSet()
        self._joining, self._writing = threading.RLock(), threading.Lock()
        self._changing: Any = threading.RLock()

    def reading(self) -> AbstractContextManager[Any]:
        try:
            seat = self._mine.seat
        except AttributeError:
            seat = _Seat()
            with self._joining:
                self._seats.add(seat)
            self._mine.seat = seat
        if seat.wanted and not seat.lock._is_owned():  # a signal handler may read within a read
            with seat.door:
                pass
        return seat.lock

    def changing(self) -> AbstractContextManager[Any]:
        """For preparing one change at a time, beside readers."""
        seat = getattr(self._mine, "seat", None)
        if self._changing._is_owned() or (seat and seat.lock._is_owned()):
            raise RuntimeError(
                "the index cannot be changed from a signal handler that interrupted a call on it; "
                "searching and saving are allowed there"
            )
        return self._changing

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Lets quick readers go on for as long as it has to wait for a slow one."""
        taken: list[_Seat] = []
        with self._writing:
            try:
                patience, began = _PATIENCE, time.monotonic()
                while True:
                    with self._joining:
                        kept, end = len(taken), time.monotonic() + patience
                        slow: list[_Seat] = []
                        for seat in list(self._seats):
                            in_time = seat.take(max(end - time.monotonic(), 0))
                            (taken if in_time else slow).append(seat)
                        if not slow:
                            yield
                            return
                        while len(taken) > kept:
                            taken.pop().give_back()
                    for seat in slow:  # those that we hold wait only as long as we have
                        if not seat.take(time.monotonic() - began):
                            while taken:
                                taken.pop().give_back()
                            seat.take(-1)
                        taken.append(seat)
                    patience *= 2  # or a stream of new, slow readers would starve the writer
            finally:
                while taken:
                    taken.pop().give_back()


_ALL: WeakSet[ReadWriteLock] = WeakSet()


def _after_fork() -> None:
    """The threads that held locks are gone."""
    for lock in _ALL:
        lock._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
