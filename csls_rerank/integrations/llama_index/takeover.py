"""Reading LlamaIndex's FAISS stores, which name a vector by its position or by its node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import faiss
import numpy as np

from ..documents.collection import Collection
from ..documents.indexes import copy_of
from ..documents.records import Record, as_keys


def _keys_by_position(store: Any, engine: Any) -> list[str | None]:
    """Of a FaissMapVectorStore, with None for a vector whose node was added again."""
    labels = faiss.vector_to_array(engine.id_map).tolist()
    label_of = store._node_id_to_faiss_id_map
    if labels == list(label_of.values()):  # also where an add after a delete reused a label
        return list(label_of)
    key_of = {label: key for key, label in label_of.items()}
    if len(set(labels)) < len(labels) or len(key_of) < len(label_of):
        raise ValueError(
            "the store gave one FAISS id to several nodes, as it does on an add after a delete, "
            "and their vectors can no longer be told apart; build it again"
        )
    return [key_of.get(label) for label in labels]


def taken_over(store: Any, reference: Any, options: dict[str, Any]) -> Collection:
    if not isinstance(getattr(store, "client", None), faiss.Index):
        raise TypeError(
            "expected a FaissVectorStore, a FaissMapVectorStore or an index over one, got "
            f"{type(store).__name__}"
        )
    engine, by_position = copy_of(store.client), not hasattr(store, "_node_id_to_faiss_id_map")
    keys: Sequence[str | None] = as_keys(range(engine.ntotal))
    if not by_position:
        keys = _keys_by_position(store, engine)
        faiss.copy_array_to_vector(np.arange(len(keys), dtype=np.int64), engine.id_map)
        if isinstance(engine, faiss.IndexIDMap2):
            engine.construct_rev_map()
    records = [Record(id, key or f"\0{id}", "", {}) for id, key in enumerate(keys)]
    collection = Collection.around(engine, records, False, reference, **options)
    collection.delete(record.key for record in records if keys[record.id] is None)
    collection.notes.update(by_position=by_position, attached=not records)
    return collection


class _Retired:
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            "a CSLSVectorStore has taken this FAISS store's place in its index; make the "
            "retriever or query engine again, or use index.vector_store"
        )


def retire(store: Any) -> None:
    """Earlier retrievers still hold the store, and would look up its positions among node ids."""
    store._faiss_index = _Retired()
