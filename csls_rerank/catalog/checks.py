"""Whether an engine's vectors give cosines, and whether the caller's originals are its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..backends.base import Fidelity, Labels
from ..inputs import as_matrix, row_lengths, unit_vectors
from ..kernels.scoring import SQUARED_L2
from ..kernels.vectors import SAFE_SQUARES
from ..support.arrays import block_ranges, sample_rows
from .catalog import UNIT_TOLERANCE, Catalog
from .table import Table

_TYPICAL, _COMPARED, _SUSPECTS = 128, 1024, 64  # vectors sampled for each check
_ROUNDING = 5e-7  # of a length that float32 has normalised
_NORMALISE = (
    "normalise the vectors (faiss.normalize_L2, or x / norm) and add them to a new index, "
    "or use CSLSIndex.build"
)
_TWO_READINGS = (
    f"If cosine is what you want, {_NORMALISE}. If the lengths are the signal, as in a "
    "recommender, keep the engine's own search: a correction by cosine would lose it"
)


def with_lengths(catalog: Catalog, filled: np.ndarray, scale: float | None) -> Catalog:
    """Reads the vectors once, to check and record their lengths. `filled` is False for those
    known to be zero, and `scale` is the earlier catalog's."""
    engine, table = catalog.engine, catalog.table
    exact, columns = engine.fidelity is Fidelity.EXACT, table.columns()
    if not exact and not engine.distance.normalises and table.live:
        _check_typical_length(catalog)
    if exact or catalog.originals is None:
        lengths, slots = np.ones(table.size, np.float32), table.live_slots()
        lengths[slots] = _lengths(catalog, slots)
        filled = filled & (lengths > 0)
        errors = np.abs(lengths - 1) * filled
        error = float(errors.max(initial=0)) if exact else 0.0
        if exact and not engine.distance.normalises and error > UNIT_TOLERANCE:
            if engine.distance.form != SQUARED_L2:
                slot = errors.argmax()
                raise ValueError(
                    f"index: the vector with id {table['ids'][slot]} has length "
                    f"{lengths[slot]:.4g}, so its inner products are not cosines. {_TWO_READINGS}"
                )
            scale = float(np.median(lengths[slots][filled[slots]]))
        elif table.live:
            scale = None
        if engine.distance.to_stored and (scale or not exact or error > _ROUNDING):
            columns["lengths"] = lengths
    if not filled.all():
        columns["findable"] = filled & table["alive"]
    return catalog._replace(table=Table(columns, table.next_id), scale=scale)


def _stored(catalog: Catalog, slots: np.ndarray) -> np.ndarray:
    return catalog.engine.read(catalog.labels(slots), catalog.marks(slots))


def _lengths(catalog: Catalog, slots: np.ndarray) -> np.ndarray:
    lengths, rows = np.empty(len(slots), np.float32), catalog.engine.rows()
    for start, stop in block_ranges(len(slots), catalog.d):
        if rows is None or len(rows) > len(slots):
            block = _stored(catalog, slots[start:stop])
        else:
            block = rows[start:stop]
        lengths[start:stop] = row_lengths(block)
        if (row := _first_unusable(block, lengths[start:stop])) is not None:
            raise ValueError(
                f"index: the vector with id {catalog.table['ids'][slots[start + row]]} holds NaN "
                "or an infinite value, or has a length beyond 1e-12 to 1e12; delete it with the "
                "engine's own call, or rebuild the index without it"
            )
    return lengths


def as_engine_rows(vectors: Any, catalog: Catalog) -> np.ndarray:
    """New vectors as the engine should hold them: like its others, at unit length or as given."""
    matrix = as_matrix(vectors, "vectors", catalog.d)
    units = unit_vectors(matrix, "vectors", catalog.d, blanks=True)
    if not catalog.scale:
        return units
    with np.errstate(over="ignore"):
        rows = np.array(matrix, np.float32, order="C")
    if (row := _first_unusable(units, row_lengths(rows))) is not None:
        raise ValueError(f"vectors: row {row} has a length beyond 1e-12 to 1e12; rescale it")
    return rows


def _first_unusable(rows: np.ndarray, lengths: np.ndarray) -> int | None:
    """A row that is not zero, and has no length that float32 can work with."""
    low, high = np.sqrt(SAFE_SQUARES)
    odd = np.flatnonzero(~((lengths > low) & (lengths < high)))
    odd = odd[rows[odd].any(axis=1)]
    return int(odd[0]) if len(odd) else None


def _sample_slots(table: Table, size: int) -> np.ndarray:
    return table.findable_slots()[sample_rows(table.findable, size)]


def _check_typical_length(catalog: Catalog) -> None:
    """Compression changes each length, so only the median can show unnormalised input."""
    engine, slots = catalog.engine, _sample_slots(catalog.table, _TYPICAL)
    if engine.fidelity is Fidelity.NONE:
        assert catalog.originals is not None
        rows, tolerance = catalog.originals.given[: len(slots)], UNIT_TOLERANCE
    else:
        rows = _stored(catalog, slots)
        units = unit_vectors(rows, "index", blanks=True)
        # As far as the codes can be from a unit vector, twice over.
        tolerance = 0.1 + 2 * np.median(np.linalg.norm(engine.preview(units)[0] - units, axis=1))
        if not engine.distance.to_stored:  # RaBitQ decodes a quarter too long, and again the same
            tolerance += 0.25
    lengths = np.linalg.norm(np.asarray(rows, np.float32), axis=1)
    length = np.median(lengths[lengths > 0]) if lengths.any() else 1
    if abs(length - 1) > min(tolerance, 0.9):
        remedy = _NORMALISE if engine.distance.form == SQUARED_L2 else _TWO_READINGS
        raise ValueError(
            f"index: its vectors have a length of about {length:.3g}, but a compressed index ranks "
            f"by cosine only at unit length. {remedy[0].upper()}{remedy[1:]}"
        )


def check_originals(catalog: Catalog) -> None:
    if catalog.table.findable and (
        unlike_its_original(catalog, _COMPARED) is not None or not _finds_originals(catalog)
    ):
        raise ValueError(
            "vectors do not match what the index holds. If they are in another order, name each "
            "row with ids=. If you quantised or transformed them before adding them, its distances "
            "are not their cosines: add the floats to a new index, and let that compress them"
        )


def _cosines(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1) * np.linalg.norm(others, axis=1)
    return np.einsum("ij,ij->i", rows, others) / np.maximum(lengths, 1e-30)


def unlike_its_original(catalog: Catalog, sample: int | None = None) -> int | None:
    """An id whose stored vector is much further from its original than compression explains."""
    engine, slots = catalog.engine, _sample_slots(catalog.table, sample or catalog.table.size)
    if engine.fidelity is Fidelity.NONE or not len(slots):
        return None
    losses = np.empty(len(slots))
    for start, stop in block_ranges(len(slots), catalog.d):
        block = slots[start:stop]
        losses[start:stop] = 1 - _cosines(catalog.read(block), _stored(catalog, block))
    worst = np.argsort(-losses)[:_SUSPECTS]
    units = unit_vectors(catalog.read(slots[worst]), "vectors")
    unexplained = losses[worst] > 2 * (1 - _cosines(units, engine.preview(units)[0])) + 0.01
    return int(catalog.table["ids"][slots[worst][unexplained][0]]) if unexplained.any() else None


def _finds_originals(catalog: Catalog) -> bool:
    """In the right order, the engine's best hit for a vector is nearer than a random one."""
    table, queries = catalog.table, catalog.sample(_TYPICAL)
    labels = catalog.engine.search(queries, 1, 1)[1][:, 0]
    hits = table.find(labels) if catalog.engine.labels is Labels.IDS else labels
    usable = (hits >= 0) & table["alive"][hits]
    if usable.sum() < 32 or catalog.engine.fidelity is Fidelity.EXACT:
        return True
    others = np.random.default_rng(0).choice(table.live_slots(), usable.sum())
    to_hit, to_other = (_cosines(queries[usable], catalog.read(s)) for s in (hits[usable], others))
    return bool(np.mean(to_hit >= to_other - 1e-6) >= 0.7)
