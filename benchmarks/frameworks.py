"""Times each framework's CSLSVectorStore beside the FAISS store that it replaces."""

from __future__ import annotations

import gc
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import faiss
import numpy as np

Call = Callable[[Any, int], Any]  # of a store and the round
Row = tuple[str, float, float]
K, QUERIES, ADDED = 4, 200, 100


def _seconds(call: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def _race(stores: tuple[Any, Any], calls: dict[str, tuple[Call, int]]) -> Iterator[Row]:
    """The median over rounds, after one that warms up. The stores take turns, so that each
    evicts the other's vectors from the cache, as the rest of an app would."""
    gc.collect()
    for name, (call, rounds) in calls.items():
        times = [[_seconds(call, store, n) for store in stores] for n in range(rounds + 1)]
        old, new = map(statistics.median, zip(*times[1:], strict=True))
        yield name, old, new


def _taking_over(kind: Any, old: Any, reference: np.ndarray) -> Any:
    start = time.perf_counter()
    new = kind.from_faiss(old, reference)
    click.echo(f"`from_faiss` took {time.perf_counter() - start:.1f} s.\n")
    return new


def langchain(engine: Any, queries: list[Any], reference: np.ndarray, folder: str) -> Iterator[Row]:
    from langchain_community.docstore.in_memory import InMemoryDocstore
    from langchain_community.vectorstores import FAISS
    from langchain_core.documents import Document
    from langchain_core.embeddings import FakeEmbeddings

    from csls_rerank.integrations.langchain import CSLSVectorStore

    keys, unused = [f"doc-{n}" for n in range(engine.ntotal)], FakeEmbeddings(size=engine.d)
    documents = {
        key: Document(f"The text of {key}. " * 10, id=key, metadata={"n": n, "group": n % 100})
        for n, key in enumerate(keys)
    }
    old = FAISS(unused, engine, InMemoryDocstore(documents), dict(enumerate(keys)))
    new, half = _taking_over(CSLSVectorStore, old, reference), len(keys) // 2

    def search(filter: Callable[[int], Any]) -> tuple[Call, int]:
        return lambda s, n: s.similarity_search_with_score_by_vector(queries[n], K, filter(n)), 40

    def add(count: int) -> tuple[Call, int]:
        return lambda s, n: s.add_embeddings(("text", row) for row in queries[n : n + count]), 5

    calls = {
        "Search": search(lambda n: None),
        "Search, filter passing 1%": search(lambda n: {"group": n}),
        "Search, filter passing 50%": search(lambda n: {"n": {"$lt": half + n}}),
        "Search, function passing 1%": search(lambda n: lambda fields: fields["group"] == n),
        "MMR": (lambda s, n: s.max_marginal_relevance_search_by_vector(queries[n], K), 40),
        "Add 1": add(1),
        f"Add {ADDED}": add(ADDED),
        "Delete 1": (lambda s, n: s.delete([keys[half + n]]), 5),
        "Save": (lambda s, n: s.save_local(folder), 1),
        "Load": (
            lambda s, n: s.load_local(folder, unused, allow_dangerous_deserialization=True),
            1,
        ),
    }
    return _race((old, new), calls)


def llama_index(
    engine: Any, queries: list[Any], reference: np.ndarray, folder: str
) -> Iterator[Row]:
    """Its FAISS store has no filters, MMR or delete."""
    from llama_index.core import MockEmbedding, StorageContext, VectorStoreIndex
    from llama_index.core.data_structs import IndexDict
    from llama_index.core.schema import QueryBundle, TextNode
    from llama_index.core.storage.docstore import SimpleDocumentStore
    from llama_index.core.storage.docstore.utils import doc_to_json
    from llama_index.core.vector_stores import VectorStoreQuery
    from llama_index.vector_stores.faiss import FaissVectorStore

    from csls_rerank.integrations.llama_index import CSLSVectorStore

    old = FaissVectorStore(engine)
    new = _taking_over(CSLSVectorStore, old, reference)
    node_ids = {str(n): f"node-{n}" for n in range(engine.ntotal)}
    node = doc_to_json(TextNode(text="The text of a node. " * 10))
    stored = {id: node | {"__data__": node["__data__"] | {"id_": id}} for id in node_ids.values()}
    docstore = SimpleDocumentStore.from_dict({"docstore/data": stored})
    retrievers = {
        type(store): VectorStoreIndex(
            index_struct=IndexDict(nodes_dict=node_ids),
            storage_context=StorageContext.from_defaults(docstore, vector_store=store),
            embed_model=MockEmbedding(engine.d),
        ).as_retriever(similarity_top_k=K)
        for store in (old, new)
    }

    def retrieve(store: Any, n: int) -> Any:
        return retrievers[type(store)].retrieve(QueryBundle("", embedding=queries[n]))

    def add(count: int) -> tuple[Call, int]:
        nodes = [[TextNode(embedding=row) for row in queries[n : n + count]] for n in range(6)]
        return lambda s, n: s.add(nodes[n]), 5

    calls = {
        "Search": (lambda s, n: s.query(VectorStoreQuery(queries[n], K)), 40),
        "Search through a retriever": (retrieve, 40),
        "Add 1": add(1),
        f"Add {ADDED}": add(ADDED),
        "Save": (lambda s, n: s.persist(f"{folder}/{type(s).__name__}"), 1),
        "Load": (lambda s, n: s.from_persist_path(f"{folder}/{type(s).__name__}"), 1),
    }
    return _race((old, new), calls)


FRAMEWORKS = {"langchain": langchain, "llama-index": llama_index}
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.argument("framework", type=click.Choice(list(FRAMEWORKS)))
@click.argument("stored", type=_FILE)
@click.argument("queries", type=_FILE)
@click.option("--size", default=100_000, show_default=True, help="The most stored vectors used.")
@click.option("--reference", default=5000, show_default=True, help="Reference queries used.")
def main(framework: str, stored: Path, queries: Path, size: int, reference: int) -> None:
    vectors, log = np.load(stored, "r")[:size], np.load(queries, "r")[: QUERIES + reference]
    if len(log) < 2 * QUERIES:
        raise click.UsageError(f"needs {2 * QUERIES} or more queries")
    engine = faiss.IndexFlatL2(vectors.shape[1])
    engine.add(vectors)
    with tempfile.TemporaryDirectory() as folder:
        rows = FRAMEWORKS[framework](engine, log[:QUERIES].tolist(), log[QUERIES:], folder)
        click.echo("| Call | FAISS store, ms | Ours, ms | Speed-up |\n|---|--:|--:|--:|")
        for name, old, new in rows:
            click.echo(f"| {name} | {old * 1e3:,.2f} | {new * 1e3:,.2f} | {old / new:.2g}x |")


if __name__ == "__main__":
    main()
