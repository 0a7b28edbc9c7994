"""CSLS search on an existing FAISS, hnswlib, usearch or ScaNN index."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .analysis.diagnosis import Diagnosis, diagnose
    from .analysis.evaluation import evaluate
    from .correction.correction import Correction
    from .correction.cosine import Cosine
    from .correction.csls import CSLS
    from .correction.fitting import compute_penalties
    from .correction.inverted_softmax import InvertedSoftmax
    from .correction.model import Method
    from .correction.reranking import rerank
    from .correction.robust import RobustCSLS
    from .correction.sinkhorn import Sinkhorn
    from .exact.results import SearchResult
    from .index.wrapper import CSLSIndex
    from .matching import Matches, match
    from .measures.comparison import Evaluation, compare
    from .measures.metrics import ndcg_at_k, recall_at_k, reciprocity, success_at_k
    from .measures.tuning import Tuning, tune

__version__ = "0.2.0"

# Names load on first use, so that the command line's help does not wait for numba.
_MODULES = {
    "CSLS": "correction.csls",
    "CSLSIndex": "index.wrapper",
    "Correction": "correction.correction",
    "Cosine": "correction.cosine",
    "Diagnosis": "analysis.diagnosis",
    "Evaluation": "measures.comparison",
    "InvertedSoftmax": "correction.inverted_softmax",
    "Matches": "matching",
    "Method": "correction.model",
    "RobustCSLS": "correction.robust",
    "SearchResult": "exact.results",
    "Sinkhorn": "correction.sinkhorn",
    "Tuning": "measures.tuning",
    "compare": "measures.comparison",
    "compute_penalties": "correction.fitting",
    "diagnose": "analysis.diagnosis",
    "evaluate": "analysis.evaluation",
    "match": "matching",
    "ndcg_at_k": "measures.metrics",
    "recall_at_k": "measures.metrics",
    "reciprocity": "measures.metrics",
    "rerank": "correction.reranking",
    "success_at_k": "measures.metrics",
    "tune": "measures.tuning",
}
if not TYPE_CHECKING:  # a type checker reads the imports above
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f".{_MODULES[name]}", __name__), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
