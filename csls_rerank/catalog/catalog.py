"""An engine, our table and any originals, kept in step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..backends.base import Engine, Reader, Removal
from ..inputs import row_lengths
from .originals import Originals
from .table import Table

UNIT_TOLERANCE = 0.01  # admits vectors normalised in float16 or bfloat16
HOW_TO_NORMALISE = (
    "normalise the vectors (faiss.normalize_L2, or x / norm) and add them to a new index, "
    "or use CSLSIndex.build"
)


@dataclass
class Contents:
    engine: Engine
    table: Table
    originals: Originals | None
    length_error: float = 0.0  # how far an exact engine's vectors are from unit length
    has_removed: bool = False
    unsettled: bool = False

    @property
    def d(self) -> int:
        return self.engine.d if self.originals is None else self.originals.d

    @property
    def held(self) -> int:
        """How many vectors the engine's search can return, tombstones included."""
        deletes = self.engine.removal is Removal.BY_ID and not self.unsettled
        return self.table.live if deletes else self.table.size

    def keep_tombstones(self) -> None:
        """For a new table, whose dead slots the engine still holds.

        An index that was memory-mapped when they were made may be writable now. Wrapping must
        not change it, so they stay until the first `add` or `remove` calls `settle`.
        """
        deletes = self.engine.removal is not Removal.TOMBSTONE
        self.unsettled = deletes and self.table.live < self.table.size

    def settle(self) -> int:
        """Has the engine delete such tombstones, and returns the first slot that moved."""
        dead = np.flatnonzero(~self.table["alive"])
        self.engine.remove(self.labels(dead))
        self.table, self.unsettled = self.table.compacted(), False
        return int(dead[0])

    def labels(self, slots: np.ndarray) -> np.ndarray:
        return self.table["ids"][slots] if self.engine.keyed else slots

    def reader(self) -> Reader:
        """From slots to the best float32 rows we have, of about any length."""
        if (originals := self.originals) is not None:
            return lambda slots: originals.read(self.table["rows"][slots])
        read = self.engine.reader()
        return lambda slots: read(self.labels(slots))

    def surveying_reader(self) -> Reader:
        """A reader for the fit, which also checks and records each row's length."""
        read = self.reader()

        def survey(slots: np.ndarray) -> np.ndarray:
            rows = read(slots)
            lengths = row_lengths(rows)
            must_be_unit = self.engine.exact and not self.engine.normalises
            errors = np.abs(lengths - 1)
            sound = (
                errors <= UNIT_TOLERANCE if must_be_unit else np.isfinite(errors) & (lengths > 0)
            )
            if not sound.all():
                row = int(sound.argmin())
                raise ValueError(_length_fault(self.table["ids"][slots[row]], lengths[row]))
            if must_be_unit:
                self.length_error = max(self.length_error, float(errors.max()))
            if "lengths" in self.table:
                self.table["lengths"][slots] = lengths
            return rows

        return survey if self.originals is None else read

    def append(self, units: np.ndarray, columns: dict[str, np.ndarray], threads: int | None) -> int:
        """Returns the first new slot. The engine goes first, being the part that can fail."""
        first = self.table.size
        self.table.reserve(len(units))
        self.engine.add(units, columns["ids"], threads)
        if self.originals is not None:
            columns["rows"] = self.originals.append(units)
        if "digests" in self.table:
            columns["digests"] = self.engine.digests(first)
        self.table.append(columns | {"alive": np.ones(len(units), bool)})
        return first

    def remove(self, slots: np.ndarray) -> int:
        """Returns the first slot whose vector moved."""
        removal, table = self.engine.removal, self.table
        if removal is not Removal.TOMBSTONE:
            self.engine.remove(self.labels(slots))
        table.kill(slots)
        self.has_removed = True
        if removal is Removal.SHIFT or (
            removal is Removal.BY_ID and table.live < 0.97 * table.size
        ):
            self.table = table.compacted()
            if self.originals is not None:
                self.originals.forget_added_except(self.table["rows"])
            return int(table["alive"].argmin())
        return table.size


def _length_fault(id_: int, length: float) -> str:
    if not np.isfinite(length) or not length:
        fault = "holds NaN or an infinite value" if length else "is a zero vector"
        return (
            f"index: the vector with id {id_} {fault}, so it has no cosine; delete it with the "
            "engine's own call, or rebuild the index without it"
        )
    return (
        f"index: the vector with id {id_} has length {length:.4g}, but its distances are cosines "
        f"only at unit length; {HOW_TO_NORMALISE}"
    )


def column_names(engine: Engine, has_originals: bool) -> set[str]:
    names = {"ids", "alive", "penalties", "radii"}
    if has_originals:
        names.add("rows")
    elif not (engine.normalises or engine.estimates or engine.scans):
        names.add("lengths")
    return names if engine.keyed else names | {"digests"}
