"""Finding out what an engine holds, and carrying over what was known of it before."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..backends.base import NO_MARKS, Engine, Fidelity, IndexChangedError, Labels
from ..inputs import as_distinct_ids, as_matrix
from . import checks
from .catalog import Catalog
from .originals import Originals
from .table import Table

_NO_SLOTS = np.empty(0, np.int64)
_REUSED_ID = (
    "after a removal, a plain add on IVF reuses ids. Delete it with remove_ids, and add both "
    "vectors again with add_with_ids"
)
_SHARED_ID = (
    "each vector needs its own. If chunks share their document's id, number the chunks instead, "
    "and keep a table from chunk to document"
)


def take_stock(engine: Engine, vectors: Any, ids: Any, before: Catalog | None = None) -> Catalog:
    """What the engine holds now, with its penalties yet to be computed.

    Ids, tombstones and originals carry over from `before` for the vectors still there.
    """
    if vectors is None and ids is not None:
        raise ValueError("ids names the rows of vectors=; pass both, or neither")
    held, marks = engine.survey()
    columns = {"ids": held, "alive": np.ones(len(held), bool)}
    columns |= {name: np.zeros(len(held), np.float32) for name in ("penalties", "radii")}
    if marks is not NO_MARKS:
        columns["marks"] = marks
    earlier, next_id = _NO_SLOTS, engine.first_unused_id()
    if before is not None:
        earlier, next_id = _carry_over(engine, columns, before)
    alive, filled = columns["alive"], np.ones(len(held), bool)
    remedy = _REUSED_ID if engine.labels is Labels.IDS else _SHARED_ID
    live_ids = as_distinct_ids(held[alive], "the index", remedy=remedy)

    originals = None
    if vectors is not None:
        originals, rows_filled = Originals.checked(as_matrix(vectors, "vectors", engine.d or None))
        rows = _original_rows(live_ids, len(rows_filled), ids, engine)
        columns["rows"] = np.zeros(len(held), np.int32)
        columns["rows"][alive], filled[alive] = rows, rows_filled[rows]
    elif before is not None and before.originals is not None:
        _check_originals_known(before, held, earlier)
        originals, columns["rows"] = before.originals, before.table["rows"][earlier]
    elif engine.fidelity is Fidelity.NONE:
        raise ValueError(
            f"the {engine.description} needs the original vectors, because it cannot give its "
            "vectors back or transforms their cosines; pass vectors= (a memory map works)"
        )
    lossy = engine.fidelity is not Fidelity.EXACT
    if lossy and vectors is None and before is not None and "findable" in before.table:
        filled = np.append(before.table["findable"], True)[earlier]  # a code hides a zero

    catalog = Catalog(engine, Table(columns, next_id), originals, len(held))
    if before is not None:
        catalog = catalog._replace(has_removed=before.has_removed, given_ids=before.given_ids)
    catalog.watch()
    catalog = checks.with_lengths(catalog, filled, before and before.scale)
    if vectors is not None:
        checks.check_originals(catalog)
    elif originals is not None and (replaced := checks.unlike_its_original(catalog)) is not None:
        raise _unknown_original(f"another vector under id {replaced}")
    if not lossy and originals is not None:  # it holds the originals itself
        columns = catalog.table.columns()
        del columns["rows"]
        catalog = catalog._replace(table=Table(columns, next_id), originals=None)
    return catalog


def _unknown_original(what: str) -> ValueError:
    return ValueError(
        f"the index now holds {what}, whose original is unknown; "
        "call refit(vectors=...) with the originals of all its vectors"
    )


def _check_originals_known(before: Catalog, ids: np.ndarray, earlier: np.ndarray) -> None:
    if (earlier < 0).any():
        raise _unknown_original(f"id {ids[earlier.argmin()]}")
    if before.engine.fidelity is Fidelity.NONE:  # so a replaced vector would go unnoticed
        try:
            before.engine.check()
        except IndexChangedError:
            raise _unknown_original("changed vectors") from None


def _carry_over(
    engine: Engine, columns: dict[str, np.ndarray], before: Catalog
) -> tuple[np.ndarray, int]:
    """Updates ids and tombstones in place. Returns each row's earlier slot or -1, and the first
    id that is unused."""
    ids, table = columns["ids"], before.table
    by_id = engine.labels is Labels.IDS, before.engine.labels is Labels.IDS
    if by_id == (True, False) and len(table.buckets):
        raise ValueError(
            "the index's direct map was switched off, which would renumber the ids that it was "
            "given since wrapping; call make_direct_map() again"
        )
    if any(by_id):
        slots = np.arange(table.size) if before.held == table.size else table.live_slots()
        earlier = np.append(slots, -1)[_pair_up(ids, table["ids"][slots])]
    elif engine.labels is Labels.POSITIONS and not engine.hashes:  # then nothing can move
        earlier = np.where(ids < table.size, ids, -1)
    else:
        old, new = table["marks"].astype(np.int64), columns["marks"].astype(np.int64)
        if engine.labels is Labels.MAPPED:
            old, new = (old << 31) ^ table["ids"], (new << 31) ^ ids
        earlier = _pair_up(new, old)
    known = earlier >= 0
    columns["alive"][known] = table["alive"][earlier[known]]
    if engine.labels is Labels.POSITIONS:
        if not (before.has_removed or before.given_ids):  # until then, ids are the positions
            return earlier, len(ids)
        ids[known] = table["ids"][earlier[known]]
        ids[~known] = table.new_ids(int((~known).sum()))
    return earlier, max(table.next_id, engine.first_unused_id())


def renumbered(ids: np.ndarray, before: Catalog, after: Catalog) -> np.ndarray:
    """What ids from before a stocktaking are now, where they follow the positions; -1 if gone."""
    engine, size = after.engine, after.table.size
    if engine.labels is not Labels.POSITIONS or not engine.hashes:
        return ids
    if before.has_removed or before.given_ids:
        return ids
    now = _pair_up(before.table["marks"], after.table["marks"])
    rewritten = np.setdiff1d(np.flatnonzero(now[:size] < 0), now)  # a new vector has its place
    now[rewritten] = rewritten
    return np.where(ids < len(now), np.append(now, -1)[ids.clip(max=len(now))], ids)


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
        return np.argsort(np.argsort(live_ids)) if engine.labels is Labels.IDS else np.arange(count)
    rows = _pair_up(live_ids, as_distinct_ids(ids, "ids", count))
    if (rows < 0).any():
        raise ValueError(f"ids lacks {live_ids[rows.argmin()]}, which the index holds")
    return rows
