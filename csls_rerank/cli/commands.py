"""The commands that fit, search and match."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import csls_rerank as library

from . import options
from .options import INPUT, OUTPUT, REFERENCE, CheckedCommand

if TYPE_CHECKING:
    from .files import Reader
    from .keys import Keys
    from .output import Output


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(library.__version__)
def commands() -> None:
    """Hubness-corrected search. Vectors and queries are .npy or Parquet files."""


commands.command_class = CheckedCommand


@commands.command()
def demo() -> None:
    """Compare cosine with CSLS on bundled embeddings, offline."""
    from ..demo import run

    click.echo(run())


@commands.command()
@click.argument("source", type=INPUT)
@click.option("--reference", type=REFERENCE, help="A sample of queries; a refit may omit it.")
@click.option(
    "-o", "--output", "index_output", type=OUTPUT, required=True, help="The file to write."
)
@options.method_options
@click.option("--clicks", type=INPUT, help="The ids that users chose; in Parquet, with queries.")
@click.option("--click-queries", type=INPUT, help="The query of each click.")
@click.option(
    "--kind", help="For vectors: flat (default), hnsw, hnswlib or a FAISS factory string."
)
@click.option("--vectors", type=INPUT, help="The originals of a compressed FAISS index.")
@click.option("--ids", type=INPUT, help="The id of each vector: integers or text.")
@click.option("--sidecar", is_flag=True, help="Leave the FAISS index out of the file.")
@click.option("--low-memory", is_flag=True, help="Keep no int8 copy of the vectors.")
@options.engine_option
@options.vector_options
def fit(
    source: Path, reference: Any, index_output: Path, clicks: Path | None,
    click_queries: Path | None, kind: str | None, vectors: Path | None, ids: Path | None,
    sidecar: bool, low_memory: bool, engine: Path | None, reader: Reader, threads: int | None,
    **method: Any,
) -> None:  # fmt: skip
    """Compute penalties for SOURCE and save the index.

    SOURCE is a .npy or Parquet file, a FAISS index, or a fitted file to refit. The method is
    robust by default, and a refit keeps its own.
    """
    from ..correction.methods import DEFAULT_METHOD
    from . import files

    building, refitting = files.holds_vectors(source), files.is_ours(source)
    unsuited = {
        "--kind": kind and not building,
        "--vectors": vectors and building,
        "--sidecar": sidecar and (building or (refitting and not engine)),
        "--index": engine and not refitting,
        "--low-memory": low_memory and refitting,
        "--ids": ids and refitting and not vectors,
    }
    for flag in filter(unsuited.get, unsuited):
        raise click.UsageError(f"{flag} does not apply to a source like {source}")
    if reference is None and not refitting:
        raise click.UsageError("Missing option '--reference': a sample of queries, or self")
    queries = reader.reference(reference)
    if refitting:
        index, keys = reader.open_index(source, engine, None, threads)
        settings = _originals(reader, vectors, ids, keys)
        settings["clicks"] = reader.clicks(clicks, click_queries, keys)
        index.refit(queries, options.chosen_method(index.method, **method), **settings)
    else:
        settings = {"low_memory": low_memory, "threads": threads}
        settings["method"] = options.chosen_method(DEFAULT_METHOD, **method)
        if building:
            content, settings["ids"], keys = reader.stored(source, ids)
            settings["kind"] = kind or "flat"
        else:
            content = files.read_faiss(source)
            keys = _keys_by_position(reader, content.ntotal, vectors, ids)
            settings |= _originals(reader, vectors, ids, keys)
        settings["clicks"] = reader.clicks(clicks, click_queries, keys)
        index = (library.CSLSIndex.build if building else library.CSLSIndex)(
            content, queries, **settings
        )
        keys.attach_to(index)
    index.save(index_output, include_index=not sidecar)
    click.echo(f"Saved {len(index):,} vectors with {index.method} to {index_output}", err=True)


def _keys_by_position(reader: Reader, count: int, vectors: Path | None, ids: Path | None) -> Keys:
    """Text ids name a FAISS index's vectors in the order that they were added."""
    from .files import STORED, Keys

    if vectors is not None:
        return reader.stored(vectors, ids)[2]
    if ids is None or (names := reader.ids(ids, STORED)).dtype != object:
        return Keys()
    return Keys.checked(names, count, ids)


def _originals(
    reader: Reader, vectors: Path | None, ids: Path | None, keys: Keys
) -> dict[str, Any]:
    from .files import STORED

    if vectors is None:
        return {"ids": None if ids is None or keys.are_text else reader.ids(ids, STORED)}
    matrix, own = reader.keyed(vectors, STORED, ids)
    numbers = None if own.values is None else keys.numbers(own.values.tolist())
    if numbers is not None and own.values is not None and (numbers < 0).any():
        raise ValueError(
            f"{ids or vectors}: id {own.values[numbers.argmin()]!r} is not in the index"
        )
    return {"vectors": matrix, "ids": numbers}


@commands.command()
@options.index_and_queries
@options.query_ids_option
@click.option("-k", type=int, default=10, show_default=True, help="Results for each query.")
@options.candidates_option
@click.option("--allow", type=INPUT, help="The ids that may be returned.")
@click.option("--reciprocal", is_flag=True, help="Keep only hits that would pick the query too.")
@click.option(
    "--scores", type=click.Choice(["corrected", "cosine"]), default="corrected",
    help="cosine: the same hits, with their plain cosines.",
)  # fmt: skip
@options.output_options
def search(
    path: Path, queries: Path, engine: Path | None, reference: Any, reader: Reader,
    threads: int | None, query_ids: Path | None, allow: Path | None, output: Output,
    **settings: Any,
) -> None:  # fmt: skip
    """Find the best stored vectors for each query. -o NAME.trec writes a TREC run."""
    from .files import QUERIES

    if output.format == "trec" and settings["scores"] == "cosine":
        raise click.UsageError("trec_eval would sort the run by cosine again; drop --scores cosine")
    matrix, query_keys = reader.keyed(queries, QUERIES, query_ids)
    index, keys = reader.open_index(path, engine, reference, threads)
    output.check_keys(query_keys, keys)
    allowed = None if allow is None else reader.chosen(allow, keys)
    output.hits(index.search(matrix, allow=allowed, **settings), query_keys, keys)


@commands.command()
@click.argument("source", type=INPUT)
@click.argument("target", type=INPUT)
@options.method_options
@click.option("--threshold", type=float, help="The least score kept.")
@click.option("--precision", type=float, help="Or keep pairs of which this share is right.")
@click.option("--labels", type=INPUT, help="For --precision: a sample of the pairs, checked.")
@options.vector_options
@options.output_options
def match(
    source: Path, target: Path, threshold: float | None, precision: float | None,
    labels: Path | None, reader: Reader, threads: int | None, output: Output, **method: Any,
) -> None:  # fmt: skip
    """Find the mutual best pairs of two sets of vectors, by their own ids.

    LABELS is an earlier output with a column named right, which says yes or no for some pairs
    chosen at random.
    """
    from ..correction.methods import DEFAULT_METHOD
    from .files import STORED
    from .labels import checked_pairs

    if (precision is None) != (labels is None) or None not in (precision, threshold):
        raise click.UsageError("pass either --threshold, or --precision together with --labels")
    chosen = options.chosen_method(DEFAULT_METHOD, **method)
    sources, source_keys = reader.keyed(source, STORED)
    targets, target_keys = reader.keyed(target, STORED)
    pairs = library.match(sources, targets, chosen, threshold=threshold, threads=threads)
    if precision is not None and labels is not None:
        least = pairs.threshold_for(
            precision, checked_pairs(labels, pairs, source_keys, target_keys)
        )
        pairs = library.Matches(*(column[pairs.scores >= least] for column in pairs))
        click.echo(f"Kept {len(pairs.scores):,} pairs, as --threshold {least!r} does", err=True)
    keys = {"source": source_keys.of(pairs.source), "target": target_keys.of(pairs.target)}
    output.table(keys | {"score": pairs.scores}, keys | {"scores": pairs.scores})


@commands.command()
@click.argument("path", metavar="INDEX", type=INPUT)
@options.output_options
def info(path: Path, output: Output) -> None:
    """Check a fitted file or a sidecar and describe it, or a FAISS, .npy or Parquet file."""
    from .files import describe

    output.report(describe(path))
