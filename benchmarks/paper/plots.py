"""The results page's figures: one panel for each set of results."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.paper.study import OTHER_QUERIES, TEST_QUERIES, Tables

COLOURS = {TEST_QUERIES: "tab:blue", OTHER_QUERIES: "tab:orange"}


def plain(text: str) -> str:
    """Matplotlib reads what stands between dollar signs as mathematics."""
    return text.replace("$", r"\$")


def short(model: str) -> str:
    return model.rsplit("/", 1)[-1]


def methods(axes: Any, tables: Tables) -> None:
    table = tables["comparison"]
    table = table[~table["method"].isin(["cosine", "whitening"])]
    for shift, (reference, colour) in zip((-0.15, 0.15), COLOURS.items(), strict=True):
        rows = table[table["reference"] == reference]
        axes.errorbar(
            rows["recall@1_gain"],
            [place + shift for place in range(len(rows))],
            xerr=rows["recall@1_high"] - rows["recall@1_gain"],
            fmt="o",
            markersize=4,
            color=colour,
            label=f"reference: {reference.replace('_', ' ')}",
        )
    axes.set_yticks(range(len(rows)), rows["method"])
    axes.invert_yaxis()
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.set_xlabel("Recall@1 gain over cosine, with 95% interval")


def sweep(axes: Any, tables: Tables) -> None:
    for reference, rows in tables["sweep"].groupby("reference", sort=False):
        for measure, style in (("reciprocity", "o-"), ("recall@1", "s--")):
            label = f"{measure}, {reference.replace('_', ' ')}"
            axes.plot(
                rows["k"], rows[f"{measure}_gain"], style, color=COLOURS[reference], label=label
            )
    axes.set(xscale="log", xlabel="k", ylabel="CSLS's gain over cosine")
    axes.set_xticks(rows["k"], rows["k"])
    axes.axhline(0, color="grey", linewidth=0.8)


def ablation(axes: Any, tables: Tables) -> None:
    for model, rows in tables["ablation"].groupby("model", sort=False):
        change = rows[["without_hubs", "without_random"]] - rows["without_hubs"].iloc[0]
        (line,) = axes.plot(
            rows["removed"], change["without_hubs"], "o-", markersize=3, label=plain(short(model))
        )
        axes.plot(rows["removed"], change["without_random"], ":", color=line.get_color())
    axes.set(xlabel="rows removed: hubs (solid) or random (dotted)", ylabel="change in reciprocity")


def hub_mass(axes: Any, tables: Tables) -> None:
    for model, rows in tables["geometry"].groupby("model", sort=False):
        axes.scatter(rows["hub_mass"], rows["reciprocity"], label=plain(short(model)))
    axes.set(xlabel="hub mass", ylabel="reciprocity under cosine")


PLOTS: dict[str, Callable[[Any, Tables], None]] = {
    "comparison": methods,
    "sweep": sweep,
    "ablation": ablation,
    "geometry": hub_mass,
}


def draw(table_name: str, studies: dict[str, Tables], path: Path) -> None:
    figure = Figure(figsize=(5.2 * len(studies), 4.6), layout="constrained")
    panels = figure.subplots(1, len(studies), squeeze=False)[0]
    for axes, (name, tables) in zip(panels, studies.items(), strict=True):
        PLOTS[table_name](axes, tables)
        axes.set_title(plain(name))
        axes.grid(alpha=0.25)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90, metadata={"Software": None})
