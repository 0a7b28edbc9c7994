"""What the wrapper keeps for each stored vector."""

from __future__ import annotations

import numpy as np

from ..kernels.lookup import enter_slots, find_slots
from ..support.arrays import NO_FLAGS, NO_FLOATS, with_room

MAX_SLOTS = 1_500_000_000  # slots and hash buckets are int32
MAX_ID = np.iinfo(np.int64).max
COLUMN_TYPES = {
    "ids": np.int64,
    "alive": np.bool_,
    "penalties": np.float32,
    "radii": np.float32,  # cosine to the k-th nearest reference query
    "lengths": np.float32,  # where cosines come from the engine's distances
    "digests": np.uint32,  # where labels are positions
    "rows": np.int32,  # where there are originals
}


class Table:
    """Columns by slot. A slot is the engine's position, unless the engine is keyed by id."""

    def __init__(self, columns: dict[str, np.ndarray], next_id: int = 0) -> None:
        self._buffers = columns
        self.size = len(columns["ids"])
        self.next_id, self.live = next_id, 0
        self.buckets = np.empty(0, np.int32)
        self._refresh(0)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._buffers[name][: self.size]

    def __contains__(self, name: str) -> bool:
        return name in self._buffers

    def columns(self) -> dict[str, np.ndarray]:
        return {name: self[name] for name in self._buffers}

    @property
    def lengths(self) -> np.ndarray:
        return self._buffers.get("lengths", NO_FLOATS)[: self.size]

    @property
    def eligible(self) -> np.ndarray:
        """As kernels take it: empty when every slot is alive."""
        return NO_FLAGS if self.live == self.size else self["alive"]

    def live_slots(self) -> np.ndarray:
        return np.flatnonzero(self["alive"])

    def _refresh(self, first: int) -> None:
        if self.size > MAX_SLOTS:
            raise ValueError(f"an index may hold {MAX_SLOTS:,} vectors, got {self.size:,}")
        ids = self["ids"]
        self.live = (self.live if first else 0) + int(np.count_nonzero(self["alive"][first:]))
        if first < self.size:
            self.next_id = max(self.next_id, int(ids[first:].max()) + 1)
        if not len(self.buckets) and np.array_equal(ids[first:], np.arange(first, self.size)):
            return
        if self.size > 0.85 * len(self.buckets):
            self.buckets, first = np.full(self.size * 9 // 7 + 2, -1, np.int32), 0
        enter_slots(ids, self.buckets, first)

    def find(self, ids: np.ndarray) -> np.ndarray:
        """The slot of each id, or -1 if it is unknown or removed."""
        slots = np.empty(len(ids), np.int64)
        find_slots(self["ids"], self.buckets, ids, slots)
        if self.live < self.size:
            slots[~self["alive"][slots]] = -1
        return slots

    def find_distinct(self, ids: np.ndarray) -> np.ndarray:
        """The slots of those ids that are present, ascending."""
        slots = self.find(ids)
        if (slots[1:] <= slots[:-1]).any():
            slots.sort()
            slots = slots[np.diff(slots, prepend=-1) > 0]
        return slots[np.searchsorted(slots, 0) :]

    def require(self, ids: np.ndarray) -> np.ndarray:
        slots = self.find(ids)
        if (slots < 0).any():
            raise KeyError(f"ids: {ids[slots.argmin()]} is not in the index")
        return slots

    def new_ids(self, count: int) -> np.ndarray:
        """Never one that was used before."""
        if self.next_id + count - 1 > MAX_ID:
            raise ValueError("no unused int64 is left above the largest id; pass ids=")
        return np.arange(count) + min(self.next_id, MAX_ID)

    def reserve(self, count: int) -> None:
        for name, buffer in self._buffers.items():
            self._buffers[name] = with_room(buffer, self.size + count)

    def append(self, columns: dict[str, np.ndarray]) -> None:
        first, count = self.size, len(columns["ids"])
        self.reserve(count)
        for name, buffer in self._buffers.items():
            buffer[first : first + count] = columns[name]
        self.size += count
        self._refresh(first)

    def kill(self, slots: np.ndarray) -> None:
        self["alive"][slots] = False
        self.live -= len(slots)

    def compacted(self) -> Table:
        alive = self["alive"]
        return Table({name: self[name][alive] for name in self._buffers}, self.next_id)
