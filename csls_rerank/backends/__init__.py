"""One adapter for each engine, imported only when that engine is met."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from .base import Engine

_ADAPTERS = {
    "faiss": "FaissEngine",
    "hnswlib": "HnswlibEngine",
    "usearch": "UsearchEngine",
    "scann": "ScannEngine",
}


def engine_class(name: str) -> Any:
    class_name = _ADAPTERS[name]
    try:
        return getattr(import_module(f".{name}", __name__), class_name)
    except ImportError as error:
        raise ImportError(f"this index needs {name}: install the [{name}] extra") from error


def _engine_name(index: Any) -> str | None:
    packages = (ancestor.__module__.partition(".")[0] for ancestor in type(index).__mro__)
    return next((package for package in packages if package in _ADAPTERS), None)


def adapt(index: Any) -> Engine:
    if name := _engine_name(index):
        return engine_class(name)(index)
    remedy = "use CSLSIndex.build for an array of vectors, or Correction for any other store"
    for attribute, value in (getattr(index, "__dict__", {}) | vars(type(index))).items():
        if _engine_name(value):
            remedy = (
                f"it holds one as .{attribute}, so pass that, or for a LangChain or LlamaIndex "
                "store use csls_rerank.integrations"
            )
    raise TypeError(
        "index must be a FAISS, hnswlib, usearch or ScaNN index, got "
        f"{type(index).__module__}.{type(index).__name__}; {remedy}"
    )
