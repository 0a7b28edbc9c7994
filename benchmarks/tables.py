"""Result tables: as JSON with a row to a line, so that changes are legible, and as Markdown."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


class Markdown(str):
    """Text that is already marked up, and so is not escaped."""


def escape(text: str) -> str:
    return _MARKUP.sub(lambda mark: "\\" + mark.group(), " ".join(text.split()))


def _cell(value: Any) -> str:
    if isinstance(value, Markdown):
        return value
    if pd.isna(value):
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else escape(str(value))


def markdown(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    header = list(header)
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _rounded(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    return None if pd.isna(value) else float(f"{value:.5g}")


def save_table(table: pd.DataFrame, path: Path) -> None:
    rows = table.to_dict("split")["data"]
    lines = ",\n".join(json.dumps([_rounded(value) for value in row]) for row in rows)
    text = f'{{"columns": {json.dumps(list(table.columns))},\n"data": [\n{lines}\n]}}\n'
    path.write_text(text, encoding="utf-8")


def load_table(path: Path) -> pd.DataFrame:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        return pd.DataFrame(content["data"], columns=content["columns"])
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is not a result table; move it elsewhere") from None
