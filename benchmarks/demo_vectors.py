"""Rebuild the vectors that ship with the demo, and their credit.

npm pack cldr-annotations-full@47.0.0
python -m benchmarks.demo_vectors cldr-annotations-full-47.0.0.tgz
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cldr import PACKAGE_HELP, read_member, read_names
from benchmarks.encoding import MINILM, encode

DEMO_DIRECTORY = Path(__file__).parents[1] / "csls_rerank" / "demo"
LARGEST_CODE = 1023  # 11 bits a value keep the compressed file under 5 MB

CREDIT = """\
cldr_minilm.npz holds vectors of the English, Bengali, Hindi and Arabic names of {count:,} emoji
and symbols, and each symbol's code points.

Names:   Unicode CLDR, by Unicode, Inc. and the CLDR contributors: the text-to-speech names in
         the npm package cldr-annotations-full {version}, under the licence below.
Encoder: {model}
         (Reimers and Gurevych; Apache License 2.0).
Rebuild: python -m benchmarks.demo_vectors cldr-annotations-full-{version}.tgz

{licence}"""


def quantise(vectors: np.ndarray) -> np.ndarray:
    """Only a row's direction matters, so each row is stretched to the full range."""
    scale = LARGEST_CODE / np.abs(vectors).max(axis=1, keepdims=True)
    return np.rint(vectors * scale).astype(np.int16)


def write_demo(package: Path, directory: Path) -> None:
    symbols, columns = read_names(package)
    arrays: dict[str, Any] = {
        language: quantise(encode(names, MINILM)) for language, names in columns.items()
    }
    codepoints = [" ".join(f"{ord(character):04X}" for character in symbol) for symbol in symbols]
    credit = CREDIT.format(
        count=len(symbols),
        version=json.loads(read_member(package, "package.json"))["version"],
        model=MINILM,
        licence=read_member(package, "LICENSE"),
    )
    directory.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(directory / "cldr_minilm.npz", codepoints=np.array(codepoints), **arrays)
    (directory / "CREDIT.txt").write_text(credit, encoding="utf-8")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.demo_vectors", description="Rebuild the demo's vectors."
    )
    parser.add_argument("package", type=Path, help=PACKAGE_HELP)
    parser.add_argument("--output", type=Path, default=DEMO_DIRECTORY, help="a directory")
    args = parser.parse_args(argv)
    try:
        write_demo(args.package, args.output)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"wrote cldr_minilm.npz and CREDIT.txt to {args.output}")


if __name__ == "__main__":
    main()
