"""A database of its own for a test, on the server that CSLS_TEST_POSTGRES names."""

import os
import uuid
from contextlib import contextmanager

import pytest


@contextmanager
def new_database():
    """Yields its connection string. A server that is named but does not answer fails the test."""
    if not (server := os.environ.get("CSLS_TEST_POSTGRES")):
        pytest.skip("needs PostgreSQL with pgvector; set CSLS_TEST_POSTGRES to a connection string")
    import psycopg
    from psycopg import sql

    name = f"csls_test_{uuid.uuid4().hex}"
    address = psycopg.conninfo.make_conninfo(server, dbname=name)
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        try:
            with psycopg.connect(address) as connection:
                connection.execute("CREATE EXTENSION vector")
            yield address
        finally:
            admin.execute(sql.SQL("DROP DATABASE {} (FORCE)").format(sql.Identifier(name)))
