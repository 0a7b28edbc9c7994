"""One adapter for each engine, imported only when that engine is met."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from .base import Engine

_ADAPTERS = {
    "faiss": ("faiss_engine", "FaissEngine"),
    "hnswlib": ("hnswlib", "HnswlibEngine"),
    "usearch": ("usearch", "UsearchEngine"),
    "scann": ("scann", "ScannEngine"),
}


def engine_class(name: str) -> Any:
    module, class_name = _ADAPTERS[name]
    try:
        return getattr(import_module(f".{module}", __name__), class_name)
    except ImportError as error:
        raise ImportError(f"this index needs {name}: install the [{name}] extra") from error


def adapt(index: Any) -> Engine:
    for ancestor in type(index).__mro__:
        package = ancestor.__module__.partition(".")[0]
        if package in _ADAPTERS:
            return engine_class(package)(index)
    raise TypeError(
        f"index must be a FAISS, hnswlib, usearch or ScaNN index, got {type(index).__name__}; "
        "use CSLSIndex.build for an array of vectors, or rerank for any other store"
    )
