"""Keeping a long pass over a memory map small in memory."""

from __future__ import annotations

import mmap
from typing import Any

import numpy as np


def mapped_file(array: Any) -> np.memmap | None:
    """The whole memory map that an array is a view of."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


def release_pages(array: np.ndarray) -> None:
    """Stops the pages already read from counting as this process's memory."""
    whole: Any = mapped_file(array)
    # A copy-on-write map would lose its edits.
    if whole is not None and whole.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        whole.base.madvise(mmap.MADV_DONTNEED)
