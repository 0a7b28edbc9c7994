"""The store's calls, in LangChain's terms."""

from __future__ import annotations

import io
import operator
import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.runnables.config import run_in_executor
from langchain_core.vectorstores import VectorStore

from csls_rerank import CSLSIndex, Method

from ..documents.collection import Collection
from ..documents.hits import vectors_of
from ..documents.indexes import copy_of
from ..documents.queries import embedded
from ..documents.records import Record, as_keys, copied
from .filters import matching

Scored = list[tuple[Document, float]]
Relevance = Callable[[float], float]
_STRATEGIES = ("EUCLIDEAN_DISTANCE", "MAX_INNER_PRODUCT", "COSINE", "DOT_PRODUCT", "JACCARD")


def _document(record: Record) -> Document:
    return Document(record.text, id=record.key, metadata=copied(record.metadata))


def _documents(scored: Scored) -> list[Document]:
    return [document for document, _ in scored]


def _records(store: Any) -> list[Record]:
    if not hasattr(store, "index_to_docstore_id"):
        raise TypeError(f"expected LangChain's FAISS store, got {type(store).__name__}")
    records = []
    for id, key in store.index_to_docstore_id.items():
        if not isinstance(found := store.docstore.search(key), Document):
            raise ValueError(f"the store has a vector for {key!r}, but its docstore lacks that id")
        records.append(Record(int(id), str(key), found.page_content, copied(found.metadata)))
    return records


def _strategy_name(strategy: Any) -> str:
    if (name := getattr(strategy, "value", strategy)) not in _STRATEGIES:
        raise ValueError(f"distance_strategy must be one of {_STRATEGIES}, got {strategy!r}")
    return name


class _Function(Embeddings):
    """The FAISS store also takes a plain function."""

    def __init__(self, function: Callable[[str], list[float]]) -> None:
        self.function = function

    def embed_query(self, text: str) -> list[float]:
        return self.function(text)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [self.function(text) for text in texts]


def _as_embeddings(embedding: Any) -> Embeddings:
    return embedding if hasattr(embedding, "embed_query") else _Function(embedding)


class CSLSVectorStore(VectorStore):
    """Orders hits by the corrected score, and reports the score that FAISS would for each.

    Args:
        reference: a sample of queries, as texts or vectors. Without one, it ranks by cosine.
        distance_strategy, normalize_L2, relevance_score_fn: as in the FAISS store.
        options: `threads`, `low_memory` and `progress`, as in `CSLSIndex`.
    """

    def __init__(
        self, embedding: Any, reference: Any = None, *, method: Method | None = None,
        distance_strategy: Any = "EUCLIDEAN_DISTANCE", normalize_L2: bool = False,
        relevance_score_fn: Relevance | None = None, **options: Any,
    ) -> None:  # fmt: skip
        strategy = _strategy_name(distance_strategy)
        collection = Collection.empty(strategy == "MAX_INNER_PRODUCT", normalize_L2, **options)
        collection.notes["distance_strategy"] = strategy
        self._adopt(collection, embedding, relevance_score_fn).refit(reference, method)

    def _adopt(self, collection: Collection, embedding: Any, relevance: Relevance | None) -> Self:
        self._collection, self.override_relevance_score_fn = collection, relevance
        self.embedding_function = _as_embeddings(embedding)
        return self

    @classmethod
    def from_faiss(
        cls, store: Any, reference: Any = None, *, method: Method | None = None,
        clicks: Any = None, **options: Any,
    ) -> Self:  # fmt: skip
        """Copies the store's index, documents and settings. The old store stays as it was."""
        records, embedding = _records(store), _as_embeddings(store.embedding_function)
        collection = Collection.around(
            copy_of(store.index), records, store._normalize_L2,
            embedded(reference, embedding.embed_query), method=method, **options,
        )  # fmt: skip
        collection.notes["distance_strategy"] = _strategy_name(store.distance_strategy)
        new = cls.__new__(cls)._adopt(collection, embedding, store.override_relevance_score_fn)
        if clicks is not None:
            new.refit(clicks=clicks)
        return new

    @classmethod
    def from_texts(
        cls, texts: Iterable[str], embedding: Embeddings, metadatas: Any = None, *,
        ids: Any = None, **kwargs: Any,
    ) -> Self:  # fmt: skip
        store = cls(embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    def from_embeddings(
        cls, text_embeddings: Iterable[tuple[str, Any]], embedding: Embeddings,
        metadatas: Any = None, ids: Any = None, **kwargs: Any,
    ) -> Self:  # fmt: skip
        store = cls(embedding, **kwargs)
        store.add_embeddings(text_embeddings, metadatas, ids)
        return store

    def refit(
        self, reference: Any = None, method: Method | None = None, *, clicks: Any = None
    ) -> None:
        """What is not given stays. `clicks` is `(queries, document ids)`; queries may be None."""
        self._collection.refit(reference, method, clicks, self.embeddings.embed_query)

    @property
    def embeddings(self) -> Embeddings:
        return self.embedding_function

    @property
    def index(self) -> CSLSIndex:
        """For `info()` and `compact()`. Add and remove through the store."""
        return self._collection.index

    @property
    def ids(self) -> list[str]:
        return list(self._collection.records)

    def add_embeddings(
        self, text_embeddings: Iterable[tuple[str, Any]], metadatas: Any = None, ids: Any = None,
        **kwargs: Any,
    ) -> list[str]:  # fmt: skip
        """Replaces the documents whose ids are there already."""
        pairs = list(text_embeddings)
        texts, vectors = [text for text, _ in pairs], [vector for _, vector in pairs]
        if odd := [text for text in texts if not isinstance(text, str)]:
            raise TypeError(f"texts must be strings, got {odd[0]!r:.60}")
        metadatas = [dict(m or {}) for m in _listed(metadatas)] or [{}] * len(texts)
        given = _listed(ids) or [None] * len(texts)
        keys = as_keys(uuid.uuid4() if id is None else id for id in given)
        self._collection.upsert(keys, vectors, texts, metadatas)
        return keys

    def add_texts(
        self, texts: Iterable[str], metadatas: Any = None, ids: Any = None, **kwargs: Any
    ) -> list[str]:
        texts = _listed(texts)
        vectors = self.embeddings.embed_documents(texts) if texts else []
        return self.add_embeddings(zip(texts, vectors, strict=True), metadatas, ids)

    async def aadd_texts(
        self, texts: Iterable[str], metadatas: Any = None, ids: Any = None, **kwargs: Any
    ) -> list[str]:
        texts = _listed(texts)
        vectors = await self.embeddings.aembed_documents(texts) if texts else []
        pairs = zip(texts, vectors, strict=True)
        return await run_in_executor(None, self.add_embeddings, pairs, metadatas, ids)

    def merge_from(self, target: Any) -> None:
        """Adds the documents of another store of this kind, or of a FAISS store."""
        ours = target if isinstance(target, CSLSVectorStore) else self.from_faiss(target)
        with ours._collection.changing:
            records = list(ours._collection.records.values())
            vectors = vectors_of(records, ours.index)
        pairs = zip((record.text for record in records), vectors, strict=True)
        self.add_embeddings(pairs, [r.metadata for r in records], [r.key for r in records])

    def delete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        if ids is None:
            raise ValueError("No ids provided to delete.")
        self._collection.delete(as_keys(ids))
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return [_document(record) for record in self._collection.get(as_keys(ids))]

    def _search(self, vector: Any, k: int, filter: Any, diversity: Any = None) -> Scored:
        keep = filter if callable(filter) else None
        where = None if filter is None or keep else partial(matching, filter)
        found = self._collection.search(vector, k, where, keep, diversity)
        return [(_document(record), score) for record, score in found]

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, filter: Any = None, fetch_k: int = 20,
        *, score_threshold: float | None = None, **kwargs: Any,
    ) -> Scored:  # fmt: skip
        """`fetch_k` is not needed: a filter gives `k` hits whenever `k` documents pass it."""
        scored = self._search(embedding, k, filter)
        if score_threshold is None:
            return scored
        passes = operator.ge if self._collection.settings.inner_product else operator.le
        return [pair for pair in scored if passes(pair[1], score_threshold)]

    def max_marginal_relevance_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5,
        filter: Any = None, **kwargs: Any,
    ) -> Scored:  # fmt: skip
        return self._search(embedding, k, filter, (fetch_k, lambda_mult))

    def _select_relevance_score_fn(self) -> Relevance:
        if self.override_relevance_score_fn is not None:
            return self.override_relevance_score_fn
        if self._collection.settings.inner_product:  # LangChain's own gives the best match 0
            return lambda product: min(max(product, 0.0), 1.0)
        if self._collection.notes["distance_strategy"] == "COSINE":
            return self._cosine_relevance_score_fn
        return self._euclidean_relevance_score_fn

    def save_local(self, folder_path: str | os.PathLike[str], index_name: str = "index") -> None:
        """Writes one file, `index.csls`, atomically."""
        Path(folder_path).mkdir(parents=True, exist_ok=True)
        self._collection.save(os.path.join(folder_path, f"{index_name}.csls"), "LangChain")

    @classmethod
    def load_local(
        cls, folder_path: str | os.PathLike[str], embeddings: Embeddings,
        index_name: str = "index", **kwargs: Any,
    ) -> Self:  # fmt: skip
        """Takes `relevance_score_fn`, which a file cannot hold, and `threads`."""
        path = Path(folder_path, f"{index_name}.csls")
        if not path.exists() and path.with_suffix(".faiss").exists():
            raise FileNotFoundError(
                f"{folder_path} holds a FAISS store and no {path.name}; open it with "
                "FAISS.load_local, and pass that to CSLSVectorStore.from_faiss"
            )
        return cls._load(str(path), embeddings, **kwargs)

    def serialize_to_bytes(self) -> bytes:
        self._collection.save(file := io.BytesIO(), "LangChain")
        return file.getvalue()

    @classmethod
    def deserialize_from_bytes(
        cls, serialized: bytes, embeddings: Embeddings, **kwargs: Any
    ) -> Self:
        return cls._load(io.BytesIO(serialized), embeddings, **kwargs)

    @classmethod
    def _load(
        cls, file: str | IO[bytes], embeddings: Embeddings, *,
        relevance_score_fn: Relevance | None = None, **options: Any,
    ) -> Self:  # fmt: skip
        for name in ("allow_dangerous_deserialization", "distance_strategy", "normalize_L2"):
            options.pop(name, None)  # the FAISS store needs them; our file holds what matters
        collection = Collection.load(file, "LangChain", **options)
        return cls.__new__(cls)._adopt(collection, embeddings, relevance_score_fn)

    # The rest are the same two searches: from a text, without the scores, or awaited.

    def similarity_search_with_score(self, query: str, *args: Any, **kwargs: Any) -> Scored:
        vector = self.embeddings.embed_query(query)
        return self.similarity_search_with_score_by_vector(vector, *args, **kwargs)

    def similarity_search(self, query: str, *args: Any, **kwargs: Any) -> list[Document]:
        return _documents(self.similarity_search_with_score(query, *args, **kwargs))

    def similarity_search_by_vector(self, *args: Any, **kwargs: Any) -> list[Document]:
        return _documents(self.similarity_search_with_score_by_vector(*args, **kwargs))

    async def asimilarity_search_with_score_by_vector(self, *args: Any, **kwargs: Any) -> Scored:
        search = self.similarity_search_with_score_by_vector
        return await run_in_executor(None, search, *args, **kwargs)

    async def asimilarity_search_with_score(self, query: str, *args: Any, **kwargs: Any) -> Scored:
        vector = await self.embeddings.aembed_query(query)
        return await self.asimilarity_search_with_score_by_vector(vector, *args, **kwargs)

    async def asimilarity_search(self, query: str, *args: Any, **kwargs: Any) -> list[Document]:
        return _documents(await self.asimilarity_search_with_score(query, *args, **kwargs))

    def max_marginal_relevance_search_by_vector(self, *args: Any, **kwargs: Any) -> list[Document]:
        return _documents(self.max_marginal_relevance_search_with_score_by_vector(*args, **kwargs))

    def max_marginal_relevance_search(
        self, query: str, *args: Any, **kwargs: Any
    ) -> list[Document]:
        vector = self.embeddings.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(vector, *args, **kwargs)

    async def amax_marginal_relevance_search_with_score_by_vector(
        self, *args: Any, **kwargs: Any
    ) -> Scored:
        search = self.max_marginal_relevance_search_with_score_by_vector
        return await run_in_executor(None, search, *args, **kwargs)

    async def amax_marginal_relevance_search(
        self, query: str, *args: Any, **kwargs: Any
    ) -> list[Document]:
        vector = await self.embeddings.aembed_query(query)
        return await self.amax_marginal_relevance_search_by_vector(vector, *args, **kwargs)


def _listed(values: Any) -> list[Any]:
    if isinstance(values, str):
        raise TypeError(f"expected a list, got the string {values!r:.60}")
    return [] if values is None else list(values)
