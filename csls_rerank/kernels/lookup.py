"""From sparse int64 ids to slots, by an open-addressing table of slot numbers.

An empty table means that every id equals its slot.
"""

import numpy as np

from .compiling import Int32s, Int32sOut, Ints, IntsOut, kernel, step


@step
def _bucket(ids: np.ndarray, buckets: np.ndarray, wanted: int) -> int:
    """The bucket that holds the id, or the free one where it belongs."""
    mixed = np.uint64(wanted) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    bucket = np.int64(((mixed >> np.uint64(32)) * np.uint64(len(buckets))) >> np.uint64(32))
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
        slots[i] = slot_of(ids, buckets, wanted[i])
