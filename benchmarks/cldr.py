"""Build an aligned corpus from the names that Unicode CLDR gives to emoji and symbols.

npm pack cldr-annotations-full@47.0.0
python -m benchmarks.cldr cldr-annotations-full-47.0.0.tgz cldr_names.tsv
"""

from __future__ import annotations

import argparse
import json
import sys
import tarfile
from pathlib import Path

LANGUAGES = ("en", "bn", "hi", "ar")
PACKAGE_HELP = "the archive that `npm pack cldr-annotations-full@47.0.0` writes"


def read_member(package: Path, name: str) -> str:
    """The text of one file in the npm archive."""
    try:
        with tarfile.open(package) as archive:
            member = archive.extractfile(f"package/{name}")
            if member is not None:
                return member.read().decode("utf-8")
    except (tarfile.TarError, EOFError, KeyError):
        pass
    raise ValueError(f"cannot read {name} from {package}; pass {PACKAGE_HELP}")


def read_language(package: Path, language: str) -> dict[str, str]:
    """Each symbol's text-to-speech name, which is its one short name."""
    document = json.loads(read_member(package, f"annotations/{language}/annotations.json"))
    entries = document["annotations"]["annotations"]
    return {
        symbol: " ".join(entry["tts"][0].split())
        for symbol, entry in entries.items()
        if "tts" in entry
    }


def read_names(package: Path) -> tuple[list[str], dict[str, list[str]]]:
    """The symbols named in every language, and one column of their names per language."""
    names = {language: read_language(package, language) for language in LANGUAGES}
    symbols = [symbol for symbol in names["en"] if all(symbol in n for n in names.values())]
    return symbols, {language: [n[symbol] for symbol in symbols] for language, n in names.items()}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.cldr", description="Write CLDR's symbol names as a TSV file."
    )
    parser.add_argument("package", type=Path, help=PACKAGE_HELP)
    parser.add_argument("output", type=Path, help="the TSV file to write")
    args = parser.parse_args(argv)
    try:
        symbols, columns = read_names(args.package)
        rows = [LANGUAGES, *zip(*columns.values(), strict=True)]
        args.output.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"wrote {len(symbols):,} rows to {args.output}")


if __name__ == "__main__":
    main()
