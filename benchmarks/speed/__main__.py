"""The command."""

from __future__ import annotations

import json
import os
import platform
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import numpy as np
from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

from ..encoding import DEFAULT_CACHE
from . import data, report
from .experiments import EXPERIMENTS
from .race import Arena

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


def _machine() -> str:
    features = get_host_cpu_features()
    found = (name for name in ("avx512vnni", "avxvnni", "avx2", "dotprod") if features.get(name))
    names = ["faiss-cpu", "numba", "numpy", *filter(find_spec, ("hnswlib", "rabitqlib"))]
    packages = ", ".join(f"{name} {version(name)}" for name in names)
    cpu = f"{get_host_cpu_name()}, {next(found, 'no int8 instructions')}"
    return f"{os.cpu_count()} cores ({cpu}), Python {platform.python_version()}, {packages}"


def _number(flag: str, default: int, least: int, text: str) -> Any:
    return click.option(
        flag, default=default, show_default=True, type=click.IntRange(least), help=text
    )


@click.command()
@click.option("--vectors", type=_FILE, help="Stored vectors (.npy); synthetic by default.")
@click.option("--queries", type=_FILE, help="Queries (.npy): the last ones are the reference.")
@click.option("--label", help="What the vectors are, for the report.")
@_number("--size", 100_000, 1000, "The most stored vectors used.")
@_number("--reference", 50_000, 600, "The most reference queries used; at most half of --size.")
@_number("--dimensions", 384, 64, "Of synthetic vectors.")
@_number("--build-beam", 100, 8, "The HNSW graphs' beam while they are built.")
@click.option(
    "--only", multiple=True, type=click.Choice([*EXPERIMENTS, "report"]), help="Repeatable."
)
@click.option("--prepare", is_flag=True, help="Build and cache the engines, and time nothing.")
@click.option("--kiez-python", type=_FILE, help="The interpreter of an environment with kiez.")
@click.option("--output", type=_FOLDER, default=Path("speed-results"), show_default=True)
@click.option("--page", type=click.Path(path_type=Path), help="[default: OUTPUT/speed.md]")
@click.option("--cache", type=_FOLDER, default=DEFAULT_CACHE, help="Keeps the built engines.")
def main(
    vectors: Path | None, queries: Path | None, label: str | None, size: int, reference: int,
    dimensions: int, build_beam: int, only: tuple[str, ...], prepare: bool,
    kiez_python: Path | None, output: Path, page: Path | None, cache: Path,
) -> None:  # fmt: skip
    """Race this library against its peers, save the raw times, and write a report.

    Results add up in OUTPUT, with a folder for each shape of stored vectors.
    """
    if (vectors is None) != (queries is None):
        raise click.UsageError("pass both --vectors and --queries, or neither")
    page, reference = page or output / "speed.md", min(reference, max(size // 2, 600))
    try:
        if names := [name for name in only or EXPERIMENTS if name != "report"]:
            if vectors and queries:
                stored, asked = np.load(vectors, mmap_mode="r")[:size], np.load(queries)
            else:
                stored = data.synthetic(size, dimensions, 1)
                count = reference + min(data.QUERIES, size // 4)
                asked = data.synthetic(count, dimensions, 2, as_queries=True)
            folder = data.prepare(stored, asked, reference, build_beam, cache.resolve())
            arena = Arena(folder, kiez_python, timing=not prepare)
            label = label or (vectors.name if vectors else "Synthetic hub-heavy vectors")
            for name in names:
                _run(name, arena, label, output)
        if not prepare:
            report.write(output, page)
            click.echo(f"Wrote {page}")
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None


def _run(name: str, arena: Arena, label: str, output: Path) -> None:
    started = time.perf_counter()
    if rows := list(EXPERIMENTS[name](arena)):
        folder = output / f"{arena.sizes['stored']}x{arena.sizes['dimensions']}"
        folder.mkdir(parents=True, exist_ok=True)
        head = json.dumps({"data": label, "sizes": arena.sizes, "machine": _machine()})[:-1]
        body = ",\n".join(map(json.dumps, rows))
        (folder / f"{name}.json").write_text(f'{head}, "rows": [\n{body}\n]}}\n')
    click.echo(f"{name} took {time.perf_counter() - started:.0f} s", err=True)


if __name__ == "__main__":
    main()
