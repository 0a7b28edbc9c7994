"""A fitted index to and from the sections of a file."""

from __future__ import annotations

import os
from typing import Any, BinaryIO

import numpy as np

from ..backends import adapt, engine_class
from ..catalog.catalog import Contents, column_names
from ..catalog.originals import Originals
from ..catalog.table import COLUMN_TYPES, Table
from ..correction.methods import method_from_dict, method_to_dict
from ..correction.reference import Reference
from ..search.depth import Depth
from ..support import container as storage
from ..support.arrays import block_ranges
from ..support.mapped import mapped_file, release_pages
from .state import Options, State


class NeedsIndexError(ValueError):
    """A sidecar was loaded alone."""


def save(state: State, path: str | os.PathLike[str], include_index: bool) -> None:
    if os.path.isfile(path) and os.path.getsize(path) and not storage.is_ours(path):
        originals = state.contents.originals
        mapped = None if originals is None else mapped_file(originals.given)
        holds_originals = mapped is not None and str(mapped.filename) in (
            os.path.realpath(path),
            os.path.abspath(path),
        )
        if holds_originals or not include_index:
            raise FileExistsError(
                f"{path} is not a csls_rerank file and may be the only copy of your vectors; "
                "save under another name"
            )
    with storage.replacing(path) as file:
        write(state, file, include_index)


def write(state: State, file: BinaryIO, include_index: bool) -> None:
    contents, writer = state.contents, storage.Writer(file)
    engine, columns = contents.engine, contents.table.columns()
    summary = state.describe()
    engine_settings = engine.save(writer) if include_index else None
    if contents.held < contents.table.size:  # slots of vectors that the engine deleted
        columns = {name: column[columns["alive"]] for name, column in columns.items()}
    if contents.originals is not None:
        rows = columns["rows"][columns["alive"]]
        with writer.section("originals", np.float32, (contents.d,)) as append:
            for start, stop in block_ranges(len(rows), contents.d):
                append(contents.originals.read(rows[start:stop]))
                release_pages(contents.originals.given)
        columns["rows"] = (np.cumsum(columns["alive"]) - 1).clip(min=0).astype(np.int32)
    for name, column in columns.items():
        writer.array(name, column)
    if state.reference is not None:
        writer.array("reference", state.reference.vectors)
    writer.finish(
        {
            "engine": engine.name,
            "engine_settings": engine_settings,
            "fingerprint": None if include_index else engine.fingerprint(),
            "summary": summary,
            "distance_form": engine.form,
            "method": method_to_dict(state.method),
            "threads": state.options.threads,
            "depth": state.depth._asdict(),
            "beam": engine.beam(),
            "next_id": contents.table.next_id,
            "length_error": contents.length_error,
            "has_removed": contents.has_removed,
        }
    )


def describe(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Checks the file and sums it up, without loading the engine."""
    settings, _ = storage.parse(storage.map_file(path), path)
    return settings["summary"] | {"sidecar": settings["fingerprint"] is not None}


def read(content: np.ndarray, source: object, index: Any = None) -> State:
    settings, sections = storage.parse(content, source)
    try:
        return _restore(settings, sections, source, index)
    except (KeyError, IndexError) as error:
        raise storage.DamagedFileError(source, f"{error} is missing") from None


def _restore(
    settings: dict[str, Any], sections: dict[str, np.ndarray], source: object, index: Any
) -> State:
    fingerprint, depth = settings["fingerprint"], Depth(**settings["depth"])
    summary = settings["summary"]
    if fingerprint is None:
        engine = adapt(engine_class(settings["engine"]).load(sections, settings["engine_settings"]))
        fingerprint = None if index is None else engine.fingerprint()
    elif index is None:
        raise NeedsIndexError(
            f"{source} was saved with include_index=False; pass the index that it was fitted on"
        )
    if index is not None:
        engine = adapt(index)
        if (engine.description, engine.form, engine.fingerprint()) != (
            summary["index"], settings["distance_form"], fingerprint,
        ):  # fmt: skip
            raise ValueError(
                f"index is not the {summary['index']} that {source} was fitted on, or it "
                "has changed since; pass the index as it was saved, or fit again"
            )
        # hnswlib and usearch forget their beam on loading, and we may not set it.
        depth = depth._replace(at_ten=max(depth.at_ten, settings["beam"]))

    d, count = summary["dimensions"], len(sections["ids"])
    columns = {name: np.array(sections[name]) for name in COLUMN_TYPES if name in sections}
    matrices = [sections[name] for name in ("reference", "originals") if name in sections]
    if not (
        all(c.dtype == COLUMN_TYPES[name] and c.shape == (count,) for name, c in columns.items())
        and all(matrix.dtype == np.float32 and matrix.shape[1:] == (d,) for matrix in matrices)
        and columns.keys() == column_names(engine, "originals" in sections)
        and engine.d in (0, d)
        and (engine.keyed or len(engine.ids()) == count)
    ):
        raise storage.DamagedFileError(source, "its sections do not agree")
    originals = Originals(sections["originals"], checked=True) if "rows" in columns else None
    contents = Contents(
        engine, Table(columns, settings["next_id"]), originals,
        settings["length_error"], settings["has_removed"],
    )  # fmt: skip
    contents.keep_tombstones()
    reference = Reference(np.array(sections["reference"])) if "reference" in sections else None
    options = Options(summary["low_memory"], settings["threads"], None)
    return State(contents, reference, method_from_dict(settings["method"]), options, depth)
