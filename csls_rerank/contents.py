"""An engine, our table and any originals, kept in step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import as_distinct_ids, as_matrix, row_lengths, spread_sample, unit_vectors
from .backends.base import Engine, Reader, Removal
from .originals import Originals
from .table import Table

UNIT_TOLERANCE = 0.01  # admits vectors normalised in float16 or bfloat16
_HOW_TO_NORMALISE = (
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
    if not np.isfinite(length):
        return f"index: the vector with id {id_} holds NaN or an infinite value; remove it"
    if not length:
        return f"index: the vector with id {id_} is a zero vector, so it has no cosine; remove it"
    return (
        f"index: the vector with id {id_} has length {length:.4g}, but its distances are cosines "
        f"only at unit length; {_HOW_TO_NORMALISE}"
    )


def column_names(engine: Engine, has_originals: bool) -> set[str]:
    names = {"ids", "alive", "penalties", "radii"}
    if has_originals:
        names.add("rows")
    elif not (engine.normalises or engine.estimates or engine.scans):
        names.add("lengths")
    return names if engine.keyed else names | {"digests"}


def take_stock(engine: Engine, vectors: Any, ids: Any, before: Contents | None = None) -> Contents:
    """What the engine holds now, with penalties yet to be computed.

    Ids, tombstones and originals carry over from `before` for the vectors still there.
    """
    if vectors is None and ids is not None:
        raise ValueError("ids names the rows of vectors=; pass both, or neither")
    count = len(held := engine.ids())
    columns = {"ids": held, "alive": np.ones(count, bool)}
    if not engine.keyed:
        columns["digests"] = engine.digests(0)
    earlier = np.full(count, -1) if before is None else _carry_over(engine, columns, before)
    live_ids = as_distinct_ids(columns["ids"][columns["alive"]], "the index")

    originals = None
    if vectors is not None:
        originals = Originals(as_matrix(vectors, "vectors", engine.d or None))
        columns["rows"] = np.zeros(count, np.int32)
        columns["rows"][columns["alive"]] = _original_rows(live_ids, len(originals), ids, engine)
    elif before is not None and before.originals is not None:
        if (earlier < 0).any():
            raise ValueError(
                f"the index now holds id {columns['ids'][earlier.argmin()]}, whose original is "
                "unknown; call refit(vectors=...) with the originals of all its vectors"
            )
        originals, columns["rows"] = before.originals, before.table["rows"][earlier]
    elif engine.originals_reason:
        raise ValueError(
            f"the {engine.description} needs the original vectors, because "
            f"{engine.originals_reason}; pass vectors= (a memory map works)"
        )

    for name in column_names(engine, False) - columns.keys():
        columns[name] = np.ones(count, np.float32)
    contents = Contents(engine, Table(columns, before.table.next_id if before else 0), originals)
    contents.has_removed = before is not None and before.has_removed
    contents.keep_tombstones()
    if len(live_ids):
        if not engine.exact and not engine.normalises:
            _check_typical_length(contents)
        if vectors is not None:
            _check_originals_match(contents)
    if engine.exact:  # it holds the originals itself
        contents.originals = None
    for name in columns.keys() - column_names(engine, contents.originals is not None):
        del columns[name]
    return contents


def _carry_over(
    engine: Engine, columns: dict[str, np.ndarray], earlier_contents: Contents
) -> np.ndarray:
    """Updates ids and tombstones in place, and returns each row's earlier slot or -1."""
    ids, before = columns["ids"], earlier_contents.table
    if engine.keyed:
        slots = (
            np.arange(before.size) if earlier_contents.held == before.size else before.live_slots()
        )
        earlier = np.append(slots, -1)[_pair_up(ids, before["ids"][slots])]
    else:
        old, new = before["digests"].astype(np.int64), columns["digests"].astype(np.int64)
        if engine.stores_ids:
            old, new = (old << 31) ^ before["ids"], (new << 31) ^ ids
        earlier = _pair_up(new, old)
    known = earlier >= 0
    columns["alive"][known] = before["alive"][earlier[known]]
    # While ids are the engine's own positions they follow it; once they differ they are ours.
    if not engine.stores_ids and len(before.buckets):
        ids[known] = before["ids"][earlier[known]]
        ids[~known] = before.new_ids(int((~known).sum()))
    return earlier


def _pair_up(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where the n-th occurrence of each key has its n-th occurrence in `among`, or -1."""
    order, among_order = np.argsort(keys, kind="stable"), np.argsort(among, kind="stable")
    keys, among = keys[order], among[among_order]
    places = np.searchsorted(among, keys) + np.arange(len(keys)) - np.searchsorted(keys, keys)
    places[places >= np.searchsorted(among, keys, side="right")] = -1
    paired = np.empty(len(keys), np.int64)
    paired[order] = np.append(among_order, -1)[places]
    return paired


def _original_rows(live_ids: np.ndarray, count: int, ids: Any, engine: Engine) -> np.ndarray:
    if ids is None:
        if count != len(live_ids):
            raise ValueError(
                f"vectors has {count} rows, but the index holds {len(live_ids)}; "
                "pass one row for each, or name the rows with ids="
            )
        return np.argsort(np.argsort(live_ids)) if engine.keyed else np.arange(count)
    rows = _pair_up(live_ids, as_distinct_ids(ids, "ids", count))
    if (rows < 0).any():
        raise ValueError(f"ids lacks {live_ids[rows.argmin()]}, which the index holds")
    return rows


def _sample_slots(table: Table) -> np.ndarray:
    return table.live_slots()[spread_sample(table.live, 128)]


def _check_typical_length(contents: Contents) -> None:
    """Compression changes each length, so only the median can show unnormalised input."""
    engine, slots = contents.engine, _sample_slots(contents.table)
    if engine.readable:
        rows, (low, high) = engine.reader()(contents.labels(slots)), engine.median_lengths
    else:
        assert contents.originals is not None
        rows = np.asarray(contents.originals.given[: len(slots)], np.float32)
        low, high = 1 - UNIT_TOLERANCE, 1 + UNIT_TOLERANCE
    length = np.median(np.linalg.norm(rows, axis=1)) if len(rows) else 1
    if not low <= length <= high:
        raise ValueError(
            f"index: its vectors have a length of about {length:.3g}, but it ranks by cosine only "
            f"at unit length; {_HOW_TO_NORMALISE}"
        )


def _check_originals_match(contents: Contents) -> None:
    """In the right order, the engine's best hit for a vector is nearer than a random one."""
    table, read = contents.table, contents.reader()
    slots = _sample_slots(table)
    queries = unit_vectors(read(slots), "vectors")
    labels = contents.engine.search(queries, 1, 1)[1][:, 0]
    hits = table.find(labels) if contents.engine.keyed else labels
    usable = (hits >= 0) & table["alive"][hits]
    if usable.sum() < 32:
        return
    others = np.random.default_rng(0).choice(table.live_slots(), usable.sum())
    to_hit, to_other = (
        np.einsum("ij,ij->i", queries[usable], unit_vectors(read(rows), "vectors"))
        for rows in (hits[usable], others)
    )
    if np.mean(to_hit >= to_other - 1e-6) < 0.7:
        raise ValueError(
            "vectors do not match what the index holds; if they are in another order, "
            "name each row with ids="
        )
