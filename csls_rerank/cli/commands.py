"""The commands."""

from __future__ import annotations

from itertools import chain
from pathlib import Path
from typing import Any

import click

import csls_rerank as library

from . import options
from .options import INPUT, OUTPUT, REFERENCE


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(library.__version__)
def commands() -> None:
    """Hubness-corrected search. Vectors, queries and ids are .npy files."""


commands.command_class = options.CheckedCommand


@commands.command()
def demo() -> None:
    """Compare cosine with CSLS on bundled embeddings, offline."""
    from ..demo import run

    click.echo(run())


@commands.command()
@click.argument("source", type=INPUT)
@click.option("--reference", type=REFERENCE, required=True, help="A sample of queries.")
@click.option("-o", "--output", type=OUTPUT, required=True, help="The file to write.")
@options.method_options
@click.option("--kind", help="For .npy: flat (default), hnsw, hnswlib or a FAISS factory string.")
@click.option("--vectors", type=INPUT, help="The originals of a compressed FAISS index.")
@click.option("--ids", type=INPUT, help="The id of each row of the .npy vectors.")
@click.option("--sidecar", is_flag=True, help="Leave the FAISS index out of the file.")
@click.option("--low-memory", is_flag=True, help="Keep no int8 copy of the vectors.")
@options.engine_option
@options.threads_option
def fit(
    source: Path, reference: Any, output: Path, kind: str | None, vectors: Path | None,
    ids: Path | None, sidecar: bool, low_memory: bool, engine_path: Path | None,
    threads: int | None, **method: Any,
) -> None:  # fmt: skip
    """Compute penalties for SOURCE and save the index.

    SOURCE is a .npy file, a FAISS index, or a fitted file to refit.
    """
    from . import files

    queries = files.reference_array(reference)
    settings: dict[str, Any] = {"ids": files.optional_array(ids)}
    building, refitting = files.is_npy(source), files.storage.is_ours(source)
    unsuited = {
        "--kind": kind and not building,
        "--vectors": vectors and building,
        "--sidecar": sidecar and (building or (refitting and not engine_path)),
        "--index": engine_path and not refitting,
        "--low-memory": low_memory and refitting,
        "--threads": threads and refitting,
    }
    for flag in filter(unsuited.get, unsuited):
        raise click.UsageError(f"{flag} does not apply to a source like {source}")
    if not building:
        settings["vectors"] = files.optional_array(vectors)
    if refitting:
        index = files.open_index(source, engine_path, None)
        index.refit(queries, options.chosen_method(index.method, **method), **settings)
    else:
        chosen = options.chosen_method(**method)
        settings |= {"method": chosen, "low_memory": low_memory, "threads": threads}
        if building:
            matrix = files.load_matrix(source)
            index = library.CSLSIndex.build(matrix, queries, kind=kind or "flat", **settings)
        else:
            index = library.CSLSIndex(files.read_faiss(source), queries, **settings)
    index.save(output, include_index=not sidecar)
    click.echo(f"Saved {len(index):,} vectors with {index.method} to {output}", err=True)


@commands.command()
@options.index_and_queries
@click.option("-k", type=int, default=10, show_default=True, help="Results for each query.")
@click.option("--candidates", type=int, help="Search depth; calibrated by default.")
@click.option("--allow", type=INPUT, help="The ids that may be returned.")
@click.option("--reciprocal", is_flag=True, help="Keep only hits that would pick the query too.")
@options.output_options
def search(
    path: Path, queries: Path, engine_path: Path | None, reference: Any, allow: Path | None,
    as_json: bool, output: Path | None, **settings: Any,
) -> None:  # fmt: skip
    """Find the best stored vectors for each query."""
    from . import files

    matrix, allowed = files.load_matrix(queries, "queries"), files.optional_array(allow)
    result = files.open_index(path, engine_path, reference).search(
        matrix, allow=allowed, **settings
    )

    def plain() -> dict[str, Any]:  # JSON has no infinity
        scores = result.scores.astype(object)
        scores[result.ids < 0] = None
        return {"scores": scores.tolist(), "ids": result.ids.tolist()}

    lines = (
        f"{query}\t{rank}\t{id_}\t{score:.6f}"
        for query, (scores, ids) in enumerate(zip(*result, strict=True))
        for rank, (score, id_) in enumerate(zip(scores.tolist(), ids.tolist(), strict=True), 1)
        if id_ >= 0
    )
    files.emit(output, as_json, result._asdict(), plain, chain(["query\trank\tid\tscore"], lines))


@commands.command()
@click.argument("source", type=INPUT)
@click.argument("target", type=INPUT)
@options.method_options
@click.option("--threshold", type=float, help="The least score kept.")
@options.threads_option
@options.output_options
def match(
    source: Path, target: Path, threshold: float | None, threads: int | None, as_json: bool,
    output: Path | None, **method: Any,
) -> None:  # fmt: skip
    """Find the mutual best pairs of two sets of vectors."""
    from . import files

    sides = files.load_matrix(source, "source"), files.load_matrix(target, "target")
    pairs = library.match(
        *sides, options.chosen_method(**method), threshold=threshold, threads=threads
    )
    columns = {name: array.tolist() for name, array in pairs._asdict().items()}
    lines = map("{}\t{}\t{:.6f}".format, *columns.values())
    files.emit(
        output, as_json, pairs._asdict(), lambda: columns, chain(["source\ttarget\tscore"], lines)
    )


@commands.command()
@options.index_and_queries
@click.argument("gold", type=INPUT)
@click.option("-k", type=int, multiple=True, default=(1, 5, 10), help="Recall cut-off; repeatable.")
@options.output_options
def evaluate(
    path: Path, queries: Path, gold: Path, engine_path: Path | None, reference: Any,
    k: tuple[int, ...], as_json: bool, output: Path | None,
) -> None:  # fmt: skip
    """Compare the index's method with cosine on labelled queries.

    GOLD holds each query's right id, or a row of them padded with -1.
    """
    from . import files

    labelled = files.load_matrix(queries, "queries"), files.load_array(gold)
    index = files.open_index(path, engine_path, reference)
    files.emit_report(library.evaluate(index, *labelled, k=k), output, as_json)


@commands.command()
@options.index_and_queries
@click.option("-k", type=int, default=10, show_default=True, help="The k of k-occurrence.")
@click.option("--plot", type=OUTPUT, help="Draw the k-occurrence distribution to this image.")
@options.output_options
def diagnose(
    path: Path, queries: Path, engine_path: Path | None, reference: Any, k: int,
    plot: Path | None, as_json: bool, output: Path | None,
) -> None:  # fmt: skip
    """Measure hubness and query drift, without labels."""
    from . import files

    matrix = files.load_matrix(queries, "queries")
    report = library.diagnose(files.open_index(path, engine_path, reference), matrix, k=k)
    if plot is not None:
        with files.storage.replacing(plot) as file:
            report.plot().figure.savefig(file, format=plot.suffix[1:].lower() or "png")
    files.emit_report(report, output, as_json)


@commands.command()
@click.argument("vectors", type=INPUT)
@click.argument("queries", type=INPUT)
@click.argument("gold", type=INPUT)
@click.option("--reference", type=REFERENCE, required=True, help="A sample of other queries.")
@options.threads_option
@options.output_options
def tune(
    vectors: Path, queries: Path, gold: Path, reference: Any, threads: int | None, as_json: bool,
    output: Path | None,
) -> None:  # fmt: skip
    """Choose a method and its parameters from labelled queries.

    GOLD holds each query's right row of VECTORS, or several padded with -1.
    """
    from . import files

    report = library.tune(
        files.load_matrix(vectors), files.reference_array(reference),
        files.load_matrix(queries, "queries"), files.load_array(gold), threads=threads,
    )  # fmt: skip
    files.emit_report(report, output, as_json)


@commands.command()
@click.argument("path", metavar="INDEX", type=INPUT)
@options.output_options
def info(path: Path, as_json: bool, output: Path | None) -> None:
    """Check a fitted file or a sidecar and describe it, or describe a FAISS or .npy file."""
    from . import files

    files.emit_report(files.describe(path), output, as_json)
