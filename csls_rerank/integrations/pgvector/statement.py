"""The one statement that a search sends."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from psycopg import sql

from ..store import LEAST_SCORE, Holds
from .database import name
from .layout import COSINE, INNER_PRODUCT, L2, Layout

QUERY, RAW = "csls_query", "csls_raw"  # our placeholders, where the user's have names
_NO_FILTER = "true"
_WIDEST_BEAM = 1000  # pgvector's limit on hnsw.ef_search
_COSINES = {COSINE: "1 - distance", INNER_PRODUCT: "-distance", L2: "1 - distance * distance / 2"}

# The innermost order is the bare distance, or the index would not serve it. A zero vector's is
# NaN, and NULL or NaN would sort first by score.
_SEARCH = """
WITH {widening} csls_nearest AS MATERIALIZED (
    SELECT {indexed} {operator} {query}::{indexed_type} AS distance, {key} AS id {selected}
    FROM {table} WHERE {widened} AND ({filter}
    ) ORDER BY 1 LIMIT {depth}
), csls_best AS (
    SELECT *, {gain} * ({cosine})
        - coalesce((SELECT penalty FROM {penalties} WHERE id = n.id AND fit = {fit}), {typical})
        AS score
    FROM csls_nearest n WHERE {restored} AND distance <> 'NaN' ORDER BY score DESC, id LIMIT {k}
)
SELECT id, {score}, (
    SELECT min(CASE fit WHEN {fit} THEN {own} ELSE {other} END) FROM {penalties} WHERE id = b.id
) {returned} FROM csls_best b WHERE b.score > {least} ORDER BY b.score DESC, id
"""
# An index scan reads its settings when it starts. The statement raises them just before, and puts
# them back just after, so it needs no other round trip, and leaves an open transaction as it was.
_WIDENING = """
csls_before AS MATERIALIZED (SELECT {read}),
csls_widened AS MATERIALIZED (SELECT {raised} FROM csls_before),
"""
_WIDENED = "(SELECT true FROM csls_widened)"
_RESTORED = """(SELECT concat({lowered}) IS NOT NULL FROM csls_before
    WHERE (SELECT count(*) FROM csls_nearest) >= 0)"""
# The planner overlooks that long vectors are stored out of line, so at our depth it scans tables of
# some thousand rows, ten times slower than their index. It does count this test's costly second
# half for every row, though that never runs on one that has a vector.
_DEARER_SCAN = "pg_column_size({column}) IS NOT NULL OR to_tsvector({key}::text) IS NULL"


class Shape(NamedTuple):
    """All that decides the statement's text."""

    fit: str
    gain: int
    typical: float
    k: int
    depth: int
    cosines: bool
    columns: tuple[str, ...]
    filter: str  # composed already
    named: bool


def compose(layout: Layout, shape: Shape) -> sql.Composed:
    """Its parameters are the mapped query, the filter's and, for cosines, the raw query."""
    query, raw = (sql.Placeholder(n if shape.named else "") for n in (QUERY, RAW))
    aliases = [name(f"column_{i}") for i in range(len(shape.columns))]
    selected = [
        sql.SQL(", {} AS {}").format(name(column), alias)
        for column, alias in zip(shape.columns, aliases, strict=True)
    ]
    score: sql.Composable = sql.SQL("b.score")
    if shape.cosines:
        selected.append(sql.SQL(", {column} AS stored").format(**layout.parts))
        score = sql.SQL("1 - {cosine_distance}(stored::{vector}, {raw}::{vector})").format(
            raw=raw, **layout.parts
        )
    filtered = shape.filter != _NO_FILTER or layout.guarded
    condition: sql.Composable = sql.SQL(shape.filter)
    if layout.method and not filtered:  # under a filter, a scan may well be the better plan
        condition = sql.SQL(_DEARER_SCAN).format(**layout.parts)
    return sql.SQL(_SEARCH).format(
        query=query,
        filter=condition,
        selected=sql.Composed(selected),
        returned=sql.Composed([sql.SQL(", {}").format(alias) for alias in aliases]),
        cosine=sql.SQL(_COSINES[layout.operator]),
        score=score,
        least=LEAST_SCORE,
        **{field: getattr(shape, field) for field in ("fit", "gain", "typical", "k", "depth")},
        own=Holds.OWN.value,
        other=Holds.OTHER.value,
        **_settings(layout, shape.depth, filtered),
        **layout.parts,
    )


def _settings(layout: Layout, depth: int, filtered: bool) -> dict[str, sql.Composable]:
    """A beam as wide as the depth, and a scan that goes on past the rows that a filter drops."""
    wanted: dict[str, sql.Composable] = {}
    if layout.method == "hnsw":
        if depth > _WIDEST_BEAM and not layout.iterates:
            raise ValueError(f"before pgvector 0.8, candidates cannot exceed {_WIDEST_BEAM}")
        wanted["hnsw.ef_search"] = sql.SQL('greatest("hnsw.ef_search"::int, {})::text').format(
            min(depth, _WIDEST_BEAM)
        )
    may_fall_short = filtered or depth > _WIDEST_BEAM or layout.method == "ivfflat"
    if layout.method in ("hnsw", "ivfflat") and layout.iterates and may_fall_short:
        wanted[f"{layout.method}.iterative_scan"] = sql.Literal("relaxed_order")
    if not wanted:
        return {"widening": sql.SQL(""), "widened": sql.SQL("true"), "restored": sql.SQL("true")}

    def each(template: str) -> sql.Composed:
        return sql.SQL(", ").join(
            sql.SQL(template).format(setting=setting, old=name(setting), new=new)
            for setting, new in wanted.items()
        )

    return {
        "widening": sql.SQL(_WIDENING).format(
            read=each("current_setting({setting}, true) AS {old}"),
            raised=each("set_config({setting}, {new}, true) AS {old}"),
        ),
        "widened": sql.SQL(_WIDENED),
        "restored": sql.SQL(_RESTORED).format(lowered=each("set_config({setting}, {old}, true)")),
    }


def as_filter(where: Any, params: Any) -> tuple[str, Sequence[Any] | Mapping[str, Any]]:
    """The condition, with placeholders, and their values."""
    if isinstance(where, sql.Composable):
        if isinstance(params, str | bytes):
            raise TypeError("params must be a list or a dict of values")
        text = where.as_string()
        return (text.replace("%", "%%"), []) if params is None else (text, params)
    if where is not None and not isinstance(where, Mapping):
        raise TypeError(
            "where must be a dict from column to value, or a psycopg.sql object with its values "
            'in params, such as where=sql.SQL("price < %s"), params=[10]'
        )
    if params is not None:
        raise ValueError("params is for the placeholders of where=sql.SQL(...)")
    terms: list[sql.Composable] = [sql.SQL(_NO_FILTER)]
    values = []
    for column, value in (where or {}).items():
        value = value.tolist() if hasattr(value, "tolist") else value  # an array or a column
        several = isinstance(value, list | tuple | set | frozenset | range)
        test = "IS NULL" if value is None else "= ANY(%s)" if several else "= %s"
        terms.append(name(column) + sql.SQL(" " + test))
        if value is not None:
            values.append(list(value) if several else value)
    return sql.SQL(" AND ").join(terms).as_string(), values
