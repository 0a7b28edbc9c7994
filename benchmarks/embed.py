"""One column of a TSV or CSV file to a .npy file of vectors, for the speed benchmark."""

from __future__ import annotations

from pathlib import Path

import click
import numpy as np

from .corpus import aligned_columns, read_table
from .encoding import MINILM, encode


@click.command()
@click.argument("table", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("column")
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--model", default=MINILM, show_default=True)
@click.option("--rows", type=click.IntRange(1), help="Encode only the first ones.")
@click.option("--bfloat16", is_flag=True, help="Faster on CPUs that have it.")
def main(
    table: Path, column: str, output: Path, model: str, rows: int | None, bfloat16: bool
) -> None:
    """Encode COLUMN of TABLE into OUTPUT."""
    try:
        (texts,) = aligned_columns(read_table(table), [column.lower()]).values()
        np.save(output, encode(texts[:rows], model, bfloat16=bfloat16))
    except (ValueError, OSError, ImportError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
