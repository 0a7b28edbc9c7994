"""The command line's inputs and outputs."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..index import files as persistence
from ..index.wrapper import CSLSIndex
from ..inputs import load_array, load_matrix
from ..measures.reports import Report
from ..support import container as storage


def optional_array(path: Path | None) -> np.ndarray | None:
    return None if path is None else load_array(path)


def reference_array(reference: Path | str) -> Any:
    return reference if isinstance(reference, str) else load_matrix(reference, "reference")


def is_npy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX


def read_faiss(path: Path) -> Any:
    import faiss

    with path.open("rb") as file:
        if file.read(2) == b"IB":
            raise ValueError(f"{path} is a binary FAISS index, and bits have no cosine")
    try:  # an on-disk index may have moved together with its lists
        return faiss.read_index(str(path), faiss.IO_FLAG_ONDISK_SAME_DIR | faiss.IO_FLAG_READ_ONLY)
    except (RuntimeError, MemoryError, UnicodeError):
        raise ValueError(
            f"{path} is not a .npy file, a csls-rerank file or a whole FAISS index"
        ) from None


def open_index(path: Path, engine_path: Path | None, reference: Path | str | None) -> CSLSIndex:
    """A fitted file as it is, or vectors or a FAISS index fitted now with the defaults."""
    if storage.is_ours(path):
        if reference is not None:
            raise ValueError(f"{path} is fitted already; drop --reference, or run fit on it")
        try:
            return CSLSIndex.load(path, engine_path and read_faiss(engine_path))
        except persistence.NeedsIndexError:
            raise ValueError(f"{path} is a sidecar; name its FAISS file with --index") from None
    if engine_path is not None:
        raise ValueError(f"--index goes with a sidecar, and {path} is not one")
    engine = None if is_npy(path) else read_faiss(path)
    if reference is None:
        raise ValueError(f"{path} has no penalties yet; pass --reference, or run fit on it first")
    if engine is None:
        return CSLSIndex.build(load_matrix(path), reference_array(reference))
    return CSLSIndex(engine, reference_array(reference))


def describe(path: Path) -> dict[str, Any]:
    if storage.is_ours(path):
        return persistence.describe(path)
    if is_npy(path):
        array = load_array(path)
        return {"array": str(array.dtype), "shape": list(array.shape), "fitted": False}
    index = read_faiss(path)
    kind = f"FAISS {type(index).__name__}"
    return {"index": kind, "vectors": index.ntotal, "dimensions": index.d, "fitted": False}


def emit(
    output: Path | None,
    as_json: bool,
    arrays: dict[str, Any],
    plain: Callable[[], Any],
    lines: Iterable[str],
) -> None:
    """To standard output or a file, whose suffix .npz or .json chooses the form."""
    suffix = output.suffix.lower() if output else ""
    if as_json or suffix == ".json":
        lines = [json.dumps(plain(), allow_nan=False)]
    if output is None:
        sys.stdout.writelines(f"{line}\n" for line in lines)
        return
    with storage.replacing(output) as file:
        if suffix == ".npz":
            np.savez(file, **arrays)
        else:
            file.writelines(f"{line}\n".encode() for line in lines)


def emit_report(report: Report | dict[str, Any], output: Path | None, as_json: bool) -> None:
    if isinstance(report, Report):
        values, lines = report.to_dict(), [str(report)]
    else:
        values, lines = report, [f"{key:<12}{value}" for key, value in report.items()]
    emit(output, as_json, dict(_flatten(values, "")), lambda: values, lines)


def _flatten(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(item, f"{name}.{key}" if name else key)
    elif value is not None:  # None would need a pickle
        yield name, value
