"""Other libraries' columns and tensors as NumPy arrays, without importing those libraries."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np


def to_array(values: Any, name: str) -> np.ndarray:
    """Shares memory where it can. The caller checks the dtype, which may be text or `object`."""
    if not isinstance(values, np.ndarray | list | tuple):
        values = _unwrapped(values, name)
    if isinstance(values, list | tuple):
        return _stacked(values, name)
    if type(values) is not np.ndarray and np.ma.is_masked(values):
        raise missing(name, np.argwhere(np.atleast_1d(np.ma.getmask(values)))[0, 0])
    array = np.asarray(values)
    if array.dtype != object or not array.ndim:
        return array
    if array.shape[1:] == (1,) and len(array) and hasattr(array[0, 0], "__len__"):
        array = array[:, 0]  # a table's only column
    return _stacked(array.tolist(), name)


def to_list(values: Any) -> list[Any]:
    """For rows that may differ in length, or ids that may not be numbers."""
    if hasattr(values, "columns"):  # a table
        values = np.asarray(values)
        values = values[:, 0] if values.shape[1] == 1 else values
    for method in ("to_pylist", "tolist", "to_list"):
        if hasattr(values, method):
            values = getattr(values, method)()
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        return [values]
    return [each.tolist() if getattr(each, "ndim", 1) == 0 else each for each in values]


def missing(name: str, row: int) -> ValueError:
    return ValueError(f"{name}: row {row} has a missing value (null); drop that row or fill it in")


def _unwrapped(values: Any, name: str) -> Any:
    tensor = hasattr(type(values), "requires_grad")
    if hasattr(type(values), "toarray") or (tensor and "sparse" in str(values.layout)):
        raise TypeError(
            f"{name} is sparse, and only dense vectors are supported; if it is narrow enough, "
            "pass .toarray() (in torch, .to_dense()), else reduce it first, as with a truncated SVD"
        )
    if tensor:
        values = values.detach().cpu()
        unknown_to_numpy = str(values.dtype).startswith(("torch.bfloat", "torch.float8"))
        return (values.float() if unknown_to_numpy else values).numpy()
    if hasattr(getattr(values, "dtype", None), "pyarrow_dtype"):  # pandas, backed by Arrow
        values = getattr(values, "array", values).__arrow_array__()
    if hasattr(type(values), "num_columns") and values.num_columns == 1:
        values = values.column(0)
    if hasattr(type(values), "null_count") and hasattr(type(values), "to_pylist"):
        return _from_arrow(values, name)
    if hasattr(type(values), "as_py"):  # one cell of an Arrow column
        return values.as_py()
    if hasattr(values, "__dlpack__") and not hasattr(values, "__array__"):
        return np.from_dlpack(values)
    return values


def _from_arrow(column: Any, name: str) -> np.ndarray:
    """A column of lists is one run of numbers underneath, which only needs a shape."""
    parts: list[np.ndarray] = []
    start = 0
    for chunk in filter(len, getattr(column, "chunks", [column])):
        chunk = getattr(chunk, "storage", chunk)
        if chunk.null_count:
            raise missing(name, start + _first_null(chunk))
        if hasattr(chunk, "value_lengths"):
            lengths, flat = np.asarray(chunk.value_lengths()), chunk.flatten()
            width = parts[0].shape[1] if parts else lengths[0]
            if (lengths != width).any():
                row = (lengths != width).argmax()
                raise _uneven(name, start + row, lengths[row], width)
            if flat.null_count:
                raise missing(name, start + _first_null(flat) // width)
            parts.append(np.asarray(flat).reshape(len(chunk), width))
        else:
            parts.append(np.asarray(chunk))
        start += len(chunk)
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty(0)])


def _first_null(chunk: Any) -> int:
    return int(np.asarray(chunk.is_null()).argmax())


def _stacked(rows: list[Any] | tuple[Any, ...], name: str) -> np.ndarray:
    if rows and isinstance(rows[0], str | bytes):
        return np.array(rows[:1])  # enough to be refused as text, without padding every string
    if rows and not isinstance(rows[0], np.ndarray | np.generic | list | tuple | int | float):
        rows = [_unwrapped(row, name) for row in rows]
    try:
        array = np.array(rows)
    except ValueError:
        array = None
    if array is not None and array.dtype != object:
        return array
    for number, row in enumerate(rows):
        if _is_null(row) or (isinstance(row, list | tuple) and any(map(_is_null, row))):
            raise missing(name, number)
        if np.size(row) != np.size(rows[0]):
            raise _uneven(name, number, np.size(row), np.size(rows[0]))
    if array is None:
        raise ValueError(f"{name} must have rows of equal length and shape")
    return array


def _is_null(value: Any) -> bool:
    """None, or the NaN or NA that pandas leaves in an empty cell."""
    nan = isinstance(value, float) and value != value
    return nan or value is None or type(value).__name__ == "NAType"


def _uneven(name: str, row: int, length: int, first: int) -> ValueError:
    return ValueError(
        f"{name} must have rows of equal length, but row {row} has {length} and row 0 has {first}"
    )
