"""What the wrapper keeps for each stored vector."""

from __future__ import annotations

import copy

import numpy as np

from ..backends.base import Step
from ..kernels.lookup import enter_slots, find_slots
from ..support.arrays import NO_FLAGS, NO_FLOATS, with_room

MAX_SLOTS = 1_500_000_000  # slots and hash buckets are int32
MAX_ID = np.iinfo(np.int64).max
COLUMN_TYPES = {
    "ids": np.int64,
    "alive": np.bool_,
    "penalties": np.float32,
    "radii": np.float32,  # cosine to the k-th nearest reference query
    # The rest exist only where they are needed.
    "findable": np.bool_,  # alive, and not a zero vector
    "lengths": np.float32,  # where cosines come from the engine's distances
    "marks": np.uint32,  # see Engine.survey
    "rows": np.int32,  # in the originals
}


class Table:
    """Columns by slot. A slot is the engine's position, unless the engine's labels are ids.

    A changed table shares memory with the one before it, which stays right until the change's
    step is taken. The step allocates nothing.
    """

    def __init__(self, columns: dict[str, np.ndarray], next_id: int = 0) -> None:
        self._buffers, self.buckets, self.next_id = columns, np.empty(0, np.int32), next_id
        self.size = self.live = self.findable = 0
        self._extend(len(columns["ids"]))()

    def __getitem__(self, name: str) -> np.ndarray:
        return self._buffers[name][: self.size]

    def __contains__(self, name: str) -> bool:
        return name in self._buffers

    def columns(self) -> dict[str, np.ndarray]:
        return {name: self[name] for name in self._buffers}

    @property
    def lengths(self) -> np.ndarray:
        return self._buffers.get("lengths", NO_FLOATS)[: self.size]

    def _findable(self) -> np.ndarray:
        return self["findable" if "findable" in self else "alive"]

    @property
    def eligible(self) -> np.ndarray:
        """Which slots a search may return, as kernels take it: empty for all."""
        return NO_FLAGS if self.findable == self.size else self._findable()

    def findable_slots(self) -> np.ndarray:
        return np.flatnonzero(self._findable())

    def live_slots(self) -> np.ndarray:
        return np.flatnonzero(self["alive"])

    def find(self, ids: np.ndarray) -> np.ndarray:
        """The slot of each id, or -1 if it is unknown or removed."""
        slots = np.empty(len(ids), np.int64)
        find_slots(self["ids"], self.buckets, ids, slots)
        if self.live < self.size:
            slots[~self["alive"][slots]] = -1
        return slots

    def require(self, ids: np.ndarray) -> np.ndarray:
        slots = self.find(ids)
        if len(slots) and slots.min() < 0:
            raise KeyError(f"ids: {ids[slots.argmin()]} is not in the index")
        return slots

    def select(self, ids: np.ndarray | range) -> np.ndarray:
        """The slots of those ids that a search may return, ascending."""
        if isinstance(ids, range):
            return self._select_range(ids if ids.step > 0 else ids[::-1])
        slots = self.find(ids)
        if (slots[1:] <= slots[:-1]).any():
            if len(slots) > self.size // 16:  # a mask then costs less than sorting
                chosen = np.zeros(self.size + 1, bool)
                chosen[slots] = True
                return np.flatnonzero(chosen[:-1] & self._findable())
            slots.sort()
            slots = slots[np.diff(slots, prepend=-1) > 0]
        slots = slots[np.searchsorted(slots, 0) :]
        return slots[self["findable"][slots]] if "findable" in self else slots

    def _select_range(self, span: range) -> np.ndarray:
        """At a cost that follows the span or the table, whichever is smaller."""
        first = span.start if span.start >= 0 else span.start % span.step
        last, step = min(span.stop - 1, MAX_ID), min(span.step, MAX_ID)
        if first > last:
            return np.empty(0, np.int64)
        if (count := (last - first) // span.step + 1) <= self.size:
            return self.select(first + step * np.arange(count))
        ids = self["ids"]
        slots = np.flatnonzero((ids >= first) & (ids <= last) & self._findable())
        return slots if step == 1 else slots[(ids[slots] - first) % step == 0]

    def new_ids(self, count: int) -> np.ndarray:
        """Never one that was used before."""
        if self.next_id + count - 1 > MAX_ID:
            raise ValueError("no unused int64 is left above the largest id; pass ids=")
        return np.arange(count) + min(self.next_id, MAX_ID)

    def _extend(self, count: int) -> Step:
        """Takes in the buffers' next rows."""
        first, self.size = self.size, self.size + count
        if self.size > MAX_SLOTS:
            raise ValueError(f"an index may hold {MAX_SLOTS:,} vectors, got {self.size:,}")
        ids = self["ids"]
        self.live += int(np.count_nonzero(self["alive"][first:]))
        self.findable += int(np.count_nonzero(self._findable()[first:]))
        self.next_id = max(self.next_id, int(ids[first:].max(initial=-1)) + 1)
        if not len(self.buckets) and np.array_equal(ids[first:], np.arange(first, self.size)):
            return lambda: None
        if self.size <= 0.85 * len(self.buckets):
            return lambda: enter_slots(ids, self.buckets, first)
        self.buckets = np.full(self.size * 9 // 7 + 2, -1, np.int32)
        enter_slots(ids, self.buckets, 0)
        return lambda: None

    def replacing(self, **columns: np.ndarray) -> Table:
        table = copy.copy(self)
        table._buffers = self._buffers | columns
        return table

    def appended(self, columns: dict[str, np.ndarray]) -> tuple[Table, Step]:
        table, count = self.replacing(), len(columns["ids"])
        if "findable" not in self and not columns["findable"].all():
            table._buffers["findable"] = self["alive"].copy()
        for name, buffer in table._buffers.items():
            buffer = table._buffers[name] = with_room(buffer, self.size + count)
            buffer[self.size : self.size + count] = columns[name]
        return table, table._extend(count)

    def without(self, slots: np.ndarray) -> tuple[Table, Step]:
        """With these slots dead."""
        table, flags = self.replacing(), (self["alive"], self._findable())
        table.live -= len(slots)
        table.findable -= int(np.count_nonzero(flags[1][slots]))

        def step() -> None:
            flags[0][slots] = flags[1][slots] = False

        return table, step

    def only(self, slots: np.ndarray) -> Table:
        return Table({name: self[name][slots] for name in self._buffers}, self.next_id)
