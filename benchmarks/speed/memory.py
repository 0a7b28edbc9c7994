"""Resident memory, as Linux with glibc reports it, so that the engines' own copies count too."""

from __future__ import annotations

import ctypes
import gc
from pathlib import Path

from csls_rerank import CSLSIndex

from .engines import open_engine
from .ours import OPTIONS
from .worker import Job, load

REFERENCE = 1000


def _bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def resident() -> int:
    """After giving freed memory back. The peak starts again from here."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _bytes("VmRSS")


def peak() -> int:
    return _bytes("VmHWM")


def wrapping(engine: str, setting: str) -> Job:
    """What a wrapped and searched index adds, as a share of the float32 vectors."""
    stored, reference, queries = load("stored"), load("reference")[:REFERENCE], load("queries")[:50]

    def used(engine: object) -> CSLSIndex:
        index = CSLSIndex(engine, reference, **OPTIONS[setting])
        index.search(queries)
        index.search(queries[0])
        return index

    raw = open_engine(engine)
    used(raw)  # loads the compiled code

    def measure() -> dict[str, float]:
        before = resident()
        index = used(raw)
        most, kept = peak(), resident()
        del index
        return {"peak": (most - before) / stored.nbytes, "kept": (kept - before) / stored.nbytes}

    return Job(measure)
