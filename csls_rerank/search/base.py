"""What a way of searching is asked, and what it must offer."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from ..catalog.catalog import Catalog
from ..catalog.changes import Change
from ..exact.ranking import Found
from ..kernels.scoring import Scoring


class Settings(NamedTuple):
    queries: np.ndarray | None  # some mapped reference queries, for int8 codes; None to keep none
    threads: int


@dataclass(slots=True)
class Request:
    k: int
    depth: int
    scoring: Scoring  # for a search by cosine, with a gain of 1 and penalties of 0
    reciprocal: bool
    count: int  # of the slots that may be returned; at least 1
    allowed: np.ndarray | None  # those slots, ascending, under a filter
    eligible: np.ndarray  # the same as a mask; empty for all. Filled in after `cost` is asked


class Scannable(Protocol):
    """What a scan reads the stored vectors from, as from the catalog."""

    @property
    def d(self) -> int: ...
    def read(self, slots: np.ndarray) -> np.ndarray: ...
    def cosines(self, queries: np.ndarray, slots: np.ndarray, out: np.ndarray) -> None: ...


class Strategy(ABC):
    """Never changed once searches can see it, except by `attach`."""

    name: str
    rounding = 1e-6  # how far off its cosines may be
    least_depth: int | None = 24  # None if the depth plays no part
    # The depth is calibrated on so many queries. The target leaves room above the promised 98%
    # for sampling error and unseen queries.
    calibration_queries, target_recall = 400, 0.992

    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        self.catalog, self.settings = catalog, settings

    def following(self, change: Change) -> Self:
        """The strategy for after a change that has not been applied yet, and may never be.

        `change.after` has its new penalties. All that can fail or allocate belongs here.
        """
        twin = copy.copy(self)
        twin.catalog = change.after
        return twin

    def outgrown(self) -> bool:
        """Whether, after its changes, a new one would repay its cost by searching faster."""
        return False

    def attach(self) -> None:  # noqa: B027
        """Takes its views of the engine's memory: before the first search, and after every change
        to the engine, failed ones too. It must be quick, and allocate next to nothing."""

    @abstractmethod
    def cost(self, request: Request) -> float:
        """Of one query, in the units of `scan_cost`."""

    def scan_cost(self, request: Request) -> float:
        return request.count * self.catalog.engine.read_cost

    def source(self) -> Scannable:
        return self.catalog

    @abstractmethod
    def search(self, queries: np.ndarray, request: Request, raw: np.ndarray) -> Found:
        """For at least one unit query, as mapped. `raw` holds them as they were given."""
