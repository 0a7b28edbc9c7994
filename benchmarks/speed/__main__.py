"""The command."""

from __future__ import annotations

import importlib.util
import json
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

import click
import numpy as np

from ..encoding import DEFAULT_CACHE
from . import data, report
from .experiments import EXPERIMENTS
from .race import Arena

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


def _machine() -> str:
    from llvmlite.binding import get_host_cpu_name

    from csls_rerank.kernels.products import instruction_set

    packages = ", ".join(
        f"{name} {version(name)}" for name in ("faiss-cpu", "hnswlib", "numba", "numpy")
    )
    cpu = f"{get_host_cpu_name()}, int8 on {(instruction_set() or 'nothing').upper()}"
    return f"{os.cpu_count()} cores ({cpu}), Python {platform.python_version()}, {packages}"


@click.command()
@click.option("--vectors", type=_FILE, help="Stored vectors (.npy); synthetic by default.")
@click.option("--queries", type=_FILE, help="Queries (.npy): the last ones are the reference.")
@click.option("--label", help="What the vectors are, for the report.")
@click.option(
    "--size",
    default=100_000,
    show_default=True,
    type=click.IntRange(1000),
    help="Stored vectors used.",
)
@click.option(
    "--only", multiple=True, type=click.Choice([*EXPERIMENTS, "report"]), help="Repeatable."
)
@click.option("--kiez-python", type=_FILE, help="The interpreter of an environment with kiez.")
@click.option("--output", type=_FOLDER, default=Path("speed-results"), show_default=True)
@click.option("--page", type=click.Path(path_type=Path), help="[default: OUTPUT/speed.md]")
@click.option("--cache", type=_FOLDER, default=DEFAULT_CACHE, help="Keeps the built indexes.")
def main(
    vectors: Path | None, queries: Path | None, label: str | None, size: int, only: tuple[str, ...],
    kiez_python: Path | None, output: Path, page: Path | None, cache: Path,
) -> None:  # fmt: skip
    """Race this library against its peers, save the raw times, and write a report."""
    if (vectors is None) != (queries is None):
        raise click.UsageError("pass both --vectors and --queries, or neither")
    if names := [name for name in only or EXPERIMENTS if name != "report"]:
        if vectors and queries:
            stored, asked = np.load(vectors, mmap_mode="r")[:size], np.load(queries)
        else:
            stored, asked = (
                data.synthetic(size, 384, 1),
                data.synthetic(size, 384, 2, as_queries=True),
            )
        try:
            folder = data.prepare(stored, asked, len(stored) // 2, cache.resolve())
        except ValueError as error:
            raise click.ClickException(str(error)) from None
        pythons = {"kiez": str(kiez_python.absolute())} if kiez_python else {}
        if importlib.util.find_spec("nnn"):
            pythons["nnn-retrieval"] = sys.executable
        arena, sizes = Arena(folder, pythons), json.loads((folder / "sizes.json").read_text())
        label = label or (vectors.name if vectors else "synthetic hub-heavy vectors")
        output.mkdir(parents=True, exist_ok=True)
        for name in names:
            rows = list(EXPERIMENTS[name](arena, sizes))
            head = json.dumps({"data": label, "sizes": sizes, "machine": _machine()})[:-1]
            body = ",\n".join(map(json.dumps, rows))
            (output / f"{name}.json").write_text(f'{head}, "rows": [\n{body}\n]}}\n')
    page = page or output / "speed.md"
    report.write(output, page)
    click.echo(f"Wrote {page}")


main()
