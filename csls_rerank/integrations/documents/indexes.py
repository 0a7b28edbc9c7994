"""The index under a collection: a copy of a FAISS store's, or a new one."""

from __future__ import annotations

from typing import Any

import faiss
import numpy as np

from csls_rerank import Cosine, CSLSIndex, RobustCSLS

NO_REFERENCE = "method and clicks need a reference, and the store has none yet"


def copy_of(engine: Any) -> Any:
    """The old store keeps its own index, so that neither can change what the other returns."""
    try:
        return faiss.clone_index(engine)
    except RuntimeError:  # FAISS can write kinds that it cannot clone, at more cost in memory
        pass
    try:
        return faiss.deserialize_index(faiss.serialize_index(engine))
    except RuntimeError as error:
        raise ValueError(
            f"FAISS cannot copy this {type(engine).__name__}; load it into the CPU's memory, "
            "without io_flags"
        ) from error


def normalises_itself(engine: Any) -> bool:
    chain = getattr(engine, "chain", None)
    first = faiss.downcast_VectorTransform(chain.at(0)) if chain and chain.size() else None
    return isinstance(first, faiss.NormalizationTransform)


def wrapped(engine: Any, reference: Any, options: dict[str, Any]) -> CSLSIndex:
    """With no reference, it ranks by cosine."""
    method = options.get("method")
    if reference is None and method is not None:
        raise ValueError(NO_REFERENCE)
    if reference is None:  # any row serves, where "self" would compare all pairs at each change
        reference, method = np.ones((1, engine.d)), Cosine()
    options = options | {"method": method or RobustCSLS()}
    return CSLSIndex(engine, reference, **options)


def flat(d: int, inner_product: bool) -> Any:
    return faiss.IndexFlatIP(d) if inner_product else faiss.IndexFlatL2(d)
