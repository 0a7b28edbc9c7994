"""A fitted index, and the changes that it can go through.

Each change computes first, while searches go on, and then calls `exclusive` to apply itself.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from ..backends.base import IndexChangedError
from ..catalog.catalog import Contents
from ..correction.blocks import Running, Source
from ..correction.correction import fit
from ..correction.methods import Method
from ..correction.model import Measured
from ..correction.reference import Reference
from ..inputs import row_lengths, unit_vectors
from ..search import Searcher, Settings, new_searcher
from ..search.depth import Depth, calibrate
from ..support.arrays import centre_of, sample_rows

_CENTRED = 400  # queries whose mean centres the int8 codes
Exclusive = Callable[[], AbstractContextManager[None]]


class Options(NamedTuple):
    low_memory: bool
    threads: int | None
    progress: bool | None


class State:
    """`reference` is None when the stored vectors are their own."""

    def __init__(
        self,
        contents: Contents,
        reference: Reference | None,
        method: Method,
        options: Options,
        depth: Depth | None = None,
    ) -> None:
        self.contents, self.reference = contents, reference
        self.method, self.options = method, options
        self.stamp = contents.engine.stamp()
        self.searcher = new_searcher(contents, self._settings())
        self.depth = depth or self._calibrate(self.searcher)

    @classmethod
    def fitted(
        cls,
        contents: Contents,
        reference: Reference | None,
        method: Method,
        options: Options,
        client: Any,
    ) -> State:
        table, read = contents.table, contents.surveying_reader()
        slots = table.live_slots()
        source = Source(lambda start, stop: read(slots[start:stop]), (len(slots), contents.d))
        running = Running(options.threads, options.progress, client)
        _, found = fit(method, source, table["ids"][slots], reference, None, running)
        # The walk still passes through tombstones, so they need a typical penalty.
        table["penalties"][:] = found.penalties.mean() if len(slots) else 0
        table["penalties"][slots], table["radii"][slots] = found
        if options.low_memory and reference is not None:
            reference.drop_codes()
        return cls(contents, reference, method, options)

    @property
    def outdated(self) -> bool:
        return self.contents.engine.stamp() != self.stamp

    def check(self) -> None:
        if self.outdated:
            raise IndexChangedError

    def sample_queries(self, size: int) -> np.ndarray:
        if self.reference is not None:
            return self.reference.vectors[sample_rows(len(self.reference), size)]
        return self.sample_stored(size)

    def sample_stored(self, size: int) -> np.ndarray:
        table = self.contents.table
        slots = table.live_slots()[sample_rows(table.live, size)]
        rows: Any = self.contents.reader()(slots) if len(slots) else []
        return unit_vectors(rows, "index", self.contents.d)

    def _settings(self) -> Settings:
        centre = None if self.options.low_memory else centre_of(self.sample_queries(_CENTRED))
        return Settings(self.method, centre, self.options.threads)

    def _calibrate(self, searcher: Searcher) -> Depth:
        return calibrate(searcher, self.sample_queries(searcher.calibration_queries))

    def default_depth(self, k: int) -> int:
        engine = self.contents.engine
        if engine.partial and engine.reach() > self.depth.reach:  # the user raised nprobe
            self.depth = self._calibrate(self.searcher)
        return max(self.depth.for_k(k), engine.beam())

    def describe(self) -> dict[str, Any]:
        contents, engine = self.contents, self.contents.engine
        return {
            "index": engine.description,
            "vectors": contents.table.live,
            "dimensions": contents.d,
            "method": repr(self.method),
            "reference": "self" if self.reference is None else len(self.reference),
            "search": self.searcher.name,
            "candidates": None if engine.scans else self.default_depth(10),
            "tombstones": contents.held - contents.table.live,
            "originals": contents.originals is not None,
            "low_memory": self.options.low_memory,
        }

    def _fit_change(self, kept: np.ndarray, new: np.ndarray) -> Measured:
        """For the stored vectors in slots `kept`, followed by the `new` ones."""
        read = self.contents.reader() if len(kept) else None

        def rows(start: int, stop: int) -> np.ndarray:
            tail = new[max(start - len(kept), 0) : max(stop - len(kept), 0)]
            if read is None or start >= len(kept):
                return tail
            return np.concatenate([read(kept[start:stop]), tail])

        source = Source(rows, (len(kept) + len(new), self.contents.d))
        options = self.options
        running, ids = Running(options.threads, options.progress), np.arange(source.shape[0])
        _, found = fit(self.method, source, ids, self.reference, None, running, updating=True)
        if options.low_memory and self.reference is not None:
            self.reference.drop_codes()
        return found

    @property
    def _coupled(self) -> bool:
        """Whether one vector's penalty depends on the other vectors."""
        return self.reference is None or self.method.couples

    def _set(self, slots: np.ndarray, found: Measured) -> None:
        table = self.contents.table
        table["penalties"][slots] = found.penalties[: len(slots)]
        table["radii"][slots] = found.radii[: len(slots)]

    def add(self, units: np.ndarray, ids: np.ndarray, exclusive: Exclusive) -> None:
        contents = self.contents
        stored = units if contents.originals is not None else contents.engine.as_stored(units)
        kept = contents.table.live_slots() if self._coupled else ids[:0]
        found = self._fit_change(kept, stored)
        columns = {
            "ids": ids,
            "penalties": found.penalties[len(kept) :],
            "radii": found.radii[len(kept) :],
            "lengths": row_lengths(stored),
        }
        with exclusive():
            self.check()
            first = contents.append(units, columns, self.options.threads)
            self._set(kept, found)
            self._follow(first)
        if contents.table.live >= 2 * self.depth.size:  # the centre and depth are outdated
            searcher = new_searcher(contents, self._settings())
            depth = self._calibrate(searcher)
            with exclusive():
                self.searcher, self.depth = searcher, depth

    def remove(self, slots: np.ndarray, exclusive: Exclusive) -> None:
        contents = self.contents
        if self._coupled:
            kept = np.setdiff1d(contents.table.live_slots(), slots, assume_unique=True)
            found = self._fit_change(kept, np.empty((0, contents.d), np.float32))
        with exclusive():
            self.check()
            first = contents.remove(slots)
            if self._coupled:
                self._set(contents.table.live_slots(), found)
            self._follow(first)

    def settle(self, exclusive: Exclusive) -> None:
        """Readies the index for a change; see `Contents.keep_tombstones`."""
        if self.contents.unsettled:
            with exclusive():
                self._follow(self.contents.settle())

    def _follow(self, first_changed: int) -> None:
        self.searcher.refresh(first_changed)
        self.stamp = self.contents.engine.stamp()
