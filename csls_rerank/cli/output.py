"""Results and reports, in the format that a file's extension names."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..exact.results import SearchResult
from ..measures.comparison import Evaluation
from ..measures.reports import Report
from ..support.container import replacing
from .keys import Keys
from .tables import to_cell

Columns = dict[str, Any]


class Output(NamedTuple):
    path: Path | None  # None for standard output
    format: str

    def hits(self, result: SearchResult, queries: Keys, keys: Keys) -> None:
        scores, found = result.scores, result.ids >= 0
        if self.format == "trec":
            scores = _without_ties(scores)
        rows, places = np.nonzero(found)
        ids = keys.of(result.ids)
        columns = {"query": queries.of(rows), "rank": places + 1, "id": ids[found]}
        named = {} if queries.values is None else {"queries": queries.values}
        self.table(columns | {"score": scores[found]}, {"scores": scores, "ids": ids} | named)

    def check_keys(self, *sides: Keys) -> None:
        """Before the search, since a TREC run has no way to quote."""
        for side in sides if self.format == "trec" else ():
            for key in side.values.tolist() if side.are_text and side.values is not None else ():
                if key.split() != [key]:
                    raise ValueError(
                        f"a TREC run cannot hold the id {key!r}, as white space parts its columns; "
                        "write .tsv or .parquet, or change the ids"
                    )

    def table(self, columns: Columns, arrays: Columns) -> None:
        """A row for each entry of the columns; .npz and .json take the arrays."""
        if self.format == "npz":
            saved: Columns = {name: _savable(array) for name, array in arrays.items()}
            self._write(lambda file: np.savez(file, **saved))
        elif self.format == "parquet":
            from . import parquet

            self._write(lambda file: parquet.write(file, columns))
        elif self.format == "json":
            self._lines([_json({name: _listed(array) for name, array in arrays.items()})])
        else:
            self._lines(_text_lines(columns, self.format))

    def report(self, report: Report | dict[str, Any]) -> None:
        """As a table, a comparison has a row for each metric, and any other report one row."""
        values = report.to_dict() if isinstance(report, Report) else report
        flat = dict(_flatten(values, ""))
        if self.format in ("json", "jsonl"):
            self._lines([_json(values)])
        elif self.format == "txt":
            lines = (f"{key:<12}{value}" for key, value in values.items())
            self._lines([str(report)] if isinstance(report, Report) else lines)
        elif isinstance(report, Evaluation):
            rows = [{"metric": name} | asdict(row) for name, row in report.metrics.items()]
            self.table({name: [row[name] for row in rows] for name in rows[0]}, flat)
        else:
            self.table({n: [_json(v) if isinstance(v, list) else v] for n, v in flat.items()}, flat)

    def _lines(self, lines: Iterable[str]) -> None:
        if self.path is None:
            sys.stdout.writelines(f"{line}\n" for line in lines)
        else:
            self._write(lambda file: file.writelines(f"{line}\n".encode() for line in lines))

    def _write(self, write: Callable[[Any], None]) -> None:
        assert self.path is not None
        with replacing(self.path) as file:
            write(file)


def _text_lines(columns: Columns, format_: str) -> Iterator[str]:
    rows = zip(*map(_listed, columns.values()), strict=True)
    if format_ == "jsonl":
        yield from (_json(dict(zip(columns, row, strict=True))) for row in rows)
    elif format_ == "trec":
        yield from (f"{q} Q0 {id_} {rank} {score:.9g} csls-rerank" for q, rank, id_, score in rows)
    else:
        separator = "," if format_ == "csv" else "\t"
        yield separator.join(columns)
        yield from (separator.join(map(_cell, row)) for row in rows)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return to_cell(value)
    return f"{value:.6f}" if isinstance(value, float) else str(value)


def _json(value: Any) -> str:
    return json.dumps(value, allow_nan=False)


def _listed(values: Any) -> Any:
    """JSON has no infinity, so padding's score becomes None."""
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.kind == "f":
        values = np.where(np.isinf(values), np.array(None), values)
    return values.tolist()


def _savable(values: Any) -> np.ndarray:
    """Without a pickle, so padding among texts becomes an empty one."""
    array = np.asarray(values)
    if array.dtype != object:
        return array
    return np.array([key or "" for key in array.flat], str).reshape(array.shape)


def _without_ties(scores: np.ndarray) -> np.ndarray:
    """trec_eval ignores ranks and orders ties by id, so a tied score drops by its last bit."""
    scores = scores.copy()
    for place in range(1, scores.shape[1]):
        below = np.nextafter(scores[:, place - 1], np.float32(-np.inf))
        np.minimum(scores[:, place], below, out=scores[:, place])
    return scores


def _flatten(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(item, f"{name}.{key}" if name else key)
    elif value is not None:  # None would need a pickle
        yield name, value
