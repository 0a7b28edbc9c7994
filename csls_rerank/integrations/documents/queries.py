"""A reference, or the queries of clicks, given as texts or as vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def _is_matrix(value: Any) -> bool:
    return len(getattr(value, "shape", ())) > 1


def embedded(queries: Any, embed: Callable[[str], Any]) -> Any:
    """Embeds each distinct text once, and keeps the repeats, which tell of demand."""
    if isinstance(queries, str) or _is_matrix(queries) or not isinstance(queries, Iterable):
        return queries
    rows = queries.to_pylist() if hasattr(queries, "to_pylist") else list(queries)
    if not any(isinstance(row, str) for row in rows):
        return rows
    for place, row in enumerate(rows):
        if not isinstance(row, str):
            raise TypeError(f"the queries are texts, but number {place} is {row!r:.60}")
    vectors = {text: embed(text) for text in dict.fromkeys(rows)}
    return [vectors[text] for text in rows]


def width_of(reference: Any) -> int:
    """Of what `embedded` returned."""
    if _is_matrix(reference):
        return reference.shape[1]
    if isinstance(reference, list) and reference and hasattr(reference[0], "__len__"):
        return len(reference[0])
    raise ValueError(f"reference must hold query texts or vectors, got {reference!r:.60}")
