"""How much hubs dominate an index's results, measured without labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..correction.methods import Method
from ..index.wrapper import CSLSIndex
from ..inputs import as_count, unit_vectors
from ..measures.drift import Drift, measure_drift
from ..measures.reports import Layout, Report
from ..support.arrays import sample_rows
from .evaluation import check_index
from .verdict import SKEW_SAMPLE, Verdict, hub_ratio, judge, popular_share

_SAMPLE = 16_000  # of each side
_WORST = 5
_VERDICT_K = 10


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
    verdict: Verdict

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
        ]
        if self.drift.drifted is not None:
            notes.append(
                f"Separation from the reference: {self.drift.separation:.2f}, "
                f"p = {self.drift.p_value:.3f}."
            )
        if self.queries * self.k < self.vectors:
            notes.append("So few queries cannot reach every vector: compare the columns only.")
        title = f"Hubness of {self.vectors:,} vectors under {self.queries:,} queries"
        return Layout(title, rows, [*notes, "", "Verdict", *str(self.verdict).splitlines()])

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


def diagnose(index: CSLSIndex, queries: Any, *, k: int = 10, seed: int = 0) -> Diagnosis:
    """Hubness by cosine and by the index's method, the geometry behind it, and a verdict."""
    check_index(index)
    units, ids = unit_vectors(queries, "queries", index.d), index.ids
    if not len(units) or not len(ids):
        raise ValueError(
            f"{'the index' if len(units) else 'queries'} is empty; nothing to diagnose"
        )
    k = min(as_count(k, "k"), len(ids))
    before, after = _results(index, units, max(k, _VERDICT_K))
    stored, reference = index.sample(_SAMPLE)
    centres = [side.mean(axis=0, dtype=np.float64) for side in (stored, units)]
    lengths = max(float(np.prod(np.linalg.norm(centres, axis=1))), 1e-30)
    live = units[sample_rows(len(units), _SAMPLE)]
    drift = measure_drift(live, reference, np.random.default_rng(seed))

    log = reference[: 0 if index.info()["reference"] == "self" else None]
    shares = [_popular_share(index, side) for side in (live, log) if len(side)]
    verdict = judge(
        index.method, len(log), hub_ratio(before[:, :_VERDICT_K], len(ids)),
        max((share for share in shares if share is not None), default=None),
        float((before[:, 0] != after[:, 0]).mean()), drift.drifted,
    )  # fmt: skip
    return Diagnosis(
        index.method, len(units), len(ids), k,
        _hubness(before[:, :k], ids), _hubness(after[:, :k], ids),
        _anisotropy(stored), _anisotropy(units), float(1 - centres[0] @ centres[1] / lengths),
        drift, verdict,
    )  # fmt: skip


def _results(index: CSLSIndex, units: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    return index.cosine_search(units, k).ids, index.search(units, k).ids


def _popular_share(index: CSLSIndex, units: np.ndarray) -> float | None:
    before, after = _results(index, units[sample_rows(len(units), SKEW_SAMPLE)], 1)
    return popular_share(before[:, 0], after[:, 0], len(index))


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
