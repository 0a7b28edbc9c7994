"""What a diagnosis comes to: hubs, skew and drift, and what to do about them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..correction.methods import Cosine, Method

SKEW_SAMPLE = 1000  # queries; the share that popular vectors take grows with the sample
_LEAST_QUERIES, _LEAST_VECTORS, _LEAST_OVERLAPS = 100, 50, 20
_MILD, _STRONG, _EXTREME = 1.15, 1.5, 8.0  # hub ratios
_SKEWED, _FEW_CHANGES = 0.3, 0.04


@dataclass(frozen=True)
class Verdict:
    """A finding is None where the queries cannot tell."""

    hubs: bool | None  # worth correcting
    skewed: bool | None
    drifted: bool | None
    hub_ratio: float | None
    popular_share: float | None
    changed: float  # the share of first results that the method changes
    findings: list[str]
    next_steps: list[str]

    def __str__(self) -> str:
        return "\n".join([*self.findings, f"Next: {' '.join(self.next_steps)}"])


def hub_ratio(found: np.ndarray, vectors: int) -> float | None:
    """How many results two queries share, as a multiple of chance; None if that is too noisy.

    One query stands for all with the same first result, or a popular need would pass for a hub.
    """
    lists = found[np.unique(found[:, 0], return_index=True)[1], : vectors // 5]
    counts = np.unique(lists[lists >= 0], return_counts=True)[1]
    overlaps = float(counts @ (counts - 1.0)) / 2
    chance = math.comb(len(lists), 2) * lists.shape[1] ** 2 / vectors
    if vectors < _LEAST_VECTORS or max(overlaps, chance) < _LEAST_OVERLAPS:
        return None
    ratio, error = overlaps / chance, math.sqrt(2 / chance)
    return ratio if abs(ratio - _MILD) > error or error < 0.1 else None


def popular_share(by_cosine: np.ndarray, by_method: np.ndarray, vectors: int) -> float | None:
    """The share of queries whose first result is first far more often than even demand allows.

    A hub draws a crowd too, but the method disperses it, and such a query counts half.
    """
    if len(by_cosine) < _LEAST_QUERIES:
        return None
    fair = len(by_cosine) / vectors
    counts = np.concatenate(
        [
            np.unique(ids, return_counts=True)[1]
            for ids in (by_cosine, by_cosine[by_cosine == by_method])
        ]
    )
    return float(counts[counts > fair + 3 * math.sqrt(fair) + 2].sum() / (2 * len(by_cosine)))


def judge(
    method: Method,
    log: int,
    ratio: float | None,
    popular: float | None,
    changed: float,
    drifted: bool | None,
) -> Verdict:
    """`log` is the number of reference queries, and 0 for "self"."""
    corrects = not isinstance(method, Cosine)
    idle = corrects and log >= _LEAST_QUERIES and not drifted and changed < _FEW_CHANGES
    hubs = False if idle and ratio else None if ratio is None else ratio >= _MILD
    strong = bool(hubs and ratio and ratio >= _STRONG)
    skewed = None if popular is None else popular >= _SKEWED
    if skewed and ratio and ratio >= (_EXTREME if corrects else _STRONG):
        skewed = None  # what is left of such hubs looks like demand

    findings = [_on_hubs(hubs, strong, ratio, changed), _on_skew(skewed, popular)]
    steps = []
    if not log:
        findings.append('Drift: the reference is "self", and the queries ' + _LIKE[drifted])
    else:
        findings.append(_DRIFT[drifted])
    if drifted:
        steps.append("Refit with recent queries as the reference.")
    elif log < _LEAST_QUERIES and hubs:
        steps.append("Refit with a thousand or more real queries as the reference.")
    if skewed and corrects and not method.takes_clicks:
        steps.append(
            f"Switch to RobustCSLS(): {type(method).__name__} takes popular vectors for hubs, "
            "and can lose to cosine on such a log."
        )
    elif not corrects and (hubs or skewed):
        steps.append("Try RobustCSLS().")
    elif hubs and not steps:
        steps.append("Keep the correction.")
    elif hubs is False and not skewed:
        steps.append("Expect little from any correction: plain cosine is likely as good.")
    if skewed:
        steps.append("If you record what users choose, fit with clicks: skew makes them pay most.")
    if strong:
        steps.append("With a few hundred labelled queries, tune may find a stronger setting.")
    steps.append("Only evaluate, on labelled queries, can confirm a gain.")
    return Verdict(hubs, skewed, drifted, ratio, popular, changed, findings, steps)


_DRIFT = {
    True: "Drift: yes. The queries have drifted from the reference.",
    False: "Drift: none found. The queries look like the reference.",
    None: "Drift: too few distinct queries to tell.",
}
_LIKE = {
    True: "are unlike the stored vectors.",
    False: "look like the stored vectors.",
    None: "are too few to compare with it.",
}


def _on_hubs(hubs: bool | None, strong: bool, ratio: float | None, changed: float) -> str:
    if ratio is None:
        return "Hubs: too few distinct queries, or too few vectors, to tell."
    sharing = f"Different queries share results {ratio:.2f} times as often as chance"
    if strong:
        return f"Hubs: strong, and worth correcting. {sharing}."
    if hubs:
        return f"Hubs: mild, so a correction may gain a point or two. {sharing}."
    if ratio < _MILD:
        return f"Hubs: none worth correcting. {sharing}."
    return f"Hubs: none worth correcting. The method changes only {changed:.1%} of first results."


def _on_skew(skewed: bool | None, popular: float | None) -> str:
    if popular is None:
        return "Demand: too few queries to tell whether it is spread evenly."
    if skewed is None:
        return "Demand: unclear, since hubs this strong look like popular vectors."
    if skewed:
        return f"Demand: the log is skewed. A few popular vectors answer {popular:.0%} of queries."
    return "Demand: fairly even. No small set of vectors answers much of the log."
