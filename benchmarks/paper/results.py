"""A study's tables on disk, one file each."""

from __future__ import annotations

from pathlib import Path

from benchmarks.paper.study import Tables
from benchmarks.tables import load_table, save_table


def save(tables: Tables, directory: Path) -> None:
    for name, table in tables.items():
        save_table(table, directory / f"{name}.json")


def load(directory: Path) -> Tables:
    if not (directory / "study.json").is_file():
        raise ValueError(f"{directory} holds no results; write some with --output")
    return {path.stem: load_table(path) for path in sorted(directory.glob("*.json"))}
