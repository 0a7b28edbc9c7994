"""Times a corrected search beside the store's own, at the same depth.

python -m benchmarks.stores pgvector|qdrant|qdrant-edge STORED.npy QUERIES.npy

pgvector makes and drops the schema csls_benchmark in the database that the PG* variables name.
qdrant uses the client's local mode. qdrant-edge runs the same formula on the server's own engine,
from the qdrant-edge-py package, and so leaves out the client and the network.
"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
import numpy as np

from csls_rerank import Correction

K = 10
Searches = dict[str, Callable[[np.ndarray], Any]]  # the first is the baseline


@contextmanager
def pgvector(stored: np.ndarray, correction: Correction, depth: int) -> Iterator[Searches]:
    import psycopg
    from pgvector.psycopg import register_vector
    from psycopg import sql

    from csls_rerank.integrations.pgvector import CSLSTable

    with psycopg.connect(autocommit=True) as connection:
        run = connection.execute
        run("CREATE EXTENSION IF NOT EXISTS vector")
        register_vector(connection)  # binary parameters, its fastest way
        run("CREATE SCHEMA csls_benchmark")
        try:
            run("SET search_path = csls_benchmark, public; SET maintenance_work_mem = '1GB'")
            create = sql.SQL("CREATE TABLE items (id bigint PRIMARY KEY, embedding vector({}))")
            run(create.format(stored.shape[1]))
            with connection.cursor().copy("COPY items FROM STDIN (FORMAT binary)") as copy:
                copy.set_types(["int8", "vector"])
                for row in enumerate(stored):
                    copy.write_row(row)
            run("CREATE INDEX ON items USING hnsw (embedding vector_cosine_ops)")
            table = CSLSTable(connection, "items")
            table.fill(correction)
            run("VACUUM ANALYZE items, items_embedding_csls")
            run(sql.SQL("SET hnsw.ef_search = {}").format(depth))
            if "Index Scan using items_embedding_idx" not in table.explain(stored[0]):
                raise click.ClickException("too few vectors: the planner does not use the index")

            def own(limit: int) -> Callable[[np.ndarray], Any]:
                nearest = sql.SQL("SELECT id, embedding <=> %s FROM items ORDER BY 2 LIMIT {}")
                text = nearest.format(limit).as_string()
                return lambda query: run(text, [query]).fetchall()

            yield _searches(own, table.search, depth)
        finally:
            run("DROP SCHEMA csls_benchmark CASCADE")


@contextmanager
def qdrant(stored: np.ndarray, correction: Correction, depth: int) -> Iterator[Searches]:
    from qdrant_client import QdrantClient, models

    from csls_rerank.integrations.qdrant import CSLSCollection

    client = QdrantClient(":memory:")
    settings = models.VectorParams(size=stored.shape[1], distance=models.Distance.COSINE)
    client.create_collection("items", settings)
    client.upload_collection("items", stored, ids=range(len(stored)))
    collection = CSLSCollection(client, "items")
    collection.fill(correction)

    def own(limit: int) -> Callable[[np.ndarray], Any]:
        return lambda query: client.query_points("items", query, limit=limit)

    yield _searches(own, collection.search, depth)


@contextmanager
def qdrant_edge(stored: np.ndarray, correction: Correction, depth: int) -> Iterator[Searches]:
    import qdrant_edge as edge

    boosts = (-correction.penalties(stored, range(len(stored)))).tolist()
    terms = [edge.Expression.Variable(name) for name in ("$score", "$score", "csls.fit")]
    formula = edge.Formula(edge.Expression.Sum(terms), {"csls.fit": -correction.typical_penalty})
    with tempfile.TemporaryDirectory() as folder:
        settings = edge.EdgeVectorParams(stored.shape[1], edge.Distance.Cosine)
        shard = edge.EdgeShard.create(folder, edge.EdgeConfig(settings))
        points = [
            edge.Point(i, row.tolist(), {"csls": {"fit": boosts[i], "fit_checksum": 0.5}})
            for i, row in enumerate(stored)
        ]
        shard.update(edge.UpdateOperation.upsert_points(points))
        shard.optimize()
        beam = edge.SearchParams(hnsw_ef=depth)

        def own(limit: int) -> Callable[[np.ndarray], Any]:
            def search(query: np.ndarray) -> Any:
                nearest = edge.Query.Nearest(query.tolist())
                return shard.query(
                    edge.QueryRequest(limit, query=nearest, params=beam, with_payload=True)
                )

            return search

        def corrected(query: np.ndarray) -> Any:
            nearest = edge.Query.Nearest(correction.queries(query)[0].tolist())
            prefetches = [edge.Prefetch(depth, nearest, params=beam)]
            return shard.query(
                edge.QueryRequest(K, query=formula, prefetches=prefetches, with_payload=True)
            )

        yield {f"own, {depth} results": own(depth), f"own, {K} results": own(K), "ours": corrected}
        shard.close()


def _searches(own: Callable[[int], Any], search: Callable[..., Any], depth: int) -> Searches:
    return {
        f"own, {depth} results": own(depth),
        f"own, {K} results": own(K),
        "ours": lambda query: search(query, K, candidates=depth),
        "ours, cosines": lambda query: search(query, K, candidates=depth, scores="cosine"),
    }


def race(searches: Searches, queries: np.ndarray) -> dict[str, float]:
    """Median seconds. They take turns, each on another query, so that none warms the next one's."""
    times: dict[str, list[float]] = {name: [] for name in searches}
    for turn in range(len(queries)):
        for place, (name, search) in enumerate(searches.items()):
            query = queries[(turn + place * len(queries) // len(searches)) % len(queries)]
            start = time.perf_counter()
            search(query)
            times[name].append(time.perf_counter() - start)
    return {name: float(np.median(values)) for name, values in times.items()}


def report(medians: dict[str, float]) -> None:
    baseline = next(iter(medians.values()))
    for name, seconds in medians.items():
        click.echo(f"{name:20} {seconds * 1e3:8.3f} ms {seconds / baseline - 1:+6.0%}")


STORES = {"pgvector": pgvector, "qdrant": qdrant, "qdrant-edge": qdrant_edge}


@click.command(help=__doc__)
@click.argument("store", type=click.Choice(list(STORES)))
@click.argument("stored", type=click.Path(exists=True))
@click.argument("queries", type=click.Path(exists=True))
@click.option("--rows", default=20_000, show_default=True, help="Stored vectors to use.")
@click.option("--searches", default=300, show_default=True, help="The next 5,000 are the log.")
@click.option("--depth", default=100, show_default=True)
def main(store: str, stored: str, queries: str, rows: int, searches: int, depth: int) -> None:
    vectors, asked = np.load(stored)[:rows], np.load(queries)
    correction = Correction.fit(vectors, asked[searches : searches + 5000])
    with STORES[store](vectors, correction, depth) as contestants:
        race(contestants, asked[:20])  # warms up
        report(race(contestants, asked[:searches]))


if __name__ == "__main__":
    main()
