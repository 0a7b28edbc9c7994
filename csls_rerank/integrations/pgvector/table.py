"""A table of vectors, and the table of their penalties beside it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from psycopg import sql

from ... import Correction
from ..store import Entry, Holds, Plan, Row, Store, fit_name
from .database import Database, Vector
from .layout import COSINE, read_layout
from .statement import QUERY, RAW, Shape, as_filter, compose

# Apart from the user's rows: an UPDATE of those would fire their triggers, and add each to the
# vector index again. There is no foreign key, which would stand in the way of TRUNCATE and DROP.
_CREATE = """
CREATE TABLE IF NOT EXISTS {penalties} (
    id {key_type} {collation}, fit text COLLATE "C", penalty real NOT NULL,
    checksum float8 NOT NULL, PRIMARY KEY (id, fit) INCLUDE (penalty))
"""
_EXISTS = "SELECT FROM pg_tables WHERE schemaname = %s AND tablename = %s"
# Ids travel as text, which every type of key has.
_READ = """
SELECT t.{key}::text, {send}(t.{column}), {checksum}
FROM {table} t WHERE t.{column} IS NOT NULL AND t.{key} {among} ORDER BY t.{key} LIMIT %s
"""
_CHECKSUM = "(SELECT checksum FROM {penalties} p WHERE p.id = t.{key} AND p.fit = {fit})"
_WRITE = """
INSERT INTO {penalties} SELECT id::{key_type}, %s, penalty, checksum
FROM unnest(%s::text[], %s::real[], %s::float8[]) AS page (id, penalty, checksum)
ON CONFLICT (id, fit) DO UPDATE SET penalty = excluded.penalty, checksum = excluded.checksum
"""
_PRUNE = """
DELETE FROM {penalties} p WHERE fit <> %s OR NOT EXISTS (SELECT FROM {table} t WHERE t.{key} = p.id)
"""


class Hit(NamedTuple):
    id: Any
    score: float
    row: dict[str, Any]  # the columns that were asked for


class CSLSTable(Store):
    """A table whose penalties are kept in a second one, TABLE_COLUMN_csls. It is never written.

    Args:
        connection: a psycopg `Connection`, or a `ConnectionPool`.
        schema: by default, the search path finds the table.
        key: a unique column; by default, the primary key.
        column: the vector or halfvec column, if there are several.
        correction: the one that filled the table, to search or to go on filling with.
    """

    def __init__(
        self,
        connection: Any,
        table: str,
        *,
        schema: str | None = None,
        key: str | None = None,
        column: str | None = None,
        correction: Correction | None = None,
    ) -> None:
        self._database, self._name = Database(connection), f"table {table!r}"
        self._layout = layout = read_layout(self._database, schema, table, key, column)
        self._d, self._exists = layout.d, False
        self._remedy = None if layout.operator == COSINE else "index them for the cosine distance"
        self._text = lru_cache(256)(lambda shape: compose(layout, shape).as_string())
        super().__init__(correction)
        self._has_penalties()

    def search(
        self,
        query: Any,
        k: int = 10,
        *,
        columns: Sequence[str] = (),
        where: Mapping[str, Any] | sql.Composable | None = None,
        params: Sequence[Any] | Mapping[str, Any] | None = None,
        candidates: int | None = None,
        scores: str = "corrected",
    ) -> list[Hit]:
        """The best rows for one query, in one statement.

        Args:
            columns: what each hit's `row` holds.
            where: a value, a list of values or None for each column; or any condition as a
                `psycopg.sql` object, with the values of its placeholders in `params`.
            candidates: how many of the nearest rows the server ranks again.
            scores: "cosine" gives the same hits in the same order, with their plain cosines.
        """
        plan = self._plan(query, k, candidates, scores)
        columns = (columns,) if isinstance(columns, str) else tuple(columns)
        rows = self._database.run(*self._statement(plan, columns, where, params))
        self._notice(plan.correction, [Holds(row[2] or Holds.NONE) for row in rows])
        return [Hit(row[0], row[1], dict(zip(columns, row[3:], strict=True))) for row in rows]

    def explain(
        self,
        query: Any,
        k: int = 10,
        *,
        where: Mapping[str, Any] | sql.Composable | None = None,
        params: Sequence[Any] | Mapping[str, Any] | None = None,
        candidates: int | None = None,
    ) -> str:
        """Runs that search under EXPLAIN ANALYZE, and returns its plan."""
        plan = self._plan(query, k, candidates, "corrected")
        text, values = self._statement(plan, (), where, params)
        return "\n".join(row[0] for row in self._database.run("EXPLAIN ANALYZE" + text, values))

    def _statement(
        self, plan: Plan, columns: tuple[str, ...], where: Any, params: Any
    ) -> tuple[str, Any]:
        if not self._has_penalties():
            raise RuntimeError(f"{self._name} has no penalties yet; call fill()")
        # Checked here, since an error on the server would abort the user's transaction.
        for column in (*columns, *(where if isinstance(where, Mapping) else ())):
            if column not in self._layout.columns:
                raise ValueError(f"{self._name} has no column {column!r}")
        condition, values = as_filter(where, params)
        correction, named = plan.correction, isinstance(values, Mapping)
        shape = Shape(
            fit_name(correction), correction.method.gain, correction.typical_penalty,
            plan.k, plan.depth, plan.raw is not None, columns, condition, named,
        )  # fmt: skip
        query = Vector(plan.mapped, self._layout.half)
        raw = {} if plan.raw is None else {RAW: Vector(plan.raw)}
        if isinstance(values, Mapping):
            return self._text(shape), {**values, QUERY: query, **raw}
        return self._text(shape), [query, *values, *raw.values()]

    def _run(self, template: str, *params: Any, **parts: Any) -> list[tuple[Any, ...]]:
        statement = sql.SQL(template).format(**self._layout.parts | parts)
        return self._database.run(statement, params, binary=True)

    def _has_penalties(self) -> bool:
        self._exists = self._exists or bool(self._run(_EXISTS, *self._layout.penalties))
        return self._exists

    def _count(self) -> int:
        return self._run("SELECT count({column}) FROM {table}")[0][0]

    def _select(self, fit: str, size: int, among: str, *params: Any) -> list[Row]:
        parts = self._layout.parts
        checksum = sql.SQL(_CHECKSUM).format(fit=fit, **parts) if fit else sql.SQL("NULL::float8")
        condition = sql.SQL(among).format(**parts)
        found = self._run(_READ, *params, size, checksum=checksum, among=condition)
        if len({row[0] for row in found}) < len(found):
            raise ValueError(f"the key of {self._name} repeats; name a unique column in key=")
        return [Row(id_, Vector.parse(data), checksum) for id_, data, checksum in found]

    def _pages(self, fit: str, size: int) -> Iterator[list[Row]]:
        page = self._select(fit, size + 1, "IS NOT NULL")
        while len(page) > size:  # the extra row starts the next page, so no repeat slips between
            yield page[:size]
            page = self._select(fit, size + 1, ">= %s::text::{key_type}", page[size].id)
        yield page

    def _rows(self, fit: str, ids: list[Any]) -> list[Row]:
        among = "= ANY(%s::text[]::{key_type}[])"
        return self._select(fit, len(ids) + 1, among, list(map(str, ids)))

    def _prepare(self, fit: str) -> None:
        self._exists = False  # it may have been dropped, or rolled back
        if not self._has_penalties():  # CREATE needs its privilege even where there is a table
            self._run(_CREATE)
            self._exists = True

    def _write(self, fit: str, entries: list[Entry]) -> None:
        self._run(_WRITE, fit, *map(list, zip(*entries, strict=True)))

    def _delete_others(self, fit: str) -> None:
        self._run(_PRUNE, fit)
