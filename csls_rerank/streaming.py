"""Keeping a long pass over stored vectors small in memory and visible to the user."""

from __future__ import annotations

import mmap
import os
import sys
import tokenize
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .arrays import as_matrix

_QUIET_SECONDS = 1.0  # shorter work shows no bar unless one is asked for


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


@contextmanager
def progress_bar(label: str, total: int, show: bool | None) -> Iterator[Callable[[int], object]]:
    """Yields a function to call with each amount done."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if show is None else show):
        yield lambda done: None
        return
    from tqdm import tqdm

    delay = 0 if show else _QUIET_SECONDS
    with tqdm(desc=label, total=total, unit=" vectors", unit_scale=True, delay=delay) as bar:
        yield bar.update


def load_matrix(path: str | os.PathLike[str], name: str = "vectors") -> np.ndarray:
    """A .npy file of vectors, memory-mapped."""
    return as_matrix(load_array(path), name)


def load_array(path: str | os.PathLike[str]) -> np.ndarray:
    """Never unpickles."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers ({error})") from None
