"""The command."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import pandas as pd

from ..encoding import DEFAULT_CACHE, MAX_TOKENS
from ..tables import load_table, save_table
from . import report, sets
from .experiments import EXPERIMENTS, score

_FOLDER = click.Path(file_okay=False, path_type=Path)
_USUAL = [name for name in EXPERIMENTS if name != "compressed"]


def _record(source: sets.Labelled, name: str, draws: int, aside: bool, output: Path) -> None:
    """Runs one experiment on one set. Its rows replace that set's earlier ones."""
    labels = {"job": source.job, "set": source.name, "encoder": source.encoder, "aside": aside}
    table = pd.DataFrame(
        labels | {"draw": draw} | score(run)
        for draw in range(draws)
        for run in EXPERIMENTS[name](source, draw)
    )
    if table.empty:
        return
    if (path := output / f"{name}.json").exists():
        earlier = load_table(path)
        others = (earlier["set"] != source.name) | (earlier["encoder"] != source.encoder)
        table = pd.concat([earlier[others], table])
    output.mkdir(parents=True, exist_ok=True)
    save_table(table, path)


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--model", help="A sentence-transformers model.  [default: a MiniLM]")
@click.option("--query-prefix", default="", help='Such as "query: ".')
@click.option("--document-prefix", default="", help='Such as "passage: ".')
@click.option("--max-tokens", default=MAX_TOKENS, show_default=True, type=click.IntRange(8))
@click.option("--bfloat16", is_flag=True, help="Encodes faster on CPUs that have it.")
@click.option("--cache", type=_FOLDER, default=DEFAULT_CACHE, help="Keeps encoded vectors.")
@click.option("--split", default="test", show_default=True, help="Reads qrels/SPLIT.tsv.")
@click.option("--presplit", is_flag=True, help="Only unlabelled queries are the log.")
@click.option("--job", help='The group of these sets in the report, such as "classification".')
@click.option("--aside", multiple=True, help="A set or encoder to report apart. Repeatable.")
@click.option("--draws", default=8, show_default=True, type=click.IntRange(1))
@click.option(
    "--only",
    multiple=True,
    type=click.Choice([*EXPERIMENTS, "report"]),
    help="Repeatable.  [default: all but compressed]",
)
@click.option("--output", type=_FOLDER, default=Path("retrieval-results"), show_default=True)
@click.option("--page", type=click.Path(path_type=Path), help="[default: OUTPUT/quality.md]")
def main(
    paths: tuple[Path, ...], split: str, presplit: bool, job: str | None, aside: tuple[str, ...],
    draws: int, only: tuple[str, ...], output: Path, page: Path | None, **encoding: Any,
) -> None:  # fmt: skip
    """Compare every method with cosine on PATHS, or else on the demo's vectors.

    A path is a folder in BEIR's layout, a .npz file of vectors, a folder of either, or a table of
    translations with a column for each language. Results add up in OUTPUT.
    """
    logging.basicConfig(format="%(message)s")
    encoder, page = sets.Encoder(**encoding), page or output / "quality.md"
    sources: Iterable[sets.Labelled] = (
        (each for path in paths for each in sets.load(path, encoder, split))
        if paths
        else sets.demo()
    )
    names = [name for name in only or _USUAL if name != "report"]
    try:
        for source in sources if names else ():
            click.echo(f"{source.name}, {source.encoder}", err=True)
            source = replace(source, presplit=presplit, job=job or source.job)
            for name in names:
                _record(
                    source, name, draws, source.name in aside or source.encoder in aside, output
                )
        click.echo(report.write(output, page))
    except (ImportError, OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"\nWrote {page}")


if __name__ == "__main__":
    main()
