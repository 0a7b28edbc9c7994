"""What the database's catalogue says about a table: its key, its vectors and their index."""

from __future__ import annotations

from typing import Any, NamedTuple

import xxhash
from psycopg import sql

from .database import Database, name

COSINE, INNER_PRODUCT, L2 = "<=>", "<#>", "<->"
_OPERATORS = {"cosine": COSINE, "ip": INNER_PRODUCT, "l2": L2}  # the best first
_TYPES = ("vector", "halfvec")
_LONGEST_NAME = 63  # bytes; PostgreSQL cuts the rest off

_TABLE = """
SELECT c.oid, n.nspname, c.relrowsecurity
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = to_regclass(concat_ws('.', quote_ident(%s), quote_ident(%s)))
"""
_COLUMNS = """
SELECT a.attname, tn.nspname, t.typname, a.atttypmod, cn.nspname, c.collname, EXISTS (
    SELECT FROM pg_index i WHERE i.indrelid = a.attrelid AND i.indisprimary
    AND i.indnkeyatts = 1 AND i.indkey[0] = a.attnum)
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
JOIN pg_namespace tn ON tn.oid = t.typnamespace
LEFT JOIN pg_collation c ON c.oid = a.attcollation
LEFT JOIN pg_namespace cn ON cn.oid = c.collnamespace
WHERE a.attrelid = %s AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum
"""
# An index on the column itself, or on its cast to a width or to half precision.
_INDEXES = """
SELECT m.amname, o.opcname, CASE WHEN i.indexprs IS NOT NULL THEN k.atttypmod END
FROM pg_index i JOIN pg_opclass o ON o.oid = i.indclass[0] JOIN pg_am m ON m.oid = o.opcmethod
JOIN pg_attribute k ON k.attrelid = i.indexrelid AND k.attnum = 1
JOIN pg_attribute a ON a.attrelid = i.indrelid
WHERE i.indrelid = %s AND a.attname = %s AND i.indisvalid AND m.amname <> 'btree'
AND (i.indkey[0] = a.attnum OR pg_get_expr(i.indexprs, i.indrelid)
    = '(' || quote_ident(a.attname) || ')::' || format_type(k.atttypid, k.atttypmod))
ORDER BY i.indpred IS NOT NULL, i.indexrelid
"""
_VERSION = "SELECT extversion FROM pg_extension WHERE extname = 'vector'"


class _Column(NamedTuple):
    name: str
    type_schema: str
    type: str
    width: int
    collation_schema: str | None
    collation: str | None
    primary: bool


class Layout(NamedTuple):
    parts: dict[str, sql.Composable]  # what statements are composed from
    columns: frozenset[str]
    penalties: tuple[str, str]  # the schema and name of their table
    d: int | None
    operator: str
    method: str | None  # of the index: "hnsw" or "ivfflat"
    half: bool  # whether distances are taken in half precision
    iterates: bool  # whether an index scan can go on until it has enough rows
    guarded: bool  # whether row security filters every search


def read_layout(
    database: Database, schema: str | None, table: str, key: str | None, column: str | None
) -> Layout:
    if not (found := database.run(_TABLE, (schema, table))):
        where = f"schema {schema!r}" if schema else "the search path; name its schema in schema="
        raise ValueError(f"there is no table {table!r} in {where}")
    oid, its_schema, guarded = found[0]
    columns = [_Column(*row) for row in database.run(_COLUMNS, (oid,))]
    vectors = _choose([c for c in columns if c.type in _TYPES], column, table, "column")
    ids = _choose([c for c in columns if key or c.primary], key, table, "key")
    method, operator, kind, cast = _choose_index(database.run(_INDEXES, (oid, vectors.name)), table)
    kind, extension = kind or vectors.type, vectors.type_schema
    version = tuple(map(int, database.run(_VERSION)[0][0].split(".")[:2]))

    penalties = its_schema, _shortened(f"{table}_{vectors.name}_csls")
    indexed: sql.Composable = name(vectors.name)
    if cast:
        indexed = sql.SQL("{}::{}({})").format(indexed, name(extension, kind), cast)
    collation: sql.Composable = sql.SQL("")
    if ids.collation_schema and ids.collation:  # or the join could not use the primary key
        collation = sql.SQL("COLLATE {}").format(name(ids.collation_schema, ids.collation))
    parts = {
        "table": name(its_schema, table),
        "penalties": name(*penalties),
        "key": name(ids.name),
        "key_type": name(ids.type_schema, ids.type),
        "collation": collation,
        "column": name(vectors.name),
        "send": name(extension, f"{vectors.type}_send"),
        "indexed": indexed,
        "indexed_type": name(extension, kind),
        "operator": sql.SQL("OPERATOR({}.{})").format(name(extension), sql.SQL(operator)),
        "vector": name(extension, "vector"),
        "cosine_distance": name(extension, "cosine_distance"),
    }
    d = vectors.width if vectors.width > 0 else None
    names = frozenset(c.name for c in columns)
    return Layout(
        parts, names, penalties, d, operator, method, kind == "halfvec", version >= (0, 8), guarded
    )


def _choose(columns: list[_Column], wanted: str | None, table: str, option: str) -> _Column:
    found = [column for column in columns if wanted in (None, column.name)]
    if len(found) == 1:
        return found[0]
    what = "vector or halfvec column" if option == "column" else "column"
    if wanted is not None:
        raise ValueError(f"table {table!r} has no {what} {wanted!r}")
    if option == "key":
        raise ValueError(
            f"table {table!r} has no primary key of one column; name a unique column in key="
        )
    if not found:
        raise ValueError(f"table {table!r} has no {what}")
    choices = " or ".join(f"column={column.name!r}" for column in found)
    raise ValueError(f"table {table!r} has several vector columns; pass {choices}")


def _choose_index(
    indexes: list[tuple[Any, ...]], table: str
) -> tuple[str | None, str, str | None, int | None]:
    """Its method, operator and type, and the width that it casts the column to."""
    for distance, operator in _OPERATORS.items():
        for method, operators, cast in indexes:
            for kind in _TYPES:
                if operators == f"{kind}_{distance}_ops":
                    return method, operator, kind, cast
    if indexes:
        raise ValueError(
            f"the index of table {table!r} uses {indexes[0][1]}, which gives no cosines; "
            "create one with vector_cosine_ops or halfvec_cosine_ops"
        )
    return None, COSINE, None, None


def _shortened(text: str) -> str:
    if len(data := text.encode()) <= _LONGEST_NAME:
        return text
    end = f"_{xxhash.xxh32_hexdigest(data)}_csls"
    return data[: _LONGEST_NAME - len(end)].decode(errors="ignore") + end
