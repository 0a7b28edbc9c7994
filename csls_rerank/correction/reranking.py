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
_TELLING = 8  # entries from which an ascending list is no accident


def rerank(
    cosines: Any, ids: Any, penalties: Any, k: int = 10, *, method: Method = CSLS()
) -> SearchResult:
    """The best `k` of each query's candidates.

    `cosines`, `ids` and `penalties` share one shape, (queries, candidates) or (candidates,),
    in any order but worst first. Id -1 marks padding, whose cosine and penalty are ignored.
    `method` is the one that made the penalties; here it only sets the k of r_k(x).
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
        scratch = np.empty((3, depth + 16), np.float32), np.empty((2, depth), np.int64)
        fault = rank_lists(
            cosines[rows], ids[rows], penalties[rows], method.gain, min(method.query_k, depth),
            *scratch, result.scores[rows], result.ids[rows],
        )  # fmt: skip
        if fault >= 0:
            entry = divmod(start * depth + fault, depth)
            raise ValueError(_fault(entry[0], cosines[entry], ids[entry], penalties[entry]))

    run_chunks(rank, len(ids), max(_CHUNK_ENTRIES // max(depth, 1), 1), available_threads())
    if ids.size and depth >= _TELLING and _all_ascend(cosines, ids):
        raise ValueError(
            "cosines: every list ascends, as a store's distances do; pass similarities, such as "
            "1 - d for a cosine distance, or 1 - d / 2 for squared L2 between unit vectors"
        )
    return result


def _all_ascend(cosines: np.ndarray, ids: np.ndarray) -> bool:
    """Of the lists that are long enough to tell. No store lists its worst first."""
    if cosines[0, 0] > cosines[0, 1] and ids[0, :_TELLING].tolist().count(-1) == 0:
        return False
    ascended = False
    for row, its_ids in zip(cosines, ids, strict=True):
        values = row[its_ids >= 0]
        if len(values) >= _TELLING and values.min() < values.max():
            if (values[1:] < values[:-1]).any():
                return False
            ascended = True
    return ascended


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
