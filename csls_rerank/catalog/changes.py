"""Adding and removing, each prepared as one record while searches go on."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..backends.base import Fidelity, Labels, Step
from ..inputs import row_lengths
from ..support.arrays import NO_MATRIX
from .catalog import Catalog

_NO_SLOTS = np.empty(0, np.int64)
_LEAST_ALIVE = 0.97  # below this share, dead slots that the engine no longer has leave the table


class Change(NamedTuple):
    """Nothing that a search reads is touched until the steps are taken."""

    before: Catalog
    after: Catalog
    engine_step: Step | None  # can fail, and then leaves the engine holding what it held
    table_step: Step  # cannot fail
    added: np.ndarray = NO_MATRIX  # the rows of the new, last slots
    removed: np.ndarray = _NO_SLOTS  # slots of `before`, ascending
    kept: np.ndarray | None = None  # if slots move: the slot in `before` of each slot in `after`

    def read(self, slots: np.ndarray) -> np.ndarray:
        """`after.read` of ascending slots, for use before the steps are taken."""
        if self.kept is not None:
            return self.before.read(self.kept[slots])
        size = self.before.table.size
        split = slots.searchsorted(size)
        if split == len(slots):
            return self.before.read(slots)
        new = self.added[slots[split:] - size]
        return np.concatenate([self.before.read(slots[:split]), new]) if split else new

    def findable_slots(self) -> np.ndarray:
        """`after.table.findable_slots()`, likewise."""
        slots = self.after.table.findable_slots()
        return slots if self.kept is not None else np.setdiff1d(slots, self.removed, True)


def addition(catalog: Catalog, rows: np.ndarray, ids: np.ndarray, threads: int) -> Change:
    """The new slots' penalties and radii are left at 0."""
    engine, originals, filled = catalog.engine, catalog.originals, rows.any(axis=1)
    stored, marks = engine.preview(rows)
    zeros = np.zeros(len(ids), np.float32)
    columns: dict[str, Any] = {
        "ids": ids,
        "alive": np.ones(len(ids), bool),
        "findable": filled,
        "marks": marks,
        "penalties": zeros,
        "radii": zeros,
    }
    if originals is not None:
        stored = rows
        originals, columns["rows"] = originals.appended(rows)
    if "lengths" in catalog.table or engine.fidelity is Fidelity.APPROXIMATE:
        lengths = columns["lengths"] = row_lengths(stored)
        filled &= lengths > 0
    table, enter = catalog.table.appended(columns)
    after = catalog._replace(table=table, originals=originals, held=catalog.held + len(ids))
    return Change(catalog, after, engine.adding(rows, ids, marks, threads), enter, added=stored)


def has_stale_tombstones(catalog: Catalog) -> bool:
    """Made while the engine was memory-mapped. Wrapping must not change it, so they stay until
    the next `removal`."""
    return catalog.held > catalog.table.live and catalog.engine.deletes()


def removal(catalog: Catalog, slots: np.ndarray = _NO_SLOTS) -> Change:
    engine, (table, kill) = catalog.engine, catalog.table.without(slots)
    after = catalog._replace(table=table, has_removed=True)
    if not engine.deletes():
        return Change(catalog, after, None, kill, removed=slots)
    doomed = slots
    if has_stale_tombstones(catalog):
        doomed = np.union1d(slots, np.flatnonzero(~table["alive"]))
    delete = engine.removing(catalog.labels(doomed), catalog.marks(doomed))
    after = after._replace(held=table.live)
    if engine.labels is Labels.IDS and table.live >= _LEAST_ALIVE * table.size:
        return Change(catalog, after, delete, kill, removed=slots)
    stays = table["alive"].copy()
    stays[slots] = False
    kept = np.flatnonzero(stays)
    return Change(catalog, only(after, kept), delete, lambda: None, removed=slots, kept=kept)


def only(catalog: Catalog, slots: np.ndarray) -> Catalog:
    """With no other slots, for an engine that holds just these."""
    table, originals = catalog.table.only(slots), catalog.originals
    if originals is not None:
        originals, table["rows"][:] = originals.only(table["rows"])
    return catalog._replace(table=table, originals=originals, held=len(slots))
