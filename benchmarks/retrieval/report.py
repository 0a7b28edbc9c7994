"""From the raw results to a page."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.weightstats import DescrStatsW

from ..tables import load_table, markdown
from .experiments import AS_IT_COMES, DEFAULT, EXPERIMENTS, METRICS, ZIPF
from .sets import TRANSLATION

_TEMPLATE = Path(__file__).with_name("page.template")
_SUCCESS, _NDCG = METRICS
_SET = ["set", "encoder"]
_EASY = 60  # cosine's success@1 on a split of translations, from which it is reported apart
_ALL, _ASIDE = "all", "held aside"


def _load(results: Path) -> pd.DataFrame:
    paths = {name: results / f"{name}.json" for name in EXPERIMENTS}
    parts = [load_table(p).assign(experiment=name) for name, p in paths.items() if p.exists()]
    if not parts:
        raise ValueError(f"{results} holds no results")
    table = pd.concat(parts, ignore_index=True)
    first = table[(table["experiment"] == "methods") & (table["traffic"] == AS_IT_COMES)]
    easy = first[(first["job"] == TRANSLATION) & (first[_SUCCESS] >= _EASY)]
    splits = [pd.MultiIndex.from_frame(rows[[*_SET, "draw"]]) for rows in (table, easy)]
    table.loc[splits[0].isin(splits[1]), "job"] = f"easy {TRANSLATION}"
    table["group"] = table["job"].mask(table["traffic"].str.startswith(ZIPF), f"{ZIPF} demand")
    return table.astype({"unclicked": float, "unclicked gain": float})


def _by_data(table: pd.DataFrame, keys: list[str]) -> Iterator[tuple[list[Any], pd.DataFrame]]:
    """Each group whole, and then the part of it that was held aside."""
    for labels, rows in table.groupby(keys, sort=False):
        if not rows["aside"].all():
            yield [*labels, _ALL], rows
        if rows["aside"].any():
            yield [*labels, _ASIDE], rows[rows["aside"]]


def _gain(rows: pd.DataFrame, measure: str = _SUCCESS) -> str | None:
    """The mean, and the worst set's mean over its draws."""
    gains = rows.dropna(subset=measure).groupby([*_SET, "traffic"])[f"{measure} gain"].mean()
    return f"{rows[f'{measure} gain'].mean():+z.1f} ({gains.min():+z.1f})" if len(gains) else None


def _of(rows: pd.DataFrame, system: str) -> pd.DataFrame:
    return rows[rows["system"] == system]


def _gains(table: pd.DataFrame, keys: dict[str, str], lead: str | None = None) -> str:
    """A column for each system, and `lead`'s gain over that of CSLS where that is a clear one."""
    systems, lines = list(table["system"].unique()), []
    for labels, rows in _by_data(table, list(keys)):
        first = _of(rows, systems[0])
        lines.append([*labels, first.groupby(_SET).ngroups, len(first)])
        lines[-1] += [f"{first[_SUCCESS].mean():.1f}", *(_gain(_of(rows, s)) for s in systems)]
        if lead:
            ours, csls = (_of(rows, each)[f"{_SUCCESS} gain"].mean() for each in (lead, "CSLS"))
            lines[-1].append(f"{ours / csls:.2f}" if csls >= 1 else None)
    ratio = [f"{lead} / CSLS"] if lead else []
    return markdown([*keys.values(), "data", "sets", "runs", "baseline", *systems, *ratio], lines)


def _clicks(table: pd.DataFrame) -> str:
    """One row for each system, with the held-aside part beside it."""
    measures, lines = [_SUCCESS, _NDCG, "items", "unclicked"], []
    for (group, system), rows in table.groupby(["group", "system"], sort=False):
        gains = [_gain(rows, measure) for measure in measures]
        lines.append([group, system, gains[0], _gain(rows[rows["aside"]]), *gains[1:]])
    groups = list(table["group"].unique())
    header = ["traffic", "system", _SUCCESS, _ASIDE, "nDCG@10", "over items", "unclicked items"]
    return markdown(header, sorted(lines, key=lambda line: groups.index(line[0])))


def _references(table: pd.DataFrame) -> str:
    sizes, lines = list(table["traffic"].unique()), []
    for labels, rows in _by_data(table, ["job", "system"]):
        lines.append([*labels, *(_gain(rows[rows["traffic"] == size]) for size in sizes)])
    return markdown(["job", "method", "data", *sizes], lines)


def _with_interval(rows: pd.DataFrame, measure: str) -> str:
    gains = rows[f"{measure} gain"]
    if not rows["traffic"].iloc[0].startswith(ZIPF):
        low, high = (rows[f"{measure} {end}"].mean() for end in ("low", "high"))
    elif len(gains) > 1:  # queries repeat there, so only draws are independent
        low, high = DescrStatsW(np.array(gains)).tconfint_mean()
    else:
        return f"{gains.mean():+z.1f}"
    return f"{gains.mean():+z.1f} ({low:+z.1f} to {high:+z.1f})"


def _sets(table: pd.DataFrame) -> str:
    lines = []
    for (*labels, aside), rows in table.groupby(["traffic", *_SET, "aside"]):
        ours, csls = _of(rows, DEFAULT), _of(rows, "CSLS")
        lines.append([*labels, _ASIDE if aside else "", f"{ours[_SUCCESS].mean():.1f}"])
        lines[-1] += [_with_interval(each, _SUCCESS) for each in (ours, csls)]
        lines[-1] += [f"{ours[_NDCG].mean():.1f}", _with_interval(ours, _NDCG)]
        lines[-1] += [f"{csls[f'{_NDCG} gain'].mean():+z.1f}", f"{ours['items gain'].mean():+z.1f}"]
    measures = [name for metric in (_SUCCESS, "nDCG@10") for name in (metric, DEFAULT, "CSLS")]
    return markdown(["traffic", *_SET, "data", *measures, "over items"], lines)


def write(results: Path, page: Path) -> str:
    """Returns the main tables, for the terminal."""
    table = _load(results)

    def of(*experiments: str) -> pd.DataFrame:
        return table[table["experiment"].isin(experiments)]

    def section(shape: Callable[..., str], rows: pd.DataFrame, *arguments: Any) -> str:
        return shape(rows, *arguments) if len(rows) else "Not measured."

    methods, traffic = of("methods"), {"group": "traffic"}
    translations = methods[methods["job"] == TRANSLATION]
    parts = {
        "methods": section(_gains, methods, traffic, DEFAULT),
        "encoders": section(_gains, translations, {"encoder": "encoder"}, DEFAULT),
        "clicks": section(_clicks, of("clicks", "instead")),
        "references": section(_references, of("references")),
        "tuning": section(_gains, of("tuning"), traffic, "tune"),
        "compressed": section(_gains, of("compressed"), {"traffic": "index"}),
        "sets": section(_sets, methods),
    }
    page.parent.mkdir(parents=True, exist_ok=True)
    template = Template(_TEMPLATE.read_text(encoding="utf-8"))
    page.write_text(template.substitute(parts), encoding="utf-8")
    title = "Gains over cosine in points of success@1: the mean, and the worst set's."
    return "\n\n".join([title, parts["methods"], parts["clicks"]])
