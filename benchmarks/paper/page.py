"""Write the results page, and its figures, from directories that --output has filled."""

from __future__ import annotations

import argparse
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from string import Template

import pandas as pd

from benchmarks.paper import plots, results
from benchmarks.paper.claims import CLAIMS
from benchmarks.paper.study import OTHER_QUERIES, TEST_QUERIES, Tables
from benchmarks.tables import Markdown, escape, markdown

Studies = dict[str, Tables]

TEMPLATE = Path(__file__).with_name("page.template")
NOT_MEASURED = "not measured"
# nnn is CSLS with a weight.
LIBRARY_METHODS = ["csls", "robust_csls", "inverted_softmax", "nnn", "sinkhorn"]


def frame(table: pd.DataFrame) -> str:
    if "model" in table:
        table = table.assign(model=table["model"].map(plots.short))
    header = (name.replace("_", " ") for name in table.columns)
    return markdown(header, table.itertuples(index=False))


def stacked(studies: Studies, name: str, shape: Callable[[pd.DataFrame], pd.DataFrame]) -> str:
    """One table for all the studies, with a first column that names the study."""
    parts = {study: shape(tables[name]) for study, tables in studies.items() if name in tables}
    if not parts:
        return f"{NOT_MEASURED.capitalize()}."
    return frame(pd.concat(parts, names=["corpus"]).reset_index(level="corpus"))


def claim_table(studies: Studies) -> str:
    rows = []
    for claim in CLAIMS:
        row = {"claim": claim.text, "paper": claim.paper}
        for name, tables in studies.items():
            finding = claim.judge(tables)
            row[name] = (
                Markdown(f"{'Held' if finding[1] else '**Did not hold**'}: {finding[0]}")
                if finding
                else NOT_MEASURED
            )
        rows.append(row)
    # Not through pandas, whose string columns would forget what is already Markdown.
    return markdown(rows[0], (row.values() for row in rows))


def summary(name: str, tables: Tables) -> str:
    verdicts = [finding[1] for claim in CLAIMS if (finding := claim.judge(tables))]
    text = f"**{escape(name)}**: {sum(verdicts)} of {len(verdicts)} claims held."
    if "comparison" in tables:
        table = tables["comparison"].set_index(["reference", "method"])
        recall = table["recall@1"][OTHER_QUERIES].drop("cosine")
        ours = recall.index.isin(LIBRARY_METHODS)
        own, others = recall[ours], recall[~ours]
        beats = "**beats**" if others.max() > own.max() else "does not beat"
        text += (
            f" With a reference of other queries, {(others > own['csls']).sum()} of the"
            f" {len(others)} methods that the library lacks beat CSLS's Recall@1. The best of"
            f" them, `{others.idxmax()}`, {beats} the library's best, `{own.idxmax()}`."
        )
        if "robust_csls" in own:
            text += (
                f" {(others > own['robust_csls']).sum()} of them beat the default, `robust_csls`."
            )
        else:
            text += " The default, `robust_csls`, was not run on this corpus."
    return textwrap.fill(text, 100, initial_indent="- ", subsequent_indent="  ")


def method_table(table: pd.DataFrame, reference: str) -> pd.DataFrame:
    rows = table[table["reference"] == reference]
    shown = rows[["method", "options"]].copy()
    for name in ("reciprocity", "mutual_and_right", "recall@1", "recall@5"):
        shown[name] = [
            f"{row[name]:.3f}"
            + (f" ({row[f'{name}_low']:+.3f} to {row[f'{name}_high']:+.3f})" * compared)
            for (_, row), compared in zip(rows.iterrows(), rows["method"] != "cosine", strict=True)
        ]
    return shown


def encoder_table(table: pd.DataFrame) -> pd.DataFrame:
    rows = table[table["reference"] == TEST_QUERIES].set_index(["method", "model"])
    shown = {
        f"{method}_{name}": rows[name][method]
        for name in ("reciprocity", "recall@1")
        for method in ("cosine", "csls")
    }
    for method in ("csls", "sinkhorn"):
        shown[f"{method}_gap_closure"] = percent(rows["gap_closure"][method])
    return pd.DataFrame(shown).reset_index()


def percent(shares: pd.Series) -> pd.Series:
    return shares.map("{:.0%}".format, na_action="ignore")


def index_table(table: pd.DataFrame) -> pd.DataFrame:
    shown = table[["index"]].copy()
    for name in ("reciprocity", "recall@1"):
        shown[[f"cosine_{name}", f"csls_{name}"]] = table[[f"cosine_{name}", f"csls_{name}"]]
        shown[f"{name}_gain_kept"] = percent(table[f"{name}_kept"])
    return shown


def fit_table(table: pd.DataFrame) -> pd.DataFrame:
    cells = table.assign(
        text=[f"{b:+.3f} ({p:.3f})" for b, p in zip(table["coefficient"], table["p"], strict=True)]
    )
    return wide(cells, "predictor", "fit", "text")


def wide(table: pd.DataFrame, rows: str, columns: str, values: str) -> pd.DataFrame:
    return table.pivot_table(values, rows, columns, aggfunc="first", sort=False).reset_index()


def render(studies: Studies, figures: dict[str, str]) -> str:
    shapes: dict[str, tuple[str, Callable[[pd.DataFrame], pd.DataFrame]]] = {
        "study": ("study", lambda t: t.drop(columns="models").rename(columns={"corpus": "files"})),
        "test_queries": ("comparison", lambda t: method_table(t, TEST_QUERIES)),
        "other_queries": ("comparison", lambda t: method_table(t, OTHER_QUERIES)),
        "encoders": ("comparison_by_model", encoder_table),
        "indexes": ("indexes", index_table),
        "predictors": ("predictors", lambda t: t.loc[:, :"vif"]),  # type: ignore[misc]
        "fits": ("fits", fit_table),
        "correlations": ("correlations", lambda t: wide(t, "first", "second", "r")),
        "definitions": ("definitions", pd.DataFrame),
        "typology": ("typology", pd.DataFrame),
        "hub_content": ("hub_content", pd.DataFrame),
    }
    observations = max(len(tables.get("geometry", ())) for tables in studies.values())
    return Template(TEMPLATE.read_text(encoding="utf-8")).substitute(
        {key: stacked(studies, name, shape) for key, (name, shape) in shapes.items()},
        summary="\n".join(summary(name, tables) for name, tables in studies.items()),
        claims=claim_table(studies),
        observations=observations,
        **{
            f"{name}_figure": f"![Plot of the {name} results](<{figures[name]}>)"
            if name in figures
            else ""
            for name in plots.PLOTS
        },
    )


def write_page(directories: list[Path], page: Path) -> None:
    studies = {directory.resolve().name: results.load(directory) for directory in directories}
    if len(studies) < len(directories):
        raise ValueError("the result directories need different names, which label the columns")
    figures = {}
    for name in plots.PLOTS:
        if having := {study: tables for study, tables in studies.items() if name in tables}:
            figures[name] = f"images/{page.stem}-{name}.png"
            plots.draw(name, having, page.parent / figures[name])
    page.write_text(render(studies, figures), encoding="utf-8")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper.page", description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+", metavar="DIR")
    parser.add_argument("--page", type=Path, required=True, help="the Markdown file to write")
    args = parser.parse_args(argv)
    try:
        write_page(args.directories, args.page)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"wrote {args.page}")


if __name__ == "__main__":
    main()
