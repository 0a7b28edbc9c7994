"""How much hubs dominate an index's results, measured without labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..correction.methods import Method
from ..correction.reference import repeated_rows
from ..index.wrapper import CSLSIndex
from ..inputs import as_count, unit_vectors
from ..measures.reports import Layout, Report
from ..support.arrays import sample_rows
from .evaluation import check_index

_SAMPLE = 4000
_WORST = 5
_DRIFT_SAMPLE, _DRIFT_LEAST, _DRIFT_NEIGHBOURS, _SHUFFLES = 500, 10, 5, 499
_DRIFT_P, _DRIFT_SEPARATION = 0.01, 0.55


@dataclass(frozen=True)
class Hubness:
    """A vector's k-occurrence is the number of queries that have it in their top k."""

    hub_mass: float  # share of first places taken by the top 1% of vectors
    skewness: float
    robin_hood: float
    gini: float
    never_retrieved: float
    worst_hubs: list[tuple[int, int]]  # id and k-occurrence
    histogram: list[int]  # how many vectors have each k-occurrence, from 0


@dataclass(frozen=True)
class Drift:
    """In an even mix of live and reference queries, how often neighbours are of one kind."""

    drifted: bool | None  # None with too few distinct queries to tell
    separation: float | None  # 0.5 if the two are alike, 1 if they are apart
    p_value: float | None


@dataclass(frozen=True, repr=False)
class Diagnosis(Report):
    method: Method
    queries: int
    vectors: int
    k: int
    before: Hubness
    after: Hubness
    stored_anisotropy: float
    query_anisotropy: float
    centroid_drift: float
    drift: Drift

    def layout(self) -> Layout:
        measures = {
            "Hub mass (first places of the top 1%)": "hub_mass",
            f"Skewness of {self.k}-occurrence": "skewness",
            "Robin Hood index": "robin_hood",
            "Gini index": "gini",
            "Share never retrieved": "never_retrieved",
        }
        sides = self.before, self.after
        rows = [["", "cosine", type(self.method).__name__]]
        rows += [
            [label, *(f"{getattr(side, name):.3f}" for side in sides)]
            for label, name in measures.items()
        ]
        for place, hubs in enumerate(zip(*(side.worst_hubs for side in sides), strict=False), 1):
            rows.append([f"Hub {place}", *(f"id {id_}: {count:,} times" for id_, count in hubs)])
        notes = [
            f"Anisotropy: {self.stored_anisotropy:.3f} stored, "
            f"{self.query_anisotropy:.3f} queries. Centroid drift: {self.centroid_drift:.3f}.",
            _drift_note(self.drift),
        ]
        if self.queries * self.k < self.vectors:
            notes.append("So few queries cannot reach every vector: compare the columns only.")
        return Layout(
            f"Hubness of {self.vectors:,} vectors under {self.queries:,} queries", rows, notes
        )

    def plot(self, ax: Any = None) -> Any:
        """Draws the k-occurrence distribution before and after, and returns the axes."""
        if ax is None:
            try:
                from matplotlib import pyplot
            except ImportError as error:
                raise ImportError("plot needs matplotlib: install the [plot] extra") from error
            ax = pyplot.subplots(layout="constrained")[1]
        for label, side in (("cosine", self.before), (type(self.method).__name__, self.after)):
            at_least = np.cumsum(side.histogram[::-1])[::-1]
            ax.step(np.arange(len(at_least)), at_least, where="pre", label=label)
        ax.set(
            yscale="log",
            xlabel=f"times in a top {self.k}",
            ylabel="vectors retrieved at least so often",
        )
        ax.legend()
        return ax


def _drift_note(drift: Drift) -> str:
    if drift.drifted is None:
        return "Too few distinct queries to tell whether they have drifted from the reference."
    evidence = f"(separation {drift.separation:.2f}, p = {drift.p_value:.3f})"
    if drift.drifted:
        return f"The queries have drifted from the reference {evidence}: refit on recent ones."
    return f"The queries look like the reference {evidence}."


def diagnose(index: CSLSIndex, queries: Any, *, k: int = 10, seed: int = 0) -> Diagnosis:
    """Hubness by cosine and by the index's method, the geometry behind it, and query drift."""
    check_index(index)
    units, ids = unit_vectors(queries, "queries", index.d), index.ids
    if not len(units) or not len(ids):
        raise ValueError(
            f"{'the index' if len(units) else 'queries'} is empty; nothing to diagnose"
        )
    k = min(as_count(k, "k"), len(ids))
    before, after = (
        _hubness(search(units, k).ids, ids) for search in (index.cosine_search, index.search)
    )
    stored, reference = index.sample(_SAMPLE)
    centres = [side.mean(axis=0, dtype=np.float64) for side in (stored, units)]
    lengths = max(float(np.prod(np.linalg.norm(centres, axis=1))), 1e-30)
    return Diagnosis(
        index.method, len(units), len(ids), k, before, after,
        _anisotropy(stored), _anisotropy(units), float(1 - centres[0] @ centres[1] / lengths),
        _drift(units, reference, np.random.default_rng(seed)),
    )  # fmt: skip


def _hubness(found: np.ndarray, ids: np.ndarray) -> Hubness:
    def occurrences(results: np.ndarray) -> np.ndarray:
        return np.bincount(np.searchsorted(ids, results[results >= 0]), minlength=len(ids))

    counts, firsts, n = occurrences(found), np.sort(occurrences(found[:, 0])), len(ids)
    deviations, total = counts - counts.mean(), max(int(counts.sum()), 1)
    order = np.argsort(-counts, kind="stable")
    return Hubness(
        hub_mass=float(firsts[-((n + 99) // 100) :].sum() / max(firsts.sum(), 1)),
        skewness=float((deviations**3).mean() / counts.std() ** 3) if counts.std() else 0.0,
        robin_hood=float(np.abs(deviations).sum() / (2 * total)),
        gini=float(((n - 1 - 2.0 * np.arange(n)) * counts[order]).sum() / (n * total)),
        never_retrieved=float((counts == 0).mean()),
        worst_hubs=[(int(ids[i]), int(counts[i])) for i in order[:_WORST]],
        histogram=np.bincount(counts).tolist(),
    )


def _anisotropy(units: np.ndarray) -> float:
    """The mean cosine of distinct pairs."""
    total, n = units.sum(axis=0, dtype=np.float64), len(units)
    return float((total @ total - n) / (n * (n - 1))) if n > 1 else 0.0


def _drift(live: np.ndarray, reference: np.ndarray, random: np.random.Generator) -> Drift:
    """A nearest-neighbour two-sample test, with a p-value from shuffled labels."""
    live = live[sample_rows(len(live), 8 * _SAMPLE)]
    live = live[~repeated_rows(live)]  # as in the reference
    size = min(len(live), len(reference), _DRIFT_SAMPLE)
    if size < _DRIFT_LEAST:
        return Drift(None, None, None)
    mixed = np.vstack([random.choice(side, size, replace=False) for side in (live, reference)])
    cosines = mixed @ mixed.T
    np.fill_diagonal(cosines, -np.inf)
    neighbours = np.argpartition(-cosines, _DRIFT_NEIGHBOURS, axis=1)[:, :_DRIFT_NEIGHBOURS]
    kinds = np.arange(2 * size) < size
    labelled = np.vstack([kinds, random.permuted(np.tile(kinds, (_SHUFFLES, 1)), axis=1)])
    alike = (labelled[:, neighbours] == labelled[:, :, None]).mean(axis=(1, 2))
    separation, p_value = float(alike[0]), float((alike >= alike[0]).mean())
    return Drift(p_value <= _DRIFT_P and separation >= _DRIFT_SEPARATION, separation, p_value)
