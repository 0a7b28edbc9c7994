"""CSLS for candidate lists from any store."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..exact.results import SearchResult, empty_result
from ..inputs import as_count, as_integers, as_numbers, check_result_size
from ..kernels.scoring import COSINE_LIMIT, rank_lists
from ..support.threads import available_threads, run_chunks
from .csls import CSLS
from .methods import as_method
from .model import Method

_CHUNK_ENTRIES = 1 << 16


def rerank(
    cosines: Any, ids: Any, penalties: Any, k: int = 10, *, method: Method = CSLS()
) -> SearchResult:
    """The best `k` of each query's candidates.

    `cosines`, `ids` and `penalties` share one shape, (queries, candidates) or (candidates,),
    in any order. Id -1 marks padding, whose cosine and penalty are ignored. `method` is the one
    that made the penalties; here it only sets the k of r_k(x).
    """
    if as_method(method).maps:
        raise ValueError(f"{method} ranks the queries that it maps; use Correction.rerank")
    return rank_candidates(cosines, ids, penalties, k, method)


def rank_candidates(cosines: Any, ids: Any, penalties: Any, k: int, method: Method) -> SearchResult:
    k = as_count(k, "k")
    ids = as_integers(ids, "ids")
    cosines, penalties = _as_floats(cosines, "cosines"), _as_floats(penalties, "penalties")
    if ids.ndim < 2 or cosines.ndim < 2 or penalties.ndim < 2:
        cosines, ids, penalties = (a if a.ndim > 1 else a[None] for a in (cosines, ids, penalties))
    if ids.ndim != 2 or not ids.shape == cosines.shape == penalties.shape:
        raise ValueError(
            f"cosines {cosines.shape}, ids {ids.shape} and penalties {penalties.shape} must share "
            "one shape, (queries, candidates); look the penalties up by id first"
        )
    check_result_size(len(ids), k)
    result = empty_result(len(ids), k)
    depth = ids.shape[1]

    def rank(start: int, stop: int) -> None:
        rows = slice(start, stop)
        nearest = np.empty(min(method.query_k, depth) + 16, np.float32)
        fault = rank_lists(
            cosines[rows], ids[rows], penalties[rows], method.gain, nearest,
            result.scores[rows], result.ids[rows],
        )  # fmt: skip
        if fault >= 0:
            entry = divmod(start * depth + fault, depth)
            raise ValueError(_fault(entry[0], cosines[entry], ids[entry], penalties[entry]))

    threads = available_threads() if ids.size > _CHUNK_ENTRIES else 1
    run_chunks(rank, len(ids), max(_CHUNK_ENTRIES // max(depth, 1), 1), threads)
    return result


def _as_floats(values: Any, name: str) -> np.ndarray:
    array = as_numbers(values, name)
    if array.dtype == np.float32 and array.flags.carray:
        return array
    with np.errstate(over="ignore"):
        return np.require(array, np.float32, ["C", "A"])


def _fault(row: int, cosine: float, id_: int, penalty: float) -> str:
    if id_ < 0:
        return f"ids holds {id_} in row {row}; ids must not be negative, -1 marks padding"
    name, value, wanted = "cosines", cosine, "cosines from -1 to 1, not distances"
    if abs(cosine) <= COSINE_LIMIT:
        name, value, wanted = "penalties", penalty, "finite numbers"
    return f"{name}: row {row} holds {value:g}; pass {wanted}, and mark padding with id -1"
