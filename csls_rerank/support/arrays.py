"""Array constants, blocks, samples and buffers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

NO_FLOATS = np.empty(0, np.float32)
NO_FLAGS = np.empty(0, np.bool_)
NO_MATRIX = np.empty((0, 0), np.float32)
_BLOCK_VALUES = 1 << 22


def block_rows(d: int) -> int:
    """Rows in 16 MB of float32, the unit in which stored vectors stream."""
    return max(_BLOCK_VALUES // max(d, 1), 1)


def block_ranges(rows: int, d: int) -> Iterator[tuple[int, int]]:
    size = block_rows(d)
    return ((start, min(start + size, rows)) for start in range(0, rows, size))


def sample_rows(total: int, size: int, seed: int = 0) -> np.ndarray:
    """Up to `size` ascending row numbers. Random, since a stride can fall in step with the rows."""
    if total <= size:
        return np.arange(total)
    return np.sort(np.random.default_rng(seed).choice(total, size, replace=False, shuffle=False))


def centre_of(vectors: np.ndarray) -> np.ndarray:
    """Roughly the mean row. Any centre gives exact results; a good one gives them sooner."""
    sample = vectors[sample_rows(len(vectors), 512)]
    return sample.sum(axis=0, dtype=np.float32) / np.float32(max(len(sample), 1))


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Starts on a cache line, and is followed by 64 readable bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 128, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def with_room(buffer: np.ndarray, rows: int) -> np.ndarray:
    """The buffer, or a copy that holds `rows` and a little more, so that appends are cheap."""
    if rows <= len(buffer):
        return buffer
    grown = aligned_zeros((rows + rows // 64 + 1, *buffer.shape[1:]), buffer.dtype)
    grown[: len(buffer)] = buffer
    return grown
