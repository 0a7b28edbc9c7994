"""The figures in docs/matching.md: how well `match` mines pairs, and chooses a threshold."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd

from csls_rerank import CSLS, Cosine, Matches, RobustCSLS, Sinkhorn, match

from .retrieval import sets
from .tables import markdown

METHODS = {"CSLS": CSLS(), "Sinkhorn": Sinkhorn(), "RobustCSLS": RobustCSLS()}
UNPARTNERED = (0.0, 0.6)
MOST_ROWS = 1200
PRECISION, LABELS, SAMPLES = 0.9, (50, 100, 200), 50


class Lists(NamedTuple):
    """Row i of one is the partner of row i of the other, up to `partnered`."""

    source: np.ndarray
    target: np.ndarray
    partnered: int

    def right(self, found: Matches) -> np.ndarray:
        return (found.source == found.target) & (found.source < self.partnered)

    def best_f1(self, found: Matches) -> float:
        """In points, over all thresholds."""
        hits = self.right(found)[np.argsort(-found.scores)].cumsum()
        return 100 * float((2 * hits / (np.arange(len(hits)) + 1 + self.partnered)).max())


def draw_lists(source: sets.Labelled, unpartnered: float, seed: int) -> Lists:
    """One query for each answer. An unpartnered row's own partner is in neither list."""
    answers, queries = np.unique(source.answers, return_index=True)
    order = np.random.default_rng(seed).permutation(len(answers))
    rows = min(int(len(order) / (1 + unpartnered)), MOST_ROWS)
    partnered = round(rows * (1 - unpartnered))
    targets = np.r_[order[:partnered], order[rows : 2 * rows - partnered]]
    return Lists(source.queries[queries[order[:rows]]], source.stored[answers[targets]], partnered)


def thresholds(lists: Lists, found: Matches, seed: int) -> Iterator[dict[str, Any]]:
    """What thresholds from random labels really give, if a third of the pairs could be kept."""
    right, random = lists.right(found), np.random.default_rng(seed)
    order = np.argsort(-found.scores)
    hits = right[order].cumsum()
    most = hits[hits >= PRECISION * np.arange(1, len(hits) + 1)].max(initial=0)
    if most < PRECISION * len(right) / 3:
        return
    for count in (count for count in LABELS * SAMPLES if count <= len(right)):
        rows = random.choice(len(right), count, replace=False)
        labels = {(found.source[row], found.target[row]): right[row] for row in rows}
        try:
            kept = right[found.scores >= found.threshold_for(PRECISION, labels)]
        except ValueError:
            yield {"labels": count, "given": 0}
        else:
            short = float(kept.mean() < PRECISION)
            yield {"labels": count, "given": 1, "short": short, "kept": kept.sum() / most}


def f1_table(table: pd.DataFrame) -> str:
    rows = []
    for (share, job, encoder), group in table.groupby(["unpartnered", "job", "encoder"]):
        means = group.groupby("set")[["cosine", *METHODS]].mean()
        gains = [f"{means[name].mean():+.1f} ({means[name].min():+.1f})" for name in METHODS]
        label = f"{job}, {encoder}" if len(means) > 1 else f"{means.index[0]}, {encoder}"
        rows.append([f"{share:.0%}", label, len(means), f"{means['cosine'].mean():.1f}", *gains])
    return markdown(["Unpartnered", "Data", "Sets", "Cosine", *METHODS], rows)


def threshold_table(table: pd.DataFrame) -> str:
    table = table.reindex(columns=["labels", "given", "short", "kept"]).fillna({"short": 0})
    means = table.groupby("labels").mean()
    header = [
        "Labels",
        "Gave a threshold",
        "Gave one too low",
        "Right pairs kept",
    ]
    return markdown(header, ([n, *(f"{x:.1%}" for x in row)] for n, row in means.iterrows()))


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--model", "models", multiple=True, help="Encodes the tables of text. Repeatable.")
@click.option("--bfloat16", is_flag=True, help="Encodes faster on CPUs that have it.")
@click.option("--draws", default=3, show_default=True, type=click.IntRange(1))
def main(paths: tuple[Path, ...], models: tuple[str, ...], bfloat16: bool, draws: int) -> None:
    """Mine pairs in PATHS, as benchmarks.retrieval reads them, or else in the demo's vectors."""
    sources = (
        each
        for path in paths
        for model in (models if models and path.suffix != ".npz" else [None])
        for each in sets.load(path, sets.Encoder(model, bfloat16=bfloat16), "test")
    )
    scores: list[dict[str, Any]] = []
    chosen: list[dict[str, Any]] = []
    for source in sources if paths else (s for s in sets.demo() if s.job == sets.TRANSLATION):
        labels = {"job": source.job, "set": source.name, "encoder": source.encoder}
        for share, seed in ((share, seed) for share in UNPARTNERED for seed in range(draws)):
            lists = draw_lists(source, share, seed)
            cosine = lists.best_f1(match(lists.source, lists.target, Cosine()))
            found = {name: match(lists.source, lists.target, m) for name, m in METHODS.items()}
            gains = {name: lists.best_f1(each) - cosine for name, each in found.items()}
            scores.append(labels | gains | {"unpartnered": share, "cosine": cosine})
            chosen += thresholds(lists, found["RobustCSLS"], seed)
    click.echo(f1_table(pd.DataFrame(scores)) + "\n\n" + threshold_table(pd.DataFrame(chosen)))


if __name__ == "__main__":
    main()
