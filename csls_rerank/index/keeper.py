"""The order of a change: prepare it beside the searches, then apply it at once."""

from __future__ import annotations

import logging

import numpy as np

from ..backends import adapt
from ..backends.base import Fidelity, IndexChangedError, Shared
from ..backends.building import fill
from ..catalog import changes
from ..catalog.changes import Change
from ..inputs import as_threads, unit_vectors
from ..support.threads import uninterrupted
from .state import State

log = logging.getLogger(__name__)


class Keeper:
    """Holds the current state. Read it under `lock.reading()`, and call the methods here under
    `lock.changing()`."""

    def __init__(self, state: State) -> None:
        self.state, self.lock = state, state.catalog.engine.shared.lock

    def current(self) -> State:
        state = self.state
        state.catalog.engine.check()
        return state

    def replace(self, state: State) -> None:
        uninterrupted(lambda: setattr(self, "state", state), self.lock.writing())

    def add(self, rows: np.ndarray, ids: np.ndarray, given_ids: bool) -> None:
        if changes.has_stale_tombstones(self.state.catalog):  # their ids may be among the new
            self._commit(changes.removal(self.state.catalog))
        change = changes.addition(
            self.state.catalog, rows, ids, as_threads(self.state.setup.threads)
        )
        if given_ids:
            change = change._replace(after=change.after._replace(given_ids=True))
        self._commit(change)
        self._renew()

    def remove(self, slots: np.ndarray) -> None:
        self._commit(changes.removal(self.state.catalog, slots))
        self._renew()

    def _commit(self, change: Change) -> None:
        old, new = self.state, self.state.following(change)
        engine = old.catalog.engine

        def apply() -> None:
            engine.check()
            if change.engine_step is not None:
                engine.shared.changes += 1  # even a failure may move its memory
                try:
                    change.engine_step()
                except BaseException as error:
                    if not isinstance(error, IndexChangedError):
                        _attach(old)
                    raise
            change.table_step()
            self.state = new
            _attach(new)

        uninterrupted(apply, self.lock.writing())

    def _renew(self) -> None:
        """The change is whole by now, so it does not fail for this. The next one tries again."""
        try:
            if state := self.state.renewed():
                self.replace(state)
        except MemoryError:
            log.warning("out of memory while refitting after a change; keeping the earlier fit")

    def compact(self) -> None:
        """Unless the engine can delete them, builds a new one beside it."""
        state = self.state
        catalog, old = state.catalog, state.catalog.engine
        if old.size() == catalog.table.live:
            return
        if changes.has_stale_tombstones(catalog):
            return self._commit(changes.removal(catalog))
        if old.read_only:
            raise ValueError(f"cannot compact the {old.description}: {old.read_only}")
        if old.fidelity is not Fidelity.EXACT and catalog.originals is None:
            raise ValueError(
                f"cannot compact the {old.description}: compressing its decoded vectors again "
                "would lose more; call refit(vectors=...) with the originals first"
            )
        slots = catalog.table.live_slots()
        engine = adapt(old.emptied(len(slots)))
        engine.share(Shared(self.lock))

        def read(part: slice) -> np.ndarray:
            rows = catalog.read(slots[part])
            return rows if catalog.originals is None else unit_vectors(rows, "vectors", blanks=True)

        fill(engine, read, catalog.table["ids"][slots], as_threads(state.setup.threads))
        compacted = changes.only(catalog, slots)._replace(engine=engine)
        if "marks" in compacted.table:
            compacted.table["marks"][:] = engine.survey()[1]
        compacted.watch()
        self.replace(State.searchable(state.setup, compacted, state.correction, state.fitted_size))


def _attach(state: State) -> None:
    state.searcher.strategy.attach()
    state.catalog.watch()
