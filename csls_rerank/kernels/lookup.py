"""From sparse int64 ids to slots, by an open-addressing table of slot numbers.

An empty table means that every id equals its slot.
"""

import numpy as np

from .compiling import Int32s, Int32sOut, Ints, IntsOut, kernel, step
from .simd import prefetch

_AHEAD = 12


@step
def _home(buckets: np.ndarray, wanted: int) -> int:
    mixed = np.uint64(wanted) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64(((mixed >> np.uint64(32)) * np.uint64(len(buckets))) >> np.uint64(32))


@step
def _bucket(ids: np.ndarray, buckets: np.ndarray, wanted: int) -> int:
    """The bucket that holds the id, or the free one where it belongs."""
    bucket = _home(buckets, wanted)
    while buckets[bucket] >= 0 and ids[buckets[bucket]] != wanted:
        bucket = bucket + 1 if bucket + 1 < len(buckets) else 0
    return bucket


@step
def slot_of(ids: np.ndarray, buckets: np.ndarray, wanted: int) -> int:
    if not len(buckets):
        return wanted if 0 <= wanted < len(ids) else -1
    return np.int64(buckets[_bucket(ids, buckets, wanted)])


@kernel
def enter_slots(ids: Ints, buckets: Int32sOut, first: int) -> None:
    """An id that was removed and added again points to its newest slot."""
    for slot in range(first, len(ids)):
        buckets[_bucket(ids, buckets, ids[slot])] = slot


@kernel
def find_slots(ids: Ints, buckets: Int32s, wanted: Ints, slots: IntsOut) -> None:
    for i in range(len(wanted)):
        if len(buckets) and i + 2 * _AHEAD < len(wanted):  # each lookup misses the cache twice
            prefetch(buckets, _home(buckets, wanted[i + 2 * _AHEAD]))
            prefetch(ids, max(buckets[_home(buckets, wanted[i + _AHEAD])], 0))
        slots[i] = slot_of(ids, buckets, wanted[i])
