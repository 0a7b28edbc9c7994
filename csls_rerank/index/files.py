"""A fitted index to and from the sections of a file. See docs/file-format.md."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ..backends import adapt, engine_class
from ..backends.base import NO_MARKS, Engine, Labels
from ..catalog.catalog import Catalog
from ..catalog.originals import Originals
from ..catalog.table import COLUMN_TYPES, Table
from ..correction.clicks import Clicks
from ..correction.correction import Correction
from ..correction.model import checked_array
from ..correction.reference import Reference
from ..search.depth import Depth
from ..support import container
from ..support.arrays import block_ranges
from ..support.container import DamagedFileError, File, Writer
from ..support.mapped import mapped_file, release_pages
from .state import Setup, State

Arrays = dict[str, np.ndarray]


class NeedsIndexError(ValueError):
    """A sidecar was loaded alone."""


def save(state: State, file: File, include_index: bool, attachments: Arrays) -> None:
    if container.is_path(file):
        _check_replaceable(file, state.catalog, include_index)
    catalog, setup, engine = state.catalog, state.setup, state.catalog.engine
    correction, arrays = state.correction.sections()
    if setup.reference is not None and arrays.get("reference") is setup.reference.vectors:
        arrays, correction = _without(arrays, "reference"), correction | {"plain_reference": True}
    arrays = _prefixed("correction.", arrays) | _prefixed("attachment.", attachments)
    if setup.reference is not None:
        arrays["reference"] = setup.reference.vectors
        if setup.reference.counts is not None:
            arrays["reference.counts"] = setup.reference.counts
    if setup.clicks is not None:
        arrays |= _prefixed("clicks.", setup.clicks._asdict())
    with container.writing(file) as writer:
        engine_settings = engine.save(writer) if include_index else None
        for name, array in (_write_originals(writer, catalog) | arrays).items():
            writer.array(name, array)
        writer.finish(
            {
                "kind": "index",
                "engine": engine.name,
                "engine_settings": engine_settings,
                "fingerprint": None if include_index else engine.fingerprint(),
                "summary": state.describe(),
                "distance_form": engine.distance.form,
                "correction": correction,
                "fitted_size": state.fitted_size,
                "threads": setup.threads,
                "depth": state.searcher.depth._asdict(),
                "beam": engine.beam(),
                "next_id": catalog.table.next_id,
            }
            | {name: getattr(catalog, name) for name in _CATALOG_SETTINGS}
        )


_CATALOG_SETTINGS = ("scale", "has_removed", "given_ids")


def _prefixed(prefix: str, arrays: dict[str, Any]) -> Arrays:
    return {prefix + name: array for name, array in arrays.items() if array is not None}


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name[len(prefix) :]: arrays[name] for name in arrays if name.startswith(prefix)}


def _without(arrays: Arrays, dropped: str) -> Arrays:
    return {name: array for name, array in arrays.items() if name != dropped}


def _check_replaceable(path: str | os.PathLike[str], catalog: Catalog, whole: bool) -> None:
    if os.path.isfile(path) and os.path.getsize(path) and not container.is_ours(path):
        mapped = None if catalog.originals is None else mapped_file(catalog.originals.given)
        names = os.path.realpath(path), os.path.abspath(path)
        if not whole or (mapped is not None and str(mapped.filename) in names):
            raise FileExistsError(
                f"{path} is not a csls_rerank file and may be the only copy of your vectors; "
                "save under another name"
            )


def _write_originals(writer: Writer, catalog: Catalog) -> Arrays:
    """Those of the live vectors. Returns the columns that go with them."""
    columns = catalog.table.columns()
    if catalog.held < catalog.table.size:  # slots of vectors that the engine deleted
        columns = {name: column[columns["alive"]] for name, column in columns.items()}
    if catalog.originals is not None:
        rows = columns["rows"][columns["alive"]]
        with writer.section("originals", np.float32, (catalog.d,)) as append:
            for start, stop in block_ranges(len(rows), catalog.d):
                append(catalog.originals.read(rows[start:stop]))
                release_pages(catalog.originals.given)
        columns["rows"] = (np.cumsum(columns["alive"]) - 1).clip(min=0).astype(np.int32)
    return columns


def _read(file: File, mmap: bool) -> tuple[dict[str, Any], Arrays]:
    settings, sections = container.read(file, mmap)
    if settings.get("kind", "index") != "index":
        raise ValueError(
            f"{container.name_of(file)} holds a correction, not an index; use Correction.load"
        )
    return settings, sections


def describe(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Checks the file and sums it up, without loading the engine."""
    settings, _ = _read(path, mmap=True)
    return settings["summary"] | {"sidecar": settings["fingerprint"] is not None}


def load(file: File, index: Any, threads: int | None, mmap: bool) -> tuple[State, Arrays]:
    """And the attachments."""
    (settings, sections), source = _read(file, mmap), container.name_of(file)
    attachments = {name: np.array(array) for name, array in _under("attachment.", sections).items()}
    try:
        engine = _engine(settings, sections, source, index)
        with engine.shared.lock.reading():
            if index is not None:
                _check_fitted_on(engine, settings, source)
            if settings["version"] == 1:
                _migrate_from_1(settings, sections, engine)
            catalog = _catalog(settings, sections, engine, source)
            return _state(settings, sections, catalog, threads, source), attachments
    except (KeyError, IndexError) as error:
        raise DamagedFileError(source, f"{error} is missing") from None


def _engine(settings: dict[str, Any], sections: Arrays, source: str, index: Any) -> Engine:
    if settings["fingerprint"] is None:
        saved = adapt(engine_class(settings["engine"]).load(sections, settings["engine_settings"]))
        for name in [name for name in sections if name.startswith("engine")]:
            del sections[name]  # frees them before we code the vectors
        if index is None:
            return saved
        settings["fingerprint"] = saved.fingerprint()
    elif index is None:
        raise NeedsIndexError(
            f"{source} was saved with include_index=False; pass the index that it was fitted on"
        )
    # hnswlib and usearch forget their beam on loading, and we may not set it.
    settings["depth"]["at_ten"] = max(settings["depth"]["at_ten"], settings["beam"])
    return adapt(index)


def _check_fitted_on(engine: Engine, settings: dict[str, Any], source: str) -> None:
    saved = settings["summary"]["index"], settings["distance_form"], settings["fingerprint"]
    if (engine.description, engine.distance.form, engine.fingerprint()) != saved:
        raise ValueError(
            f"index is not the {saved[0]} that {source} was fitted on, or it has changed since; "
            "pass the index as it was saved, or fit again"
        )


def _migrate_from_1(settings: dict[str, Any], sections: Arrays, engine: Engine) -> None:
    ids, penalties = sections["ids"], sections["penalties"][sections["alive"]]
    settings["correction"] = {
        "method": settings["method"],
        "dimensions": settings["summary"]["dimensions"],
        "typical_penalty": float(np.median(penalties)) if len(penalties) else None,
        "plain_reference": "reference" in sections,
    }
    settings["given_ids"] = not np.array_equal(ids, np.arange(len(ids)))
    settings["scale"], settings["fitted_size"] = None, len(penalties)
    if engine.name == "faiss":  # version 1 did not note the lists of an IVF index
        held, marks = engine.survey()
        if engine.labels is Labels.IDS:
            order = held.argsort()
            marks = marks[order[held.searchsorted(ids, sorter=order)]]
        sections["digests"] = marks
    if not engine.distance.to_stored:
        sections.pop("lengths", None)
    if (marks := sections.pop("digests", NO_MARKS)) is not NO_MARKS:
        sections["marks"] = marks


def _catalog(settings: dict[str, Any], sections: Arrays, engine: Engine, source: str) -> Catalog:
    d, count = settings["summary"]["dimensions"], len(sections["ids"])
    columns = {name: np.array(sections[name]) for name in COLUMN_TYPES if name in sections}
    given = sections.get("originals")
    if not (
        all(c.dtype == COLUMN_TYPES[name] and c.shape == (count,) for name, c in columns.items())
        and columns.keys() >= {"alive", "penalties", "radii"}
        and ("rows" in columns) == (given is not None)
        and (given is None or (given.dtype == np.float32 and given.shape[1:] == (d,)))
        and engine.d in (0, d)
        and (engine.labels is Labels.IDS or engine.size() == count)
    ):
        raise DamagedFileError(source, "its sections do not agree")
    table = Table(columns, settings["next_id"])
    originals = None if given is None else Originals.trusted(given)
    catalog = Catalog(
        engine, table, originals, count, *map(settings.__getitem__, _CATALOG_SETTINGS)
    )
    catalog.watch()
    return catalog


def _state(
    settings: dict[str, Any], sections: Arrays, catalog: Catalog, threads: int | None, source: str
) -> State:
    summary, arrays, clicks = settings["summary"], _under("correction.", sections), None
    try:
        if plain := settings["correction"].get("plain_reference"):
            arrays["reference"] = sections["reference"]
        correction = Correction.from_sections(settings["correction"], arrays)
        reference = correction.reference if plain else None
        if "reference" in sections and not plain:
            reference = Reference(checked_array(sections, "reference", (None, catalog.d)))
        if reference is not None and "reference.counts" in sections:
            counts = checked_array(sections, "reference.counts", (len(reference),), np.int64)
            reference.counts = np.maximum(counts, 1)
        if "clicks.ids" in sections:
            ids, queries = checked_array(sections, "clicks.ids", (None,), np.int64), None
            if "clicks.queries" in sections:
                queries = checked_array(sections, "clicks.queries", (len(ids), catalog.d))
            clicks = Clicks(queries, ids)
    except ValueError as error:
        raise DamagedFileError(source, str(error)) from None
    threads = threads or settings["threads"]
    setup = Setup(correction.method, reference, clicks, summary["low_memory"], threads, None)
    depths = {summary["search"]: Depth(**settings["depth"])}
    return State.searchable(setup, catalog, correction, settings["fitted_size"], depths)
