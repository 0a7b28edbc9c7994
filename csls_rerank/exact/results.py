"""What a search returns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class SearchResult(NamedTuple):
    """Shaped (queries, k), best first. A short row ends in score -inf and id -1."""

    scores: np.ndarray
    ids: np.ndarray


def empty_result(rows: int, k: int) -> SearchResult:
    return SearchResult(np.empty((rows, k), np.float32), np.empty((rows, k), np.int64))


def padded_result(rows: int, k: int) -> SearchResult:
    return SearchResult(np.full((rows, k), -np.inf, np.float32), np.full((rows, k), -1, np.int64))
