"""Reports that print as a table, in a terminal or a notebook, and convert to plain dicts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from html import escape
from typing import Any, NamedTuple

import numpy as np

from ..correction.methods import Method, method_to_dict


class Layout(NamedTuple):
    title: str
    rows: Sequence[Sequence[str]]  # the first is the header
    notes: Sequence[str] = ()

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in self.rows
        ]
        lines.insert(1, "  ".join("-" * width for width in widths))
        return "\n\n".join(filter(None, [self.title, "\n".join(lines), "\n".join(self.notes)]))

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        body = row(self.rows[0], "th") + "".join(row(cells, "td") for cells in self.rows[1:])
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f"<p><b>{escape(self.title)}</b></p><table>{body}</table>{notes}"


class Report(ABC):
    @abstractmethod
    def layout(self) -> Layout: ...

    def to_dict(self) -> dict[str, Any]:
        """Plain Python values, ready for JSON."""
        return _plain(self)

    def __repr__(self) -> str:
        return self.layout().text()

    def _repr_html_(self) -> str:
        return self.layout().html()


def _plain(value: Any) -> Any:
    if isinstance(value, Method):
        return method_to_dict(value)
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
