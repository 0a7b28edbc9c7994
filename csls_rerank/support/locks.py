"""Keeping searches and changes apart, and changes whole."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ReadWriteLock:
    """`with lock:` reads beside other readers. A waiting writer holds new readers back,
    and the readers that waited go before the next writer."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._changed = threading.Condition(self._mutex)
        self._readers = self._waiting = 0
        self._writing = False

    def __enter__(self) -> None:
        with self._mutex:
            if self._writing:
                self._waiting += 1
                try:
                    self._changed.wait_for(lambda: not self._writing)
                finally:
                    self._waiting -= 1
                    self._changed.notify_all()
            self._readers += 1

    def __exit__(self, *error: object) -> None:
        with self._mutex:
            self._readers -= 1
            if self._writing and not self._readers:
                self._changed.notify_all()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with _interrupt_deferred():
            with self._mutex:
                self._changed.wait_for(lambda: not self._writing and not self._waiting)
                self._writing = True
                self._changed.wait_for(lambda: not self._readers)
            try:
                yield
            finally:
                with self._mutex:
                    self._writing = False
                    self._changed.notify_all()


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Ctrl-C in the middle of a change would leave half of it, so it waits for the end."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    received = []
    signal.signal(signal.SIGINT, lambda *arguments: received.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])
