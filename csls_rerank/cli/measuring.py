"""The commands that measure: evaluate, compare, diagnose and tune."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import csls_rerank as library

from . import options
from .commands import commands
from .options import INPUT, OUTPUT, REFERENCE

if TYPE_CHECKING:
    from .files import Reader
    from .output import Output


@commands.command()
@options.index_and_queries
@click.argument("gold", type=INPUT)
@options.query_ids_option
@options.cutoffs_option
@options.candidates_option
@options.output_options
def evaluate(
    path: Path, queries: Path, gold: Path, engine: Path | None, reference: Any, reader: Reader,
    threads: int | None, query_ids: Path | None, k: tuple[int, ...], candidates: int | None,
    output: Output,
) -> None:  # fmt: skip
    """Compare the index's method with cosine on labelled queries.

    GOLD is a qrels file, as in TREC or BEIR; or a .npy file with each query's right id, or a row
    of them padded with -1.
    """
    from ..analysis.evaluation import compare_searches
    from ..measures.comparison import as_cutoffs
    from ..measures.gold import read_gold
    from .files import QUERIES
    from .labels import labelled

    keyed = reader.keyed(queries, QUERIES, query_ids)
    index, keys = reader.open_index(path, engine, reference, threads)
    matrix, grades = labelled(gold, *keyed, keys, index.ids)
    answers = read_gold(grades, len(matrix))  # as in trec_eval, one that is not stored is a miss
    output.report(compare_searches(index, matrix, answers, as_cutoffs(k), candidates))


@commands.command()
@click.argument("baseline", type=INPUT)
@click.argument("run", type=INPUT)
@click.argument("qrels", type=INPUT)
@options.cutoffs_option
@options.output_options
def compare(baseline: Path, run: Path, qrels: Path, k: tuple[int, ...], output: Output) -> None:
    """Compare two rankings by any system: TREC runs, or tables as search writes them."""
    from .labels import read_qrels, read_run

    gold, runs = read_qrels(qrels), [read_run(path) for path in (baseline, run)]
    for path, found in zip((baseline, run), runs, strict=True):
        if gold.keys().isdisjoint(found):
            raise ValueError(f"{path} has none of the queries in {qrels}, such as {min(gold)!r}")
    output.report(library.compare(runs[0], runs[1], gold, k=k))


@commands.command()
@options.index_and_queries
@click.option("-k", type=int, default=10, show_default=True, help="The k of k-occurrence.")
@click.option("--plot", type=OUTPUT, help="Draw the k-occurrence distribution to this image.")
@options.output_options
def diagnose(
    path: Path, queries: Path, engine: Path | None, reference: Any, reader: Reader,
    threads: int | None, k: int, plot: Path | None, output: Output,
) -> None:  # fmt: skip
    """Look for hubs, skew and drift, without labels, and say what to do next."""
    from dataclasses import replace

    import numpy as np

    from ..support.container import replacing

    matrix = reader.vectors(queries)
    index, keys = reader.open_index(path, engine, reference, threads)
    report = library.diagnose(index, matrix, k=k)

    def by_key(side: Any) -> Any:
        ids, counts = np.array(side.worst_hubs).T
        return replace(
            side, worst_hubs=list(zip(keys.of(ids).tolist(), counts.tolist(), strict=True))
        )

    if plot is not None:
        with replacing(plot) as file:
            report.plot().figure.savefig(file, format=plot.suffix[1:].lower() or "png")
    output.report(replace(report, before=by_key(report.before), after=by_key(report.after)))


@commands.command()
@click.argument("vectors", type=INPUT)
@click.argument("queries", type=INPUT)
@click.argument("gold", type=INPUT)
@click.option("--reference", type=REFERENCE, required=True, help="A sample of other queries.")
@click.option("--ids", type=INPUT, help="The id of each vector: integers or text.")
@options.query_ids_option
@click.option(
    "--metric", default="success@1", help="success@K, recall@K, ndcg@K or mrr.", show_default=True
)
@options.vector_options
@options.output_options
def tune(
    vectors: Path, queries: Path, gold: Path, reference: Any, ids: Path | None,
    query_ids: Path | None, reader: Reader, output: Output, **settings: Any,
) -> None:  # fmt: skip
    """Choose a method and its settings from labelled queries.

    GOLD is as for evaluate. Vectors without ids go by their row numbers.
    """
    import numpy as np

    from .files import QUERIES, STORED
    from .labels import labelled

    stored, keys = reader.keyed(vectors, STORED, ids)
    keyed = reader.keyed(queries, QUERIES, query_ids)
    matrix, grades = labelled(gold, *keyed, keys, np.arange(len(stored)))
    grades = [{id_: g for id_, g in row.items() if id_ < len(stored) and g > 0} for row in grades]
    kept = [row for row, answers in enumerate(grades) if answers]
    labels = matrix[kept], [grades[row] for row in kept]
    output.report(library.tune(stored, reader.reference(reference), *labels, **settings))
