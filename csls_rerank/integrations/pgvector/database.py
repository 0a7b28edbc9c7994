"""Running one statement on the user's connection, and leaving that as it was."""

from __future__ import annotations

import struct
import threading
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import psycopg
from psycopg import pq, sql
from psycopg.adapt import Dumper
from psycopg.rows import tuple_row

_LOCKS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # by connection


def name(*parts: str) -> sql.Identifier:
    """psycopg looks for placeholders inside quoted names too."""
    return sql.Identifier(*(part.replace("%", "%%") for part in parts))


class Vector:
    """A parameter in pgvector's binary form."""

    def __init__(self, values: np.ndarray, half: bool = False) -> None:
        floats = values.astype(">f2" if half else ">f4")
        self.data = struct.pack(">HH", len(values), 0) + floats.tobytes()

    @staticmethod
    def parse(data: bytes) -> np.ndarray:
        half = len(data) == 4 + 2 * int.from_bytes(data[:2])
        return np.frombuffer(data, ">f2" if half else ">f4", offset=4).astype(np.float32)


class _VectorDumper(Dumper):
    format = pq.Format.BINARY

    def dump(self, obj: Vector) -> bytes:
        return obj.data


class Database:
    def __init__(self, source: Any) -> None:
        """`source` is a connection, or a pool of them."""
        self._source, self._pooled = source, hasattr(type(source), "getconn")
        blocking = self._pooled and hasattr(source, "connection") and hasattr(source, "__enter__")
        if not blocking and not isinstance(source, psycopg.Connection):
            kind = f"{type(source).__module__}.{type(source).__name__}"
            raise TypeError(f"pass a Connection or ConnectionPool of psycopg 3, not a {kind}")

    def run(self, statement: Any, params: Any = (), binary: bool = False) -> list[tuple[Any, ...]]:
        """Joins the transaction that is open. If none is, it commits, and leaves none open."""
        if not self._pooled:
            return _run(self._source, statement, params, binary)
        with self._source.connection() as connection:
            return _run(connection, statement, params, binary)


def _run(
    connection: psycopg.Connection[Any], statement: Any, params: Any, binary: bool
) -> list[tuple[Any, ...]]:
    with _LOCKS.setdefault(connection, threading.Lock()):
        idle = connection.pgconn.transaction_status == pq.TransactionStatus.IDLE
        lent = idle and not connection.autocommit  # autocommit spares a BEGIN and a COMMIT
        try:
            if lent:
                connection.autocommit = True
            with psycopg.Cursor(connection, row_factory=tuple_row) as cursor:
                cursor.adapters.register_dumper(Vector, _VectorDumper)
                cursor.execute(statement, params, binary=binary)
                return cursor.fetchall() if cursor.rownumber is not None else []
        finally:
            if lent and connection.pgconn.transaction_status == pq.TransactionStatus.IDLE:
                connection.autocommit = False
