"""Vectors, ids and indexes from the files that a command is given."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click
import numpy as np

from ..index import files as index_files
from ..index.wrapper import CSLSIndex
from ..inputs import as_ids, load_array, load_matrix
from ..support.container import is_ours
from . import tables
from .keys import ROW, Keys, from_texts
from .tables import NAMES, Form, Row

if TYPE_CHECKING:
    from .parquet import Table

# The usual names of an id column, by what the rows are.
STORED, QUERIES, CHOSEN = ("id", *NAMES["id"]), NAMES["query_id"], NAMES["id"]


def _starts_with(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def is_npy(path: Path) -> bool:
    return _starts_with(path, np.lib.format.MAGIC_PREFIX)


def open_parquet(path: Path) -> Table | None:
    if path.suffix.lower() != ".parquet" and not _starts_with(path, b"PAR1\x15"):
        return None
    from .parquet import Table

    return Table(path)


def holds_vectors(path: Path) -> bool:
    return is_npy(path) or open_parquet(path) is not None


def read_rows(path: Path, form: Form) -> Iterator[Row]:
    table = open_parquet(path)
    return table.read_rows(form) if table else tables.read_rows(path, form)


def read_faiss(path: Path) -> Any:
    import faiss

    if _starts_with(path, b"IB"):
        raise ValueError(f"{path} is a binary FAISS index, and bits have no cosine")
    try:  # an on-disk index may have moved together with its lists
        return faiss.read_index(str(path), faiss.IO_FLAG_ONDISK_SAME_DIR | faiss.IO_FLAG_READ_ONLY)
    except (RuntimeError, MemoryError, UnicodeError):
        raise ValueError(
            f"{path} is not a .npy, Parquet or csls-rerank file, or a whole FAISS index"
        ) from None


def describe(path: Path) -> dict[str, Any]:
    if is_ours(path):
        return index_files.describe(path)
    if is_npy(path):
        array = load_array(path)
        return {"array": str(array.dtype), "shape": list(array.shape), "fitted": False}
    if table := open_parquet(path):
        return {"rows": table.rows, "columns": table.names, "fitted": False}
    index = read_faiss(path)
    kind = f"FAISS {type(index).__name__}"
    return {"index": kind, "vectors": index.ntotal, "dimensions": index.d, "fitted": False}


class Reader(NamedTuple):
    """Each file takes the first of the named columns that it has."""

    vector_columns: tuple[str, ...] = ()
    id_columns: tuple[str, ...] = ()

    def check_columns(self, paths: list[Path]) -> None:
        """A misspelt name must not leave the choice to a guess."""
        if named := self.vector_columns + self.id_columns:
            known = [name for table in map(open_parquet, paths) if table for name in table.names]
            for name in (name for name in named if name not in (*known, ROW)):
                raise click.UsageError(
                    f"no Parquet input has a column {name!r}; they have "
                    + (", ".join(dict.fromkeys(known)) or "none")
                )

    def vectors(self, path: Path) -> np.ndarray:
        table = open_parquet(path)
        return table.vectors(self.vector_columns) if table else load_matrix(path, str(path))

    def reference(self, reference: Path | str | None) -> Any:
        return self.vectors(reference) if isinstance(reference, Path) else reference

    def keyed(
        self, path: Path, usual: tuple[str, ...], ids: Path | None = None
    ) -> tuple[np.ndarray, Keys]:
        """With the keys in the file `ids`, or else the file's own, or else row numbers."""
        matrix, table = self.vectors(path), open_parquet(path)
        keys = (
            self.ids(ids, usual) if ids else table.keys(self.id_columns, usual) if table else None
        )
        return matrix, Keys() if keys is None else Keys.checked(keys, len(matrix), ids or path)

    def ids(self, path: Path, usual: tuple[str, ...]) -> np.ndarray:
        if table := open_parquet(path):
            keys = table.keys(self.id_columns, usual)
            if keys is None:
                raise ValueError(f"{path}: name the column of ids with --id-column")
            return keys
        if is_npy(path) or path.suffix.lower() == ".npy":
            array = load_array(path)
            is_text = array.dtype.kind in "US" and array.ndim == 1
            return array.astype(str).astype(object) if is_text else as_ids(array, str(path))
        if path.suffix.lower() in (".csv", ".tsv", ".jsonl"):
            role = "query_id" if usual is QUERIES else "id"
            form = Form((role,), (), ((role,),), "a column named id, or a single column")
            return from_texts([row.cells[role] for row in tables.read_rows(path, form)])
        return from_texts(list(filter(None, map(str.strip, tables.read_text(path).split("\n")))))

    def chosen(self, path: Path, keys: Keys) -> np.ndarray:
        """The index's id for each entry of a list of ids; -1 if it cannot be one."""
        listed = self.ids(path, CHOSEN)
        if keys.values is None and listed.dtype != object:
            return listed
        numbers = keys.numbers(listed.tolist())
        if len(numbers) and numbers.max() < 0:
            raise ValueError(f"none of the ids in {path}, such as {listed[0]!r}, is in the index")
        return numbers

    def clicks(self, path: Path | None, queries: Path | None, keys: Keys) -> Any:
        """The queries are those of the same table, unless they have a file of their own."""
        if path is None:
            if queries:
                raise click.UsageError("--click-queries needs --clicks, the id chosen for each")
            return None
        ids, table = self.chosen(path, keys), open_parquet(path)
        if queries is None and not (table and table.vector_columns(self.vector_columns)):
            return None, ids[ids >= 0]
        matrix = self.vectors(queries or path)
        if len(matrix) != len(ids):
            raise ValueError(f"{path} has {len(ids):,} ids for {len(matrix):,} queries")
        return (matrix, ids) if (ids >= 0).all() else (matrix[ids >= 0], ids[ids >= 0])

    def open_index(
        self, path: Path, engine: Path | None, reference: Path | str | None, threads: int | None
    ) -> tuple[CSLSIndex, Keys]:
        """A fitted file as it is, or vectors or a FAISS index fitted now with the defaults."""
        if is_ours(path):
            if reference is not None:
                raise ValueError(f"{path} is fitted already; drop --reference, or run fit on it")
            try:
                index = CSLSIndex.load(
                    path, engine and read_faiss(engine), threads=threads, mmap=True
                )
            except index_files.NeedsIndexError:
                raise ValueError(f"{path} is a sidecar; name its FAISS file with --index") from None
            return index, Keys.saved_in(index)
        if engine is not None:
            raise ValueError(f"--index goes with a sidecar, and {path} is not one")
        wrapped = None if holds_vectors(path) else read_faiss(path)
        if reference is None:
            raise ValueError(
                f"{path} has no penalties yet; pass --reference, or run fit on it first"
            )
        if wrapped is not None:
            return CSLSIndex(wrapped, self.reference(reference), threads=threads), Keys()
        matrix, ids, keys = self.stored(path, None)
        return CSLSIndex.build(matrix, self.reference(reference), ids=ids, threads=threads), keys

    def stored(self, path: Path, ids: Path | None) -> tuple[np.ndarray, np.ndarray | None, Keys]:
        """Vectors, with ids and keys for an index: numbers serve as ids, and texts name rows."""
        matrix, keys = self.keyed(path, STORED, ids)
        return (matrix, None, keys) if keys.are_text else (matrix, keys.values, Keys())
