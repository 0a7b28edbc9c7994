"""CSLS search on an existing FAISS, hnswlib, usearch or ScaNN index."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .diagnostics import Diagnosis, diagnose
    from .evaluation import Evaluation, evaluate
    from .fitting import compute_penalties
    from .index import CSLSIndex
    from .matching import Matches, match
    from .methods import CSLS, Cosine, InvertedSoftmax, Method, Sinkhorn
    from .metrics import recall_at_k, reciprocity
    from .reranking import rerank
    from .search.base import SearchResult
    from .tuning import Tuning, tune

__version__ = "0.1.0"
__all__ = [
    "CSLS",
    "CSLSIndex",
    "Cosine",
    "Diagnosis",
    "Evaluation",
    "InvertedSoftmax",
    "Matches",
    "Method",
    "SearchResult",
    "Sinkhorn",
    "Tuning",
    "compute_penalties",
    "diagnose",
    "evaluate",
    "match",
    "recall_at_k",
    "reciprocity",
    "rerank",
    "tune",
]

# Names load on first use, so that the command line's help does not wait for numba.
_MODULES = {
    "diagnostics": ("Diagnosis", "diagnose"),
    "evaluation": ("Evaluation", "evaluate"),
    "fitting": ("compute_penalties",),
    "index": ("CSLSIndex",),
    "matching": ("Matches", "match"),
    "methods": ("CSLS", "Cosine", "InvertedSoftmax", "Method", "Sinkhorn"),
    "metrics": ("recall_at_k", "reciprocity"),
    "reranking": ("rerank",),
    "search.base": ("SearchResult",),
    "tuning": ("Tuning", "tune"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(import_module(f".{module}", __name__), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
