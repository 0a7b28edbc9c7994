"""Aligned text from TSV or CSV files, as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

log = logging.getLogger(__name__)

SEPARATORS = "\t,;|"
QUOTED_TSV_CELL = re.compile(r'(?<![^\t\n])"(?:[^"\t]|"")*"(?![^\t\n])')
COLUMN_NAME = re.compile(r"[a-z][a-z0-9_.()\- ]{0,30}")

Row = tuple[int, list[str]]  # the line it starts on, and its cells


@dataclass(frozen=True)
class Table:
    """A file's lower-case header, and the rows under it that are not blank."""

    path: Path
    header: list[str]
    rows: list[Row]

    def select(self, names: Sequence[str]) -> list[Row]:
        """The named columns. A row with an empty cell is reported and left out whole."""
        for name in names:
            if self.header.count(name) != 1:
                raise ValueError(
                    f"{self.path} needs exactly one column named {name!r}; "
                    f"its header is {self.header}"
                )
        places = [self.header.index(name) for name in names]
        rows = [(line, [cells[place] for place in places]) for line, cells in self.rows]
        empty = [
            f"line {line} ({names[cells.index('')]})" for line, cells in rows if not all(cells)
        ]
        if empty:
            log.warning(
                "%s: left out %d row(s) with an empty cell: %s", self.path, len(empty), few(empty)
            )
        return [(line, cells) for line, cells in rows if all(cells)]


def few(items: Sequence[str], limit: int = 3) -> str:
    return ", ".join(items[:limit]) + (", ..." if len(items) > limit else "")


def count_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def split_rows(text: str, separator: str, strict: bool = False) -> list[Row]:
    # Corpora in TSV keep quotation marks as text, while a spreadsheet quotes every cell that
    # holds one. So a single mark outside a well-formed quoted cell means that none is quoting.
    literal = separator == "\t" and '"' in QUOTED_TSV_CELL.sub("", text)
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=strict,
    )
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append((line, [" ".join(cell.split()) for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ValueError(f"line {line} has broken quoting ({error})") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def usual_width(rows: list[Row]) -> tuple[int, int]:
    """How many rows have the commonest number of filled cells above one, and that number."""
    widths = Counter(count_filled(cells) for _, cells in rows)
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))


def parse_table(text: str) -> tuple[list[str], list[Row]]:
    separator = max(SEPARATORS, key=lambda candidate: usual_width(split_rows(text, candidate))[0])
    rows = split_rows(text, separator, strict=True)
    _, width = usual_width(rows)
    # Titles are narrower than the table. The header may leave a column of row numbers unnamed.
    starts = (
        place
        for place, (_, cells) in enumerate(rows)
        if len(cells) >= width and count_filled(cells) >= max(2, width - 1)
    )
    start = next(starts, None)
    if start is None:
        raise ValueError("found no table of two or more columns split by tabs, commas or ;")
    (header_line, header), body = rows[start], rows[start + 1 :]
    if start:
        log.info("the header is on line %d; the lines above it are taken as a title", header_line)
    last_named = max(place for place, name in enumerate(header) if name)
    for line, cells in body:
        if len(cells) <= last_named or any(cells[last_named + 1 :]):
            raise ValueError(
                f"line {line} is misaligned: it has {len(cells)} cell(s), "
                f"but the header on line {header_line} has {last_named + 1}"
            )
    header = [name.lower() for name in header]
    # Joined files repeat their header.
    return header, [row for row in body if [cell.lower() for cell in row[1]] != header]


def read_table(path: Path) -> Table:
    try:
        return Table(path, *parse_table(path.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8 TSV or CSV") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def languages_of(table: Table) -> list[str]:
    """The named columns that hold text, and not just row numbers."""
    names = [
        name
        for place, name in enumerate(table.header)
        if name and not all(cells[place].isdigit() for _, cells in table.rows)
    ]
    if not table.rows:
        raise ValueError(f"{table.path} has no rows under its header")
    for name in names:
        if not COLUMN_NAME.fullmatch(name):
            raise ValueError(
                f"{table.path}: {name!r} is not a language's name; "
                "the table needs a header row such as en, bn, hi, ar"
            )
    return names


def aligned_columns(table: Table, languages: Sequence[str]) -> dict[str, list[str]]:
    """One list of texts per language; item i of every list comes from the same row."""
    rows = table.select(languages)
    return {
        language: [cells[place] for _, cells in rows] for place, language in enumerate(languages)
    }


def report_repeats(columns: dict[str, list[str]]) -> None:
    for language, texts in columns.items():
        repeated = [f"{text[:40]!r}" for text, count in Counter(texts).items() if count > 1]
        if repeated:
            log.warning(
                "%d repeated text(s) in %s are kept, so Recall@1 cannot reach 1: %s",
                len(repeated),
                language,
                few(repeated),
            )
