"""Result tables on disk: one JSON file each, with a row to a line so that changes are legible."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.paper.study import Tables


def rounded(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    return None if pd.isna(value) else float(f"{value:.5g}")


def save(tables: Tables, directory: Path) -> None:
    for name, table in tables.items():
        rows = table.to_dict("split")["data"]
        lines = ",\n".join(json.dumps([rounded(value) for value in row]) for row in rows)
        text = f'{{"columns": {json.dumps(list(table.columns))},\n"data": [\n{lines}\n]}}\n'
        (directory / f"{name}.json").write_text(text, encoding="utf-8")


def load(directory: Path) -> Tables:
    if not (directory / "study.json").is_file():
        raise ValueError(f"{directory} holds no results; write some with --output")
    tables = {}
    for path in sorted(directory.glob("*.json")):
        try:
            content = json.loads(path.read_text(encoding="utf-8"))
            tables[path.stem] = pd.DataFrame(content["data"], columns=content["columns"])
        except (KeyError, TypeError, ValueError):
            raise ValueError(f"{path} is not a result table; move it elsewhere") from None
    return tables
