"""An application's own use of each store, behind one set of names."""

from contextlib import contextmanager

import numpy as np
import pytest
from postgres import new_database


class QdrantApp:
    def __init__(self, client):
        self.client, self.models = client, pytest.importorskip("qdrant_client.models")

    def create(self, vectors, ids=None, metric="cosine"):
        distance = {"cosine": "Cosine", "ip": "Dot", "l2": "Euclid", "l1": "Manhattan"}[metric]
        settings = self.models.VectorParams(size=vectors.shape[1], distance=distance)
        self.client.create_collection("items", settings)
        self.put(vectors, range(len(vectors)) if ids is None else ids)

    def put(self, vectors, ids):
        payloads = [{"shelf": row % 10} for row in range(len(vectors))]
        if payloads:
            batch = self.models.Batch(ids=list(ids), vectors=vectors.tolist(), payloads=payloads)
            self.client.upsert("items", batch)

    def change(self, id_, vector):
        point = self.models.PointVectors(id=id_, vector=vector.tolist())
        self.client.update_vectors("items", [point])

    def delete(self, id_):
        self.client.delete("items", [id_])

    def open(self, **options):
        from csls_rerank.integrations.qdrant import CSLSCollection

        return CSLSCollection(self.client, "items", **options)

    def on_shelf(self, shelf):
        condition = self.models.FieldCondition(key="shelf", match={"value": shelf})
        return {"query_filter": self.models.Filter(must=[condition])}


class PostgresApp:
    def __init__(self, connection):
        self.connection = connection

    def create(self, vectors, ids=None, metric="cosine", key=None, kind="vector", method="hnsw"):
        key = key or ("uuid" if ids is not None and isinstance(ids[0], str) else "bigint")
        column = f"embedding {kind}({vectors.shape[1]})"
        self.connection.execute(f"CREATE TABLE items (id {key} PRIMARY KEY, shelf int, {column})")
        self.put(vectors, range(len(vectors)) if ids is None else ids)
        if method:
            operators = f"{kind}_{metric}_ops"
            self.connection.execute(
                f"CREATE INDEX near ON items USING {method} (embedding {operators})"
            )

    def put(self, vectors, ids):
        with self.connection.cursor().copy("COPY items FROM STDIN") as copy:
            for row, (id_, vector) in enumerate(zip(ids, vectors, strict=True)):
                copy.write_row([id_, row % 10, str(vector.tolist())])

    def change(self, id_, vector):
        self.connection.execute(
            "UPDATE items SET embedding = %s WHERE id = %s", [str(vector.tolist()), id_]
        )

    def delete(self, id_):
        self.connection.execute("DELETE FROM items WHERE id = %s", [id_])

    def open(self, **options):
        from csls_rerank.integrations.pgvector import CSLSTable

        return CSLSTable(self.connection, "items", **options)

    def on_shelf(self, shelf):
        return {"where": {"shelf": shelf}}


@contextmanager
def qdrant_app():
    client = pytest.importorskip("qdrant_client").QdrantClient(":memory:")
    yield QdrantApp(client)
    client.close()


@contextmanager
def postgres_app():
    with new_database() as address:
        import psycopg

        with psycopg.connect(address, autocommit=True) as connection:
            yield PostgresApp(connection)


def assert_best(hits, expected, ids=None, k=10, tolerance=1e-5):
    """The hits are the top k of one query's dense scores, ties allowed."""
    columns = {str(id_): i for i, id_ in enumerate(range(len(expected)) if ids is None else ids)}
    own = expected[[columns[str(hit.id)] for hit in hits]]
    assert len({hit.id for hit in hits}) == len(hits) == min(k, len(expected))
    np.testing.assert_allclose([hit.score for hit in hits], own, atol=tolerance, rtol=0)
    np.testing.assert_allclose(own, np.sort(expected)[::-1][:k], atol=tolerance, rtol=0)
