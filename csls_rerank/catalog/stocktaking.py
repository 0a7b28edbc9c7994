"""Finding out what an engine holds, and checking it against what the caller says."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..backends.base import Engine
from ..inputs import as_distinct_ids, as_matrix, unit_vectors
from ..support.arrays import block_ranges, sample_rows
from .catalog import HOW_TO_NORMALISE, UNIT_TOLERANCE, Contents, column_names
from .originals import Originals
from .table import Table

_COMPARED, _SUSPECTS = 1024, 64  # originals compared with the engine's, and encoded again
_REUSED_ID = (
    "after a removal, a plain add on IVF reuses ids. Delete it with remove_ids, and add both "
    "vectors again with add_with_ids"
)


def take_stock(
    engine: Engine, vectors: Any, ids: Any, before: Contents | None = None, changed: bool = False
) -> Contents:
    """What the engine holds now, with penalties yet to be computed.

    Ids, tombstones and originals carry over from `before` for the vectors still there.
    `changed` says that the engine was seen to have been changed directly since then.
    """
    if vectors is None and ids is not None:
        raise ValueError("ids names the rows of vectors=; pass both, or neither")
    count = len(held := engine.ids())
    columns = {"ids": held, "alive": np.ones(count, bool)}
    if not engine.keyed:
        columns["digests"] = engine.digests(0)
    earlier = np.full(count, -1) if before is None else _carry_over(engine, columns, before)
    live_ids = as_distinct_ids(columns["ids"][columns["alive"]], "the index", remedy=_REUSED_ID)

    originals = None
    if vectors is not None:
        originals = Originals(as_matrix(vectors, "vectors", engine.d or None))
        columns["rows"] = np.zeros(count, np.int32)
        columns["rows"][columns["alive"]] = _original_rows(live_ids, len(originals), ids, engine)
    elif before is not None and before.originals is not None:
        if (earlier < 0).any():
            raise _unknown_original(f"id {columns['ids'][earlier.argmin()]}")
        if changed and not engine.readable:  # so a replaced vector would go unnoticed
            raise _unknown_original("changed vectors")
        originals, columns["rows"] = before.originals, before.table["rows"][earlier]
    elif engine.originals_reason:
        raise ValueError(
            f"the {engine.description} needs the original vectors, because "
            f"{engine.originals_reason}; pass vectors= (a memory map works)"
        )

    for name in column_names(engine, False) - columns.keys():
        columns[name] = np.ones(count, np.float32)
    next_id = max(before.table.next_id if before else 0, engine.first_unused_id())
    contents = Contents(engine, Table(columns, next_id), originals)
    contents.has_removed = before is not None and before.has_removed
    contents.keep_tombstones()
    if len(live_ids):
        if not engine.exact and not engine.normalises:
            _check_typical_length(contents)
        if vectors is not None:
            _check_originals_match(contents)
        elif originals is not None:
            replaced = _unlike_its_original(contents, contents.table.live_slots())
            if replaced is not None:
                raise _unknown_original(f"another vector under id {replaced}")
    if engine.exact:  # it holds the originals itself
        contents.originals = None
    for name in columns.keys() - column_names(engine, contents.originals is not None):
        del columns[name]
    return contents


def _unknown_original(what: str) -> ValueError:
    return ValueError(
        f"the index now holds {what}, whose original is unknown; "
        "call refit(vectors=...) with the originals of all its vectors"
    )


def _carry_over(
    engine: Engine, columns: dict[str, np.ndarray], earlier_contents: Contents
) -> np.ndarray:
    """Updates ids and tombstones in place, and returns each row's earlier slot or -1."""
    ids, before = columns["ids"], earlier_contents.table
    if engine.keyed and not earlier_contents.engine.keyed and len(before.buckets):
        raise ValueError(
            "the index's direct map was switched off, which would renumber the ids that it was "
            "given since wrapping; call make_direct_map() again"
        )
    if engine.keyed or earlier_contents.engine.keyed:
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
    # Ids follow the engine's positions until the wrapper has removed or chosen one.
    if not engine.stores_ids and (len(before.buckets) or earlier_contents.has_removed):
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
    return table.live_slots()[sample_rows(table.live, 128)]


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
            f"at unit length; {HOW_TO_NORMALISE}"
        )


def _check_originals_match(contents: Contents) -> None:
    table = contents.table
    slots = table.live_slots()[sample_rows(table.live, _COMPARED)]
    if _unlike_its_original(contents, slots) is not None or not _finds_originals(contents):
        raise ValueError(
            "vectors do not match what the index holds; if they are in another order, "
            "name each row with ids="
        )


def _cosines(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1) * np.linalg.norm(others, axis=1)
    return np.einsum("ij,ij->i", rows, others) / np.maximum(lengths, 1e-30)


def _unlike_its_original(contents: Contents, slots: np.ndarray) -> int | None:
    """An id whose stored vector is much further from its original than compression explains."""
    engine = contents.engine
    if not engine.readable:
        return None
    read, decode, losses = contents.reader(), engine.reader(), np.empty(len(slots))
    for start, stop in block_ranges(len(slots), contents.d):
        block = slots[start:stop]
        losses[start:stop] = 1 - _cosines(read(block), decode(contents.labels(block)))
    worst = np.argsort(-losses)[:_SUSPECTS]
    units = unit_vectors(read(slots[worst]), "vectors")
    unexplained = losses[worst] > 2 * (1 - _cosines(units, engine.as_stored(units))) + 0.01
    return int(contents.table["ids"][slots[worst][unexplained][0]]) if unexplained.any() else None


def _finds_originals(contents: Contents) -> bool:
    """In the right order, the engine's best hit for a vector is nearer than a random one."""
    table, read = contents.table, contents.reader()
    slots = _sample_slots(table)
    queries = unit_vectors(read(slots), "vectors")
    labels = contents.engine.search(queries, 1, 1)[1][:, 0]
    hits = table.find(labels) if contents.engine.keyed else labels
    usable = (hits >= 0) & table["alive"][hits]
    if usable.sum() < 32:
        return True
    others = np.random.default_rng(0).choice(table.live_slots(), usable.sum())
    to_hit, to_other = (_cosines(queries[usable], read(rows)) for rows in (hits[usable], others))
    return bool(np.mean(to_hit >= to_other - 1e-6) >= 0.7)
