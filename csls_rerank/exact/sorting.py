"""Top k by sorting every cosine, for a k that is a large share of the columns."""

from __future__ import annotations

import numpy as np

from ..kernels.screen import GROUP, new_bench
from ..kernels.sorting import cosine_keys, read_keys
from ..kernels.topk import Found
from ..support.threads import even_chunk, run_chunks
from .passes import Pass

_KEYS_AT_ONCE = 1 << 20


def sorting_pays(k: int, count: int) -> bool:
    return k > 128 and 16 * k > count


def fill_by_sorting(plan: Pass, found: Found, rows: np.ndarray, threads: int) -> None:
    columns = plan.listed if len(plan.listed) else np.arange(plan.size)

    def fill(start: int, stop: int) -> None:
        keys = np.empty((2, stop - start, len(columns)), np.int64)
        bench = new_bench(stop - start, rows.shape[1], 0, stop - start)
        cosine_keys(rows[start:stop], plan.vectors, columns, plan.penalties, bench, keys)
        for best, values, places in zip(keys, found[::2], found[1::2], strict=True):
            k = values.shape[1]
            if 0 < k < len(columns):
                best.partition(k - 1)
            best[:, :k].sort()
            read_keys(best, columns, values[start:stop], places[start:stop])

    largest = min(max(_KEYS_AT_ONCE // max(len(columns), 1), 1), GROUP)
    run_chunks(fill, len(rows), even_chunk(len(rows), largest, threads), threads)
