"""The store's calls, in LlamaIndex's terms."""

from __future__ import annotations

import io
import logging
import os
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Self

from fsspec.implementations.local import LocalFileSystem
from llama_index.core import Settings, VectorStoreIndex
from llama_index.core.bridge.pydantic import BaseModel, PrivateAttr
from llama_index.core.schema import BaseNode
from llama_index.core.vector_stores.types import (
    DEFAULT_PERSIST_DIR,
    BasePydanticVectorStore,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
    VectorStoreQuery,
    VectorStoreQueryResult,
)
from pydantic_core import to_jsonable_python

from csls_rerank import CSLSIndex, Method

from ..documents.collection import Collection
from ..documents.queries import embedded
from ..documents.records import as_keys
from .filters import matching
from .takeover import retire, taken_over

_DOCUMENT = "ref_doc_id"  # in the metadata of each node that the store has seen
log = logging.getLogger(__name__)


def _metadata(node: BaseNode) -> dict[str, Any]:
    """In JSON's terms, as filters are. The docstore keeps the original, and `persist` cannot
    fail on this copy once the docstore is written."""
    metadata = to_jsonable_python(node.metadata, bytes_mode="base64", fallback=str)
    document = node.ref_doc_id or "None"
    return {"doc_id": document, "document_id": document} | metadata | {_DOCUMENT: document}


def _is_local(fs: Any) -> bool:
    return fs is None or isinstance(fs, LocalFileSystem)


def _path(persist_dir: str | os.PathLike[str], namespace: str = "default") -> str:
    return f"{os.fspath(persist_dir)}/{namespace}__vector_store.json"


class CSLSVectorStore(BasePydanticVectorStore):
    """Orders hits by the corrected score, and reports the score that FAISS would for each.

    Args:
        reference: a sample of queries, as texts or vectors. Without one, it ranks by cosine.
        embed_model: for texts; by default, `Settings.embed_model`.
        options: `threads`, `low_memory` and `progress`, as in `CSLSIndex`.

    A store that starts empty reports cosines.
    """

    stores_text: bool = False
    _collection: Collection = PrivateAttr()
    _embed_model: Any = PrivateAttr(None)

    def __init__(
        self, reference: Any = None, *, method: Method | None = None, embed_model: Any = None,
        **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(stores_text=False)
        self._collection, self._embed_model = Collection.empty(True, True, **options), embed_model
        self._collection.notes.update(by_position=False, attached=True)
        self.refit(reference, method)

    # LlamaIndex's own would start an empty store, and drop whatever fails to pickle.
    __getstate__, __setstate__ = BaseModel.__getstate__, BaseModel.__setstate__

    @classmethod
    def class_name(cls) -> str:
        return "CSLSVectorStore"

    @classmethod
    def from_faiss(
        cls, store: Any, reference: Any = None, *, method: Method | None = None,
        clicks: Any = None, embed_model: Any = None, **options: Any,
    ) -> Self:  # fmt: skip
        """Copies a FAISS store, which stays as it was.

        Given a VectorStoreIndex over one, it also reads the nodes, as `attach` does, and takes
        the old store's place for good.
        """
        index = store if isinstance(store, VectorStoreIndex) else None
        new = cls(embed_model=embed_model or getattr(index, "_embed_model", None))
        store, reference = index.vector_store if index else store, embedded(reference, new._embed)
        new._collection = taken_over(store, reference, options | {"method": method})
        if index is not None:
            new._learn_nodes(index)
        if clicks is not None:
            new.refit(clicks=clicks)
        if index is not None:  # last, so that a failure leaves the index as it was
            new._serve(index)
            retire(store)
        return new

    def attach(self, index: VectorStoreIndex) -> None:
        """Reads the nodes' ids, documents and metadata, which a FAISS store never had, from the
        index over this store. Filters and deletes need them."""
        if index.vector_store is not self:
            raise ValueError("the index is over another store; pass it to from_faiss instead")
        with self._collection.changing:
            self._learn_nodes(index)
            self._serve(index)

    def _learn_nodes(self, index: VectorStoreIndex) -> None:
        records, node_ids = self._collection.records, index.index_struct.nodes_dict
        if records and records.keys().isdisjoint(node_ids):
            raise ValueError("the index knows none of the store's nodes; load it with its docstore")
        latest = {node_ids[key]: record for key, record in records.items() if key in node_ids}
        nodes = index.docstore.get_nodes(list(latest))
        learnt = [
            latest[node.node_id]._replace(key=node.node_id, metadata=_metadata(node))
            for node in nodes
        ]
        if stale := records.keys() - {record.key for record in latest.values()}:
            for other in index.storage_context.index_store.index_structs():
                if other.index_id != index.index_id and stale & set(
                    getattr(other, "nodes_dict", ())
                ):
                    raise ValueError(
                        f"the store also serves index {other.index_id}; give each its own"
                    )
            log.info("dropping %d vectors whose nodes the index deleted or replaced", len(stale))
            self._collection.delete(stale)
        self._collection.relabel(learnt)
        self._collection.notes.update(by_position=False, attached=True)

    def _serve(self, index: VectorStoreIndex) -> None:
        """An index can delete a node only if the store's id for it is the node's own."""
        struct, context = index.index_struct, index.storage_context
        struct.nodes_dict = {node_id: node_id for node_id in struct.nodes_dict.values()}
        context.index_store.add_index_struct(struct)
        context.add_vector_store(self, "default")
        index._vector_store, self._embed_model = self, self._embed_model or index._embed_model

    def _require_nodes(self, purpose: str) -> None:
        if not self._collection.notes["attached"]:
            raise ValueError(
                f"to {purpose}, the store must know its nodes, which the FAISS store did not; "
                "call store.attach(index) once, or pass the index to from_faiss"
            )

    def refit(
        self, reference: Any = None, method: Method | None = None, *, clicks: Any = None
    ) -> None:
        """What is not given stays. `clicks` is `(queries, node ids)`; queries may be None."""
        if clicks is not None and self._collection.notes["by_position"]:
            self._require_nodes("learn from clicks")
        self._collection.refit(reference, method, clicks, self._embed)

    def _embed(self, text: str) -> list[float]:
        return (self._embed_model or Settings.embed_model).get_query_embedding(text)

    @property
    def client(self) -> CSLSIndex:
        """For `info()` and `compact()`. Add and remove through the store."""
        return self._collection.index

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Replaces the nodes that are there already. Of a repeated id, the last one stays."""
        with self._collection.changing:
            keys = [self._key(node.node_id) for node in nodes]
            latest = dict(zip(keys, nodes, strict=True))
            vectors = [node.get_embedding() for node in latest.values()]
            metadatas = [_metadata(node) for node in latest.values()]
            self._collection.upsert(list(latest), vectors, [""] * len(latest), metadatas)
        return keys

    def _key(self, node_id: str) -> str:
        """A node named "7" must not replace the vector at position 7."""
        is_position = node_id in self._collection.records and not self._is_node(node_id)
        return (
            f"node {node_id}" if is_position and self._collection.notes["by_position"] else node_id
        )

    def _is_node(self, key: str) -> bool:
        return any(record.metadata for record in self._collection.get([key]))

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        """A document's nodes. As in FaissMapVectorStore, a node's own id serves too."""
        collection = self._collection
        with collection.changing:
            found = collection.select(lambda columns: columns[_DOCUMENT].among([ref_doc_id]))
            if not found and not collection.notes["by_position"]:
                found = collection.get([ref_doc_id])
            if not found:
                self._require_nodes("delete a document")
            collection.delete(record.key for record in found)

    def delete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None,
        **delete_kwargs: Any,
    ) -> None:  # fmt: skip
        if node_ids is None and not (filters and filters.filters):
            raise ValueError("pass node_ids or filters; clear() deletes every node")
        collection = self._collection
        with collection.changing:
            keys = set(collection.records if node_ids is None else as_keys(node_ids))
            if collection.notes["by_position"] and not all(map(self._is_node, keys)):
                self._require_nodes("delete a node")
            if filters is not None:
                self._require_nodes("filter")
                keys &= {record.key for record in collection.select(partial(matching, filters))}
            collection.delete(keys)

    def clear(self) -> None:
        with self._collection.changing:
            self._collection.delete(self._collection.records)
            self._collection.notes.update(by_position=False, attached=True)

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        # As in the FAISS stores, node_ids is ignored. as_retriever() fills it with the nodes of
        # that moment, so heeding it would hide every later one from a running app.
        if query.query_embedding is None:
            raise ValueError("the query has no embedding, and this store searches only by vector")
        parts: list[Any] = [query.filters] if query.filters and query.filters.filters else []
        if query.doc_ids is not None:
            parts.append(
                MetadataFilter(key=_DOCUMENT, value=query.doc_ids, operator=FilterOperator.IN)
            )
        where, k, diversity = None, query.similarity_top_k, None
        if parts:
            self._require_nodes("filter")
            where = partial(matching, MetadataFilters(filters=parts))
        if query.mode == "mmr":
            weight = kwargs.get("mmr_threshold", query.mmr_threshold)
            diversity = (
                kwargs.get("mmr_prefetch_k", max(4 * k, 20)),
                0.5 if weight is None else weight,
            )
        found = self._collection.search(query.query_embedding, k, where, None, diversity)
        return VectorStoreQueryResult(
            similarities=[score for _, score in found], ids=[record.key for record, _ in found]
        )

    def persist(self, persist_path: str = _path(DEFAULT_PERSIST_DIR), fs: Any = None) -> None:
        """Writes one file, atomically."""
        if _is_local(fs):
            Path(persist_path).parent.mkdir(parents=True, exist_ok=True)
            self._collection.save(persist_path, "LlamaIndex")
        else:
            self._collection.save(file := io.BytesIO(), "LlamaIndex")
            fs.pipe_file(persist_path, file.getvalue())

    @classmethod
    def from_persist_path(
        cls, persist_path: str, fs: Any = None, *, embed_model: Any = None, **options: Any
    ) -> Self:
        store, local = cls(embed_model=embed_model), _is_local(fs)
        if not (os.path.exists if local else fs.exists)(persist_path):
            raise ValueError(f"No existing store found at {persist_path}.")  # as FAISS's does
        with nullcontext(persist_path) if local else fs.open(persist_path, "rb") as file:
            try:
                store._collection = Collection.load(file, "LlamaIndex", **options)
            except ValueError as error:
                error.add_note("If a FAISS store wrote it, load that and pass it to from_faiss.")
                raise
        return store

    @classmethod
    def from_persist_dir(
        cls, persist_dir: str | os.PathLike[str] = DEFAULT_PERSIST_DIR, fs: Any = None, *,
        namespace: str = "default", **options: Any,
    ) -> Self:  # fmt: skip
        return cls.from_persist_path(_path(persist_dir, namespace), fs, **options)
