"""What users chose."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..inputs import as_ids, unit_vectors
from .reference import zero_rows

_NAME = "the queries of clicks"


class Clicks(NamedTuple):
    queries: np.ndarray | None  # unit rows, if they were logged
    ids: np.ndarray  # the id chosen for each, which may no longer be stored


def as_clicks(value: Any, d: int | None) -> Clicks | None:
    """A checked copy of `(queries, ids)`, or None if there are no clicks."""
    if value is None:
        return None
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError("clicks must be a pair (queries, ids); for ids alone, pass (None, ids)")
    ids = as_ids(value[1], "the ids of clicks").copy()
    queries = None if value[0] is None else unit_vectors(value[0], _NAME, d, blanks=True)
    if queries is not None and len(queries) != len(ids):
        raise ValueError(f"clicks has {len(queries)} queries and {len(ids)} ids; give one id each")
    if len(ids) and ids.min() < 0:
        raise ValueError(f"clicks holds id {ids.min()}; leave out the queries without a click")
    if queries is not None and len(blanks := zero_rows(queries)):  # a log has empty texts
        queries, ids = np.delete(queries, blanks, axis=0), np.delete(ids, blanks)
    return Clicks(queries, ids) if len(ids) else None
