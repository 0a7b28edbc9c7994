"""Right answers and rankings from files: qrels, runs, checked pairs and arrays of ids."""

from __future__ import annotations

import math
from itertools import chain
from pathlib import Path
from typing import Any

import click
import numpy as np

from ..inputs import load_array
from ..matching import Matches
from ..measures.gold import as_rows
from .files import is_npy, read_rows
from .keys import Keys
from .tables import Form, Row

_QRELS = Form(
    ("query", "id"), ("grade",),
    (("query", "", "id", "grade"), ("query", "id", "grade"), ("query", "id")),
    "qrels: 'query 0 id grade' as in TREC, or columns query-id, corpus-id and score",
)  # fmt: skip
_RUN = Form(
    ("query", "id"), ("rank", "score"), (("query", "", "id", "", "score", ""),),
    "a run: 'query Q0 id rank score name' as in TREC, or columns query, id, and rank or score",
)  # fmt: skip
_PAIRS = Form(
    ("source", "target", "right"), (), (("source", "target", "right"),),
    "checked pairs: columns source, target and right", may_be_empty="right",
)  # fmt: skip
_ANSWERS = dict.fromkeys(("1", "1.0", "true", "yes", "y"), True)
_ANSWERS |= dict.fromkeys(("0", "0.0", "false", "no", "n"), False)

ByQuery = dict[str, dict[str, float]]


def read_qrels(path: Path) -> ByQuery:
    qrels: ByQuery = {}
    for row in read_rows(path, _QRELS):
        query, id_ = row.cells["query"], row.cells["id"]
        grade = _number(row, "grade", path) if "grade" in row.cells else 1
        if qrels.setdefault(query, {}).setdefault(id_, grade) != grade:
            raise ValueError(f"{path}: line {row.line} grades {id_!r} again for query {query!r}")
    if not qrels:
        raise ValueError(f"{path} has no rows")
    return qrels


def read_run(path: Path) -> ByQuery:
    """Higher is better. A TREC run goes by its scores, as in trec_eval, and a table by rank."""
    run: ByQuery = {}
    for row in read_rows(path, _RUN):
        query, id_ = row.cells["query"], row.cells["id"]
        if id_ in run.setdefault(query, {}):
            raise ValueError(f"{path}: line {row.line} lists {id_!r} again for query {query!r}")
        if "rank" in row.cells:
            run[query][id_] = -_number(row, "rank", path)
        else:
            run[query][id_] = _number(row, "score", path) if "score" in row.cells else -row.line
    return run


def checked_pairs(
    path: Path, pairs: Matches, sources: Keys, targets: Keys
) -> dict[tuple[int, int], bool]:
    """Whether each pair that has an answer is right, by its row numbers."""
    rows = zip(pairs.source.tolist(), pairs.target.tolist(), strict=True)
    names = zip(map(str, sources.of(pairs.source)), map(str, targets.of(pairs.target)), strict=True)
    found, checked = dict(zip(names, rows, strict=True)), {}
    for line, cells in read_rows(path, _PAIRS):
        pair, answer = (cells["source"], cells["target"]), cells["right"]
        if answer and answer.lower() not in _ANSWERS:
            raise ValueError(f"{path}: line {line} says {answer!r}; write yes, no or nothing")
        if answer and pair not in found:
            raise ValueError(
                f"{path}: line {line} holds {pair}, which is not one of the pairs found; "
                "check pairs from the same files and method"
            )
        if answer:
            checked[found[pair]] = _ANSWERS[answer.lower()]
    return checked


def _number(row: Row, role: str, path: Path) -> float:
    try:
        if math.isfinite(value := float(row.cells[role])):
            return value
    except ValueError:
        pass
    raise ValueError(
        f"{path}: line {row.line} has {row.cells[role]!r} as its {role}; "
        "expected a number such as 2 or 0.5"
    )


def labelled(
    path: Path, matrix: np.ndarray, query_keys: Keys, keys: Keys, stored: np.ndarray
) -> tuple[np.ndarray, list[dict[int, float]]]:
    """The queries that have labels, and their grades by id.

    `stored` are the ids, ascending. Answers outside them get ids beyond the last.
    """
    is_array = is_npy(path) or path.suffix.lower() == ".npy"
    rows, answers = (_from_array if is_array else _from_qrels)(path, len(matrix), query_keys)
    wanted = list(dict.fromkeys(chain(*answers)))
    ids = keys.numbers(wanted)
    lost = ~np.isin(ids, stored)
    if len(wanted) and lost.all():
        raise ValueError(f"none of the ids in {path}, such as {wanted[0]!r}, is stored")
    if lost.any():
        _note(f"{lost.sum():,} ids in {path}, such as {wanted[lost.argmax()]!r}, are not stored")
        ids[lost] = stored[-1] + 1 + np.arange(lost.sum())
    id_of = dict(zip(wanted, ids.tolist(), strict=True))
    return matrix[rows], [{id_of[key]: grade for key, grade in row.items()} for row in answers]


def _from_array(path: Path, queries: int, _: Keys) -> tuple[Any, list[dict[str, float]]]:
    array = load_array(path)
    is_text = array.dtype.kind == "U" and array.ndim in (1, 2)
    table = array.reshape(len(array), -1) if is_text else as_rows(array, str(path))
    if len(table) != queries:
        raise ValueError(f"{path} has {len(table):,} entries for {queries:,} queries")
    rows = table.tolist()
    return slice(None), [
        {str(key): 1 for key in row if (key if is_text else key >= 0)} for row in rows
    ]


def _from_qrels(path: Path, queries: int, keys: Keys) -> tuple[Any, list[dict[str, float]]]:
    qrels = read_qrels(path)
    names, rows = list(qrels), keys.numbers(qrels)
    known = (rows >= 0) & (rows < queries)
    if keys.values is None and not known.all():  # such as topics numbered from 1
        raise ValueError(
            f"{path} names query {names[known.argmin()]!r}, but the queries are only rows 0 to "
            f"{queries - 1}; give their ids in a Parquet column or with --query-ids"
        )
    if not known.any():
        raise ValueError(f"none of the queries in {path}, such as {names[0]!r}, has a vector")
    if not known.all():
        first = names[known.argmin()]
        _note(f"left out {(~known).sum():,} queries in {path} without a vector, such as {first!r}")
    order = np.flatnonzero(known)[np.argsort(rows[known])]
    return rows[order], [qrels[names[n]] for n in order]


def _note(message: str) -> None:
    click.echo(f"csls-rerank: note: {message}", err=True)
