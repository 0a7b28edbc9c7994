"""Named columns from TREC, CSV, TSV and JSON Lines files, and cells that are safe to write."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

# What a column may be called, without case or punctuation, the likeliest first.
NAMES = {
    "query": ("queryid", "qid", "query", "topicid", "topic"),
    "query_id": ("queryid", "qid", "id"),
    "id": ("corpusid", "docid", "documentid", "docno", "itemid", "pid", "doc", "document", "id"),
    "grade": ("relevance", "rel", "grade", "judgment", "judgement", "label", "score"),
    "score": ("score",),
    "rank": ("rank",),
    "source": ("source", "sourceid"),
    "target": ("target", "targetid"),
    "right": ("right", "correct", "label", "match", "ismatch"),
}
_SEPARATORS = ("\t", ";", ",", "|", None)  # None is any white space
_TITLE_ROWS = 20
_FORMULA = re.compile(r"(?!-[0-9]+\Z)'*(\s*[=+\-@]|[\t\r])")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|\A\s|\s\Z')


class Form(NamedTuple):
    needed: tuple[str, ...]
    optional: tuple[str, ...]
    layouts: tuple[tuple[str, ...], ...]  # of files without a header; "" is a column to skip
    hint: str
    may_be_empty: str = ""


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


def to_cell(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the text as a formula."""
    text = f"'{text}" if _FORMULA.match(text) else text
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text


def _from_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def simplified(name: str) -> str:
    return re.sub(r"[ _.#-]", "", name.lower())


def find_columns(header: Iterable[str], form: Form) -> dict[str, int] | None:
    """Where each of the form's columns is, if all the needed ones are there."""
    names, found = [simplified(name) for name in header], {}
    for role in form.needed + form.optional:
        if name := next((name for name in NAMES[role] if name in names), None):
            found[role] = names.index(name)
    # Grades under an unknown name must not pass for a list of right answers.
    unread = form.optional and len(found) == len(form.needed) < len(names)
    return found if found.keys() >= set(form.needed) and not unread else None


def read_text(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


def read_rows(path: Path, form: Form) -> Iterator[Row]:
    """The rows under a header, wherever it stands, or else all rows by one of the layouts."""
    text = read_text(path)
    try:
        if path.suffix.lower() == ".jsonl":
            rows, columns, width = _under_header(_json_cells(text), form) or _refuse(path, form, 1)
        else:
            tries = (_under_header(_cells(text, separator), form) for separator in _SEPARATORS)
            rows, columns, width = next(filter(None, tries), None) or _by_layout(text, form, path)
        for line, cells in rows:
            if len(cells) > width:
                raise ValueError(
                    f"{path}: line {line} has {len(cells)} cells, expected {width}; "
                    "an id that holds the separator needs a CSV or TSV file, and quotes"
                )
            values = {role: "".join(cells[n : n + 1]) for role, n in columns.items()}
            for role in (
                role for role, value in values.items() if not value and role != form.may_be_empty
            ):
                raise ValueError(f"{path}: line {line} has no {role}; expected {form.hint}")
            yield Row(line, values)
    except (csv.Error, json.JSONDecodeError) as error:
        raise ValueError(f"{path} cannot be read ({error}); expected {form.hint}") from None


Cells = Iterator[tuple[int, list[str]]]
Found = tuple[Cells, dict[str, int], int]  # the rows, the columns' places, and the most cells


def _cells(text: str, separator: str | None) -> Cells:
    """By line number, without empty rows or empty cells at a row's end."""
    lines = io.StringIO(text)
    reader = csv.reader(lines, delimiter=separator or " ", skipinitialspace=True)
    for count, row in enumerate(reader if separator else map(str.split, lines), 1):
        cells = [_from_cell(cell.strip()) for cell in row] if separator else row
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num or count, cells


def _json_cells(text: str) -> Cells:
    header: list[str] = []
    for line, content in enumerate(text.split("\n"), 1):
        if content.strip():
            record = json.loads(content)
            record = record if isinstance(record, dict) else {}
            if not header:
                header = list(record)
                yield line, header
            yield line, ["" if record.get(name) is None else str(record[name]) for name in header]


def _under_header(rows: Cells, form: Form) -> Found | None:
    try:
        for _, header in islice(rows, _TITLE_ROWS):
            if columns := find_columns(header, form):
                return (row for row in rows if row[1] != header), columns, len(header)
    except csv.Error:  # a quote that only this separator leaves open
        pass
    return None


def _by_layout(text: str, form: Form, path: Path) -> Found:
    line, words = next(_cells(text, None), (1, []))
    layouts = {len(layout): layout for layout in form.layouts}
    # TREC files may mix tabs and spaces, and their ids may hold commas.
    trec = len(words) > 3 and all(row[1:2] in (["0"], ["Q0"]) for _, row in _cells(text, None))
    for separator in (None,) if trec else _SEPARATORS:
        rows = _cells(text, separator)
        first = list(islice(rows, 1))
        if first and (width := len(first[0][1])) in layouts and (width > 1 or separator == ","):
            if any(simplified(cell) in names for cell in first[0][1] for names in NAMES.values()):
                break  # a header, but not of this form
            columns = {role: n for n, role in enumerate(layouts[width]) if role}
            return chain(first, rows), columns, width
    return _refuse(path, form, line)


def _refuse(path: Path, form: Form, line: int) -> Found:
    raise ValueError(f"{path}: line {line} is neither a known header nor a row of {form.hint}")
