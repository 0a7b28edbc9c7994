"""Parquet files: which columns hold the vectors and the ids."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..inputs import as_matrix
from ..support.conversion import missing
from .keys import ROW, are_distinct
from .tables import Form, Row, find_columns, simplified

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise ImportError("Parquet files need pyarrow: install csls-rerank[parquet]") from None

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_ID_LIKE = re.compile(r"(?i:(.*[\W_])?(id|key|uuid|sku))|.*[a-z](Id|ID|Key)")
_PANDAS_INDEX = "__index_level_0__"


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading():
            self._file = pq.ParquetFile(path)
            self._types = {field.name: _plain(field.type) for field in self._file.schema_arrow}
        self.names, self.rows = list(self._types), self._file.metadata.num_rows

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self.path} is not a whole Parquet file ({error})") from None

    def _column(self, name: str) -> Any:
        with self._reading():
            return self._file.read([name]).column(name)

    def vector_columns(self, named: tuple[str, ...]) -> list[str]:
        """One column of lists, or numbered columns with a dimension each; or none."""
        lists = {n: t.value_type for n, t in self._types.items() if isinstance(t, _LISTS)}
        found = (
            [name for name in named if name in self._types][:1]
            or [name for name, kind in lists.items() if pa.types.is_floating(kind)]
            or [name for name, kind in lists.items() if pa.types.is_integer(kind)]
        )
        if len(found) > 1:
            raise self._ambiguous("vectors", found, "--vector-column")
        floats = [name for name, kind in self._types.items() if pa.types.is_floating(kind)]
        numbered = [
            (m[1], int(m[2]), m[0]) for n in floats if (m := re.fullmatch(r"(\D*)(\d+)", n))
        ]
        wide = len(numbered) > 1 and len({prefix for prefix, _, _ in numbered}) == 1
        return found or [name for _, _, name in sorted(numbered) if wide]

    def vectors(self, named: tuple[str, ...]) -> np.ndarray:
        names = self.vector_columns(named)
        if not names:
            raise ValueError(
                f"{self.path} has no column of lists of numbers among {', '.join(self.names)}"
            )
        if len(names) > 1:
            return np.column_stack([self._column(name) for name in names])
        matrix = as_matrix(self._column(names[0]), f"{self.path}, column {names[0]!r}")
        if len(matrix) != self.rows:
            raise ValueError(f"{self.path}, column {names[0]!r} holds single numbers, not vectors")
        return matrix

    def keys(self, named: tuple[str, ...], usual: tuple[str, ...]) -> np.ndarray | None:
        """From the column that is named, has a usual name, is named like an id or is alone."""
        single = [name for name, kind in self._types.items() if not isinstance(kind, _LISTS)]
        fit = [name for name, kind in self._types.items() if _holds_keys(kind)]
        found = (
            [name for name in named if name in (*self.names, ROW)][:1]
            or [name for each in usual for name in single if simplified(name) == each][:1]
            or [name for name in fit if _ID_LIKE.fullmatch(name)]
        )
        unnamed = [name for name in fit if name != _PANDAS_INDEX] or fit
        if len(found or unnamed) > 1:
            raise self._ambiguous("ids", found or unnamed, f"--id-column, or {ROW!r} for none")
        if found == [ROW] and ROW not in self.names:
            return None
        if found or len(self.names) == len(unnamed):
            return self._keys((found or unnamed)[0])
        if not unnamed or self._column(unnamed[0]).null_count:
            return None
        keys = self._keys(unnamed[0])
        return keys if are_distinct(keys) else None

    def _keys(self, name: str) -> np.ndarray:
        column, where = self._column(name), f"{self.path}, column {name!r}"
        if not _holds_keys(self._types[name]):
            raise ValueError(f"{where} holds {column.type}; ids must be integers or text")
        if column.null_count:
            raise missing(where, int(np.asarray(column.is_null()).argmax()))
        if pa.types.is_integer(self._types[name]):
            numbers = np.asarray(column).astype(np.int64)
            if (numbers >= 0).all():
                return numbers
        return np.array([str(key) for key in column.to_pylist()], object)

    def read_rows(self, form: Form) -> Iterator[Row]:
        columns = find_columns(self.names, form)
        if not columns:
            raise ValueError(
                f"{self.path} has columns {', '.join(self.names)}; expected {form.hint}"
            )
        values = [self._column(self.names[place]).to_pylist() for place in columns.values()]
        for row, cells in enumerate(zip(*values, strict=True)):
            named = dict(zip(columns, cells, strict=True))
            if any(cell is None and role != form.may_be_empty for role, cell in named.items()):
                raise missing(str(self.path), row)
            yield Row(row + 1, {role: "" if c is None else str(c) for role, c in named.items()})

    def _ambiguous(self, what: str, names: list[str], option: str) -> ValueError:
        listed = " or ".join(map(repr, names))
        return ValueError(f"{self.path}: the {what} may be in {listed}; name one with {option}")


def write(file: Any, columns: dict[str, Any]) -> None:
    arrays = {
        name: pa.array(values, pa.string() if getattr(values, "dtype", 0) == np.object_ else None)
        for name, values in columns.items()
    }
    pq.write_table(pa.table(arrays), file)


def _plain(kind: Any) -> Any:
    if pa.types.is_dictionary(kind):
        return kind.value_type
    return kind if _is_uuid(kind) else getattr(kind, "storage_type", kind)


def _is_uuid(kind: Any) -> bool:
    return getattr(kind, "extension_name", "") == "arrow.uuid"


def _holds_keys(kind: Any) -> bool:
    return pa.types.is_integer(kind) or "string" in str(kind).split("_") or _is_uuid(kind)
