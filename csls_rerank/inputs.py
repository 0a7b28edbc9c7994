"""Input checks and normalisation, done once, at the edge."""

from __future__ import annotations

import math
import numbers
import os
import tokenize
from typing import Any

import numpy as np

from .kernels.vectors import normalise
from .support.arrays import (
    NO_FLOATS,
    NO_MATRIX,
    block_ranges,
    block_rows,
)
from .support.conversion import missing, to_array
from .support.threads import available_threads, run_chunks

MAX_DIMENSIONS = 65_536  # beyond it, a sum of int8 products could overflow int32
MAX_RESULTS = 2**31  # entries in one result


_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)
_NOT_IDS = {
    "b": "bool; for a mask, pass np.flatnonzero(mask)",
    "U": "text; number your keys, and keep a list that turns each number back into its key",
}
_MOST_THREADS = 256  # an engine would start every one, and abort if it could not


def as_count(value: Any, name: str, least: int = 1) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} must be an integer, got {value!r}")
        value = int(value)
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return value


def as_number(value: Any, name: str, least: float = -math.inf, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not least <= float(value) <= most:
        raise ValueError(f"{name} must be from {least:g} to {most:g}, got {value}")
    return float(value)


def as_threads(threads: Any) -> int:
    return (
        available_threads() if threads is None else min(as_count(threads, "threads"), _MOST_THREADS)
    )


def check_result_size(rows: int, k: int) -> None:
    if max(rows, 1) * k > MAX_RESULTS:
        raise ValueError(
            f"k={k} for {rows} queries is more than {MAX_RESULTS:,} results; "
            "lower k or split the batch"
        )


def as_numbers(values: Any, name: str) -> np.ndarray:
    if type(values) is np.ndarray and values.dtype is _FLOAT32:
        return values
    array = to_array(values, name)
    if array.dtype.kind in "fiu" or array.dtype.name == "bfloat16":
        return array
    if array.dtype.kind in "UST":
        raise TypeError(
            f"{name} must be an array of real numbers, got text; encode texts into vectors "
            "first, or if a cell reads like '[0.1, 0.2]', parse it with json.loads"
        )
    what = array.dtype if isinstance(values, np.ndarray | list) else type(values).__name__
    raise TypeError(f"{name} must be an array of real numbers, got {what}")


def check_shape(shape: tuple[int, ...], name: str, d: int | None) -> None:
    if len(shape) != 2:
        raise ValueError(f"{name} must have one vector per row, got shape {shape}")
    if d is not None and shape[1] != d:
        raise ValueError(f"{name} has {shape[1]} dimensions, expected {d}")
    if shape[0] and not 1 <= shape[1] <= MAX_DIMENSIONS:
        raise ValueError(f"{name} has {shape[1]} dimensions; 1 to {MAX_DIMENSIONS:,} are supported")


def as_matrix(values: Any, name: str, d: int | None = None) -> np.ndarray:
    """A 2-D view of the input in its own dtype. A memory map stays on disk."""
    array = as_numbers(values, name)
    if array.ndim == 1:
        array = array[None] if len(array) else array.reshape(0, d or 0)
    check_shape(array.shape, name, d)
    return array


def unit_vectors(
    values: Any, name: str, d: int | None = None, first_row: int = 0, *, blanks: bool = False
) -> np.ndarray:
    """A float32 copy with rows of length 1. Errors count rows from `first_row`.

    A zero row, as from an empty text, is an error; with `blanks` it stays zero.
    """
    if type(values) is np.ndarray and values.dtype is _FLOAT32:  # the usual query, kept short
        rows = values[None] if values.ndim == 1 else values
        flags = rows.flags
        if rows.shape[1:] == (d,) and flags.c_contiguous and flags.aligned:
            units: np.ndarray = np.empty(rows.shape, _FLOAT32)
            if normalise(rows, units, NO_FLOATS) < 0:
                return units
    matrix = as_matrix(values, name, d)
    units = np.empty(matrix.shape, _FLOAT32)
    for start, stop in block_ranges(*matrix.shape):
        with np.errstate(over="ignore"):
            block = np.require(matrix[start:stop], _FLOAT32, ["C", "A"])
        if normalise(block, units[start:stop], NO_FLOATS) >= 0:
            block, zero = _rescaled(matrix[start:stop], name, first_row + start, blanks)
            normalise(block, units[start:stop], NO_FLOATS)
            units[start:stop][zero] = 0
    return units


def _rescaled(
    block: np.ndarray, name: str, first_row: int, blanks: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Brings every row into float32's range, and marks those that were zero."""
    wide = block.astype(np.float64, order="C")
    largest = np.abs(wide).max(axis=1)
    zero = largest == 0
    unusable = ~np.isfinite(largest) | (zero & (not blanks))
    if unusable.any():
        row = int(unusable.argmax())
        fault = "is a zero vector" if zero[row] else "holds NaN or an infinite value"
        raise ValueError(
            f"{name}: row {first_row + row} {fault}, so it has no cosine; drop or re-encode it"
        )
    wide[zero] = 1
    # A power of two changes no digit, so sound rows come out as they would without it.
    return np.ldexp(wide, -np.frexp(largest)[1][:, None]).astype(_FLOAT32), zero


def row_lengths(vectors: np.ndarray, threads: int = 1) -> np.ndarray:
    """Of float32 rows; NaN, infinite or 0 for a row that has no usable length."""
    lengths = np.empty(len(vectors), _FLOAT32)

    def measure(start: int, stop: int) -> None:
        if normalise(vectors[start:stop], NO_MATRIX, lengths[start:stop]) >= 0:
            with np.errstate(all="ignore"):
                lengths[start:stop] = np.linalg.norm(vectors[start:stop], axis=1)

    run_chunks(measure, len(vectors), block_rows(vectors.shape[1]), threads)
    return lengths


def as_integers(values: Any, name: str) -> np.ndarray:
    """An int64 array of any shape, refusing what a cast would silently change."""
    if type(values) is np.ndarray and values.dtype is _INT64 and values.flags.carray:
        return values
    if isinstance(values, set | frozenset | range | type({}.keys())):
        values = list(values)
    array = to_array(values, name)
    if array.dtype.kind == "f" and array.ndim and np.isnan(array).any():
        raise missing(name, np.argwhere(np.isnan(array))[0, 0])  # as pandas and polars mark one
    if array.size and array.dtype.kind not in "iu":
        what = _NOT_IDS.get(array.dtype.kind, array.dtype)
        raise TypeError(f"{name} must be integers that fit int64, got {what}")
    if array.size and array.dtype == np.uint64 and array.max() > np.iinfo(np.int64).max:
        raise ValueError(f"{name} holds {array.max()}, which does not fit int64")
    return np.require(array, np.int64, ["C", "A"])


def as_ids(values: Any, name: str) -> np.ndarray:
    ids = as_integers(values, name)
    if ids.ndim > 1:
        raise ValueError(f"{name} must be one-dimensional, got shape {ids.shape}")
    return ids.reshape(-1)


def as_distinct_ids(
    values: Any, name: str, count: int | None = None, remedy: str = "give each vector its own"
) -> np.ndarray:
    """Ids fit to name stored vectors."""
    ids = as_ids(values, name)
    if count is not None and len(ids) != count:
        raise ValueError(f"{name} has {len(ids)} entries for {count} vectors")
    ordered = np.sort(ids)
    if len(ids) and ordered[0] < 0:
        raise ValueError(f"{name} holds {ordered[0]}; ids must not be negative, -1 marks padding")
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated):
        raise ValueError(f"{name} holds duplicate id {repeated[0]}; {remedy}")
    return ids


def load_matrix(path: str | os.PathLike[str], name: str = "vectors") -> np.ndarray:
    """A .npy file of vectors, memory-mapped."""
    return as_matrix(load_array(path), name)


def load_array(path: str | os.PathLike[str]) -> np.ndarray:
    """Never unpickles."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers ({error})") from None
