"""A fitted index between two changes, and how the next one is worked out from it."""

from __future__ import annotations

import logging
from typing import Any, NamedTuple

import numpy as np

from ..catalog.catalog import Catalog
from ..catalog.changes import Change
from ..catalog.stocktaking import renumbered
from ..correction.blocks import Running, Source
from ..correction.clicks import Clicks, as_clicks
from ..correction.correction import Correction, fit
from ..correction.model import Measured, Method
from ..correction.reference import Reference
from ..inputs import as_threads
from ..kernels.scoring import BLANK_PENALTY
from ..search.base import Settings
from ..search.depth import Depth, Probes
from ..search.searcher import Searcher, choose_strategy

_SAMPLED = 400  # queries that tell a strategy where to centre its codes
log = logging.getLogger(__name__)


class Setup(NamedTuple):
    """What the caller gave, beside the engine."""

    method: Method
    reference: Reference | None  # None when the stored vectors are their own
    clicks: Clicks | None
    low_memory: bool
    threads: int | None
    progress: bool | None

    @property
    def usable_clicks(self) -> Clicks | None:
        """They are kept through a refit with a method that cannot learn from them."""
        return self.clicks if self.method.takes_clicks else None

    def with_clicks(self, clicks: Any, d: int) -> Setup:
        setup = self._replace(clicks=as_clicks(clicks, d))
        self.method.check_clicks(setup.clicks)
        return setup

    def renumbered(self, before: Catalog, after: Catalog) -> Setup:
        """With each click still on its vector, after a stocktaking."""
        if self.clicks is None:
            return self
        queries, ids = self.clicks.queries, renumbered(self.clicks.ids, before, after)
        clicks = Clicks(None if queries is None else queries[ids >= 0], ids[ids >= 0])
        return self._replace(clicks=clicks if len(clicks.ids) else None)

    def running(self, client: Any = None) -> Running:
        return Running(self.threads, self.progress, client)


def source_of(reader: Catalog | Change, slots: np.ndarray, d: int) -> Source:
    return Source(lambda start, stop: reader.read(slots[start:stop]), (len(slots), d))


def _measured_table(catalog: Catalog, slots: np.ndarray, measured: Measured) -> Catalog:
    # The walk still passes through the other slots, so they need a typical penalty.
    typical = measured.penalties.mean() if len(slots) else 0
    penalties = np.full(catalog.table.size, typical, np.float32)
    radii = np.zeros_like(penalties)
    penalties[slots], radii[slots] = measured
    return catalog._replace(table=catalog.table.replacing(penalties=penalties, radii=radii))


class State(NamedTuple):
    setup: Setup
    catalog: Catalog
    correction: Correction
    searcher: Searcher
    fitted_size: int

    @classmethod
    def fitted(
        cls, setup: Setup, catalog: Catalog, client: Any = None, updating: bool = False
    ) -> State:
        slots = catalog.table.findable_slots()
        correction, measured = fit(
            setup.method, source_of(catalog, slots, catalog.d), catalog.table["ids"][slots],
            setup.reference, setup.usable_clicks, setup.running(client), updating=updating,
        )  # fmt: skip
        catalog = _measured_table(catalog, slots, measured)
        return cls.searchable(setup, catalog, correction, len(slots))

    @classmethod
    def searchable(
        cls, setup: Setup, catalog: Catalog, correction: Correction, fitted_size: int,
        depths: dict[str, Depth] | None = None,
    ) -> State:  # fmt: skip
        """`depths` holds any depth that is known already, by the name of its strategy."""
        _drop_codes(setup, correction)
        probes = Probes(setup.reference, correction.map)
        sample = None if setup.low_memory else probes.mapped(probes.sample(catalog, _SAMPLED))
        strategy = choose_strategy(catalog, Settings(sample, as_threads(setup.threads)))
        searcher = Searcher(strategy, setup.method, probes, (depths or {}).get(strategy.name))
        return cls(setup, catalog, correction, searcher, fitted_size)

    def following(self, change: Change) -> State:
        """The state for after a change that has not been applied yet."""
        setup, correction, after = self.setup, self.correction, change.after
        table, first = after.table, change.before.table.size
        if correction.coupled:
            slots = change.findable_slots()
            correction, measured = fit(
                setup.method, source_of(change, slots, after.d), table["ids"][slots],
                setup.reference, setup.usable_clicks, setup.running(), updating=True,
            )  # fmt: skip
            change = change._replace(after=_measured_table(after, slots, measured))
        elif len(change.added):
            slots = np.arange(first, table.size)
            if "findable" in table:
                slots = slots[table["findable"][first:]]
            source, ids = source_of(change, slots, after.d), table["ids"][slots]
            measured = correction.measure(source, ids, setup.running())
            table["penalties"][slots], table["radii"][slots] = measured
        _drop_codes(setup, correction)
        strategy = self.searcher.strategy.following(change)
        probes = Probes(setup.reference, correction.map)
        searcher = Searcher(strategy, setup.method, probes, self.searcher.depth)
        return State(setup, change.after, correction, searcher, self.fitted_size)

    def renewed(self) -> State | None:
        """Fitted or calibrated again, if the index has outgrown what was measured."""
        count = self.catalog.table.findable
        if self.correction.provisional and count >= max(2 * self.fitted_size, 1):
            log.info("refitting, as the index has grown to %d vectors", count)
            return State.fitted(self.setup, self.catalog, updating=True)
        if self.searcher.depth.is_outdated(self.catalog.table):
            log.info("recalibrating, as the index has changed much; it has %d vectors", count)
            return State.searchable(self.setup, self.catalog, self.correction, self.fitted_size)
        if (strategy := self.searcher.strategy).outgrown():
            log.info("preparing the %s anew, as many vectors have changed", strategy.name)
            depths = {strategy.name: self.searcher.depth}
            return State.searchable(
                self.setup, self.catalog, self.correction, self.fitted_size, depths
            )
        return None

    def penalties(self, slots: np.ndarray) -> np.ndarray:
        table = self.catalog.table
        penalties = table["penalties"][slots]
        if "findable" in table:
            penalties[~table["findable"][slots]] = BLANK_PENALTY
        return penalties

    def describe(self) -> dict[str, Any]:
        catalog, setup, strategy = self.catalog, self.setup, self.searcher.strategy
        return {
            "index": catalog.engine.description,
            "vectors": catalog.table.live,
            "dimensions": catalog.d,
            "method": repr(setup.method),
            "reference": "self" if setup.reference is None else len(setup.reference),
            "clicks": 0 if setup.clicks is None else len(setup.clicks.ids),
            "search": strategy.name,
            "candidates": strategy.least_depth and self.searcher.default_depth(10),
            "tombstones": catalog.engine.size() - catalog.table.live,
            "zero_vectors": catalog.table.live - catalog.table.findable,
            "originals": catalog.originals is not None,
            "low_memory": setup.low_memory,
        }


def _drop_codes(setup: Setup, correction: Correction) -> None:
    if setup.low_memory and correction.reference is not None:
        correction.reference.drop_codes()
