import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from engines import clustered
from stores import assert_best, postgres_app

from csls_rerank import CSLS, Correction

psycopg = pytest.importorskip("psycopg")
CSLSTable = pytest.importorskip("csls_rerank.integrations.pgvector").CSLSTable
sql, IDLE = psycopg.sql, psycopg.pq.TransactionStatus.IDLE

STORED, LOG, QUERY = clustered(120, 1), clustered(80, 2, shift=1), clustered(1, 3)[0]
EXPECTED = 2 * oracle.cosines([QUERY], STORED)[0] - oracle.csls_penalties(STORED, LOG)
SETTINGS = "SELECT name, setting FROM pg_settings WHERE name ~ '^(hnsw|ivfflat)' ORDER BY 1"


@pytest.fixture
def app():
    with postgres_app() as app:
        yield app


def filled(table):
    table.fill(LOG, method=CSLS())
    return table


def connect(app, **options):
    info = app.connection.info
    return psycopg.connect(info.dsn, password=info.password, **options)


def test_every_kind_of_index_serves_the_inner_query(app):
    app.create(clustered(1300, 1), method=None)
    table = filled(app.open())
    app.connection.execute(
        "SET enable_seqscan = off"
    )  # the planner's choice varies with its sample
    for index in (
        "hnsw (embedding vector_cosine_ops)",
        "hnsw (embedding vector_ip_ops)",
        "hnsw (embedding vector_l2_ops)",
        "hnsw ((embedding::halfvec(32)) halfvec_cosine_ops)",
        "ivfflat (embedding vector_cosine_ops)",
    ):
        exact = {hit.id: hit.score for hit in table.search(QUERY, 1300, candidates=1300)}
        app.connection.execute(f"CREATE INDEX near ON items USING {index}")
        indexed = app.open(correction=table.correction)
        # It yields the whole depth: past ef_search, past the first list, and under a filter.
        for depth, where in ((200, None), (1100, None), (100, {"shelf": 3})):
            plan = indexed.explain(QUERY, candidates=depth, where=where)
            assert re.search(rf"Index Scan using near .*actual.* rows={depth}\b", plan), plan
        for hit in indexed.search(QUERY):
            assert hit.score == pytest.approx(exact[hit.id], abs=2e-3)
        app.connection.execute("DROP INDEX near")


def test_the_planner_chooses_the_index_for_vectors_stored_out_of_line(app):
    stored = clustered(2000, 1, d=520)
    app.create(stored, method=None)
    app.connection.execute(
        """CREATE INDEX near ON items USING hnsw (embedding vector_cosine_ops)
        WITH (m = 8, ef_construction = 16); ANALYZE items"""
    )
    (table := app.open()).fill(stored[:20], method=CSLS())
    assert "Index Scan using near" in table.explain(stored[0])


def test_row_security_holds_and_does_not_thin_out_the_candidates(app):
    app.create(clustered(1300, 1))
    correction = filled(app.open()).correction
    app.connection.execute(
        """ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON items USING (shelf = 3);
        SET enable_seqscan = off; SET ROLE pg_read_all_data"""
    )
    table = app.open(correction=correction)
    assert "Index Scan using near" in table.explain(QUERY)
    assert [hit.id % 10 for hit in table.search(QUERY, 50)] == [3] * 50


def test_the_beam_is_as_wide_as_the_depth(app):
    app.create(STORED)
    table = filled(app.open())
    beam = sql.SQL("current_setting('hnsw.ef_search') = shelf::text || '00'")
    assert {hit.id % 10 for hit in table.search(QUERY, where=beam, candidates=300)} == {3}
    app.connection.execute("SET hnsw.ef_search = 500")
    assert {hit.id % 10 for hit in table.search(QUERY, where=beam, candidates=300)} == {5}


def test_rows_transactions_and_settings_stay_as_they_were(app):
    app.create(STORED)
    versions = "SELECT xmin::text, ctid::text, items::text FROM items"
    before = app.connection.execute(versions).fetchall()
    with connect(app, row_factory=psycopg.rows.dict_row) as connection:
        table = filled(CSLSTable(connection, "items"))
        assert_best(table.search(QUERY), EXPECTED)
        assert (connection.info.transaction_status, connection.autocommit) == (IDLE, False)
        assert app.open(correction=table.correction).fill() == 0  # it was committed
        assert app.connection.execute(versions).fetchall() == before

        connection.execute("SET hnsw.ef_search = 17")
        connection.commit()
        connection.execute("SET LOCAL hnsw.iterative_scan = strict_order")
        connection.execute("INSERT INTO items VALUES (500, 0, %s)", [str(QUERY.tolist())])
        settings = connection.execute(SETTINGS).fetchall()
        assert table.fill() == 1
        for _ in range(12):  # psycopg prepares the statement, and the server keeps a plan
            assert table.search(QUERY)[0].id == 500
            assert table.search(QUERY, where={"shelf": 77}) == []
            assert connection.execute(SETTINGS).fetchall() == settings
        connection.rollback()
        assert_best(table.search(QUERY), EXPECTED)
        assert connection.execute("SHOW hnsw.ef_search").fetchone() == {"hnsw.ef_search": "17"}


def test_a_search_is_one_round_trip_on_a_new_read_only_connection(app, tmp_path):
    app.create(STORED)
    correction = filled(app.open()).correction
    with connect(app, options="-c default_transaction_read_only=on") as connection:
        table = CSLSTable(connection, "items", correction=correction)
        with (tmp_path / "trace").open("w") as trace:
            connection.pgconn.trace(trace.fileno())
            assert_best(table.search(QUERY), EXPECTED)
            connection.pgconn.untrace()
        assert (tmp_path / "trace").read_text(errors="replace").count("ReadyForQuery") == 1
        with pytest.raises(psycopg.errors.UndefinedColumn):
            table.search(QUERY, where=sql.SQL("absent > 0"))
        assert (connection.info.transaction_status, connection.autocommit) == (IDLE, False)


def test_odd_names_and_values_stay_names_and_values(app):
    odd = ("My %s. Schema", 'it"ems; {0} %(a)s ' + "é" * 22, "k'ey %", "distance", "score")
    schema, name, key, column, other = map(sql.Identifier, odd)
    ids = [f"{row}'); -- \\ %s {{\"ü,}}" for row in range(118)] + ["NULL", ""]
    app.create(STORED, ids, key='text COLLATE "C"', kind="halfvec")
    for statement in (
        "CREATE SCHEMA {schema}",
        "ALTER TABLE items RENAME id TO {key}",
        "ALTER TABLE items RENAME embedding TO {column}",
        "ALTER TABLE items RENAME shelf TO {other}",
        "ALTER TABLE items RENAME TO {name}",
        "ALTER TABLE {name} SET SCHEMA {schema}",
        "CREATE SCHEMA extensions",
        "ALTER EXTENSION vector SET SCHEMA extensions",
    ):
        parts = {"schema": schema, "name": name, "key": key, "column": column, "other": other}
        app.connection.execute(sql.SQL(statement).format(**parts))
    table = filled(CSLSTable(app.connection, odd[1], schema=odd[0]))
    table.prune()
    assert table.fill(ids=ids) == 0
    assert_best(table.search(QUERY, 120), EXPECTED, ids, k=120, tolerance=2e-3)
    (hit,) = table.search(QUERY, where={odd[2]: ids[13]}, columns=odd[2::2], scores="cosine")
    assert hit.row == {odd[2]: ids[13], "score": 3}
    assert hit.score == pytest.approx(STORED[13] @ QUERY, abs=2e-3)


def test_filters(app):
    app.create(STORED)
    app.connection.execute("UPDATE items SET shelf = NULL WHERE shelf = 9")
    table, ids = filled(app.open()), np.arange(120)
    for shelves, where, params in (
        ([1, 2], {"shelf": [1, 2]}, None),
        ([1, 2], {"shelf": np.array([1, 2])}, None),
        ([9], {"shelf": None}, None),
        ([], {"shelf": []}, None),
        ([1, 2], sql.SQL("shelf = %s OR items.shelf = %s -- a remark"), (1, 2)),
        ([0, 1], sql.SQL("shelf < %(most)s"), {"most": 2}),
        ([4], sql.SQL("id::text LIKE {}").format("%4"), None),
    ):
        kept = ids[np.isin(ids % 10, shelves)]
        hits = table.search(QUERY, where=where, params=params)
        assert_best(hits, EXPECTED[kept], kept)
        by_cosine = table.search(QUERY, where=where, params=params, scores="cosine")
        assert [hit.id for hit in by_cosine] == [hit.id for hit in hits]
    with pytest.raises(TypeError, match=r"sql\.SQL"):
        table.search(QUERY, where="shelf = 1")
    with pytest.raises(ValueError, match="no column 'rack'"):
        table.search(QUERY, where={"rack": 1})


def test_rows_without_a_vector_or_a_width_and_keys_that_repeat(app, monkeypatch):
    app.create(STORED, method=None)
    app.connection.execute("ALTER TABLE items ALTER embedding TYPE vector, ADD spare vector")
    app.connection.execute("INSERT INTO items VALUES (500, 0, NULL)")
    for cause, options in {
        "column='embedding' or column='spare'": {},
        "no vector or halfvec column 'shelf'": {"column": "shelf"},
        "no table 'items' in schema": {"schema": "pg_catalog"},
        "repeats": {"column": "embedding", "key": "shelf"},
    }.items():
        with pytest.raises(ValueError, match=cause):
            app.open(**options).fill(LOG)
    table = app.open(column="embedding", correction=Correction.fit(STORED, LOG, method=CSLS()))
    with pytest.raises(RuntimeError, match="no penalties yet"):
        table.search(QUERY)
    assert table.fill() == 120
    assert_best(table.search(QUERY, 130), EXPECTED, k=130)
    app.connection.execute("INSERT INTO items VALUES (501, 0, '[1, 2]')")
    with pytest.raises(ValueError, match=r"id 501 .* 2 dimensions"):
        table.fill()


def test_prune_forgets_deleted_rows(app):
    app.create(STORED)
    table = filled(app.open())
    app.delete(3)
    table.prune()
    assert app.connection.execute("SELECT count(*) FROM items_embedding_csls").fetchone() == (119,)


def test_threads_share_a_pool_or_a_connection(app):
    pools = pytest.importorskip("psycopg_pool")
    app.create(STORED)
    info = app.connection.info
    pool = pools.ConnectionPool(info.dsn, kwargs={"password": info.password}, open=False)
    with pool, connect(app) as connection, ThreadPoolExecutor(4) as threads:
        for source in (pool, connection):
            for hits in threads.map(filled(CSLSTable(source, "items")).search, [QUERY] * 20):
                assert_best(hits, EXPECTED)
    with pytest.raises(TypeError, match="psycopg 3"):
        CSLSTable(info.dsn, "items")
