"""The scan's scratch space. Small ones are reused: making one costs more than a small search."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from ..kernels.screen import Bench, new_bench
from ..kernels.topk import Pending, new_pending

_KEPT_ENTRIES = 2048  # rows times room


class Scratch(NamedTuple):
    bench: Bench
    pending: Pending
    idle: deque[Scratch] | None  # where it goes after use


@lru_cache(maxsize=8)
def _idle(*shape: int) -> deque[Scratch]:
    return deque(maxlen=16)


def borrow(rows: int, d: int, width: int, members: int, room: int) -> Scratch:
    idle = _idle(rows, d, width, members, room) if rows * room <= _KEPT_ENTRIES else None
    if idle:
        with suppress(IndexError):  # another thread may have taken the last
            return idle.pop()
    return Scratch(new_bench(rows, d, width, members), new_pending(rows, room), idle)


def give_back(scratch: Scratch) -> None:
    if scratch.idle is not None:
        scratch.idle.append(scratch)
