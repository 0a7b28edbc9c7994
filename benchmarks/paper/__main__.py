"""Run the paper's experiments. With no arguments, offline on the demo's vectors."""

from __future__ import annotations

import argparse
import logging
import sys
import time
from pathlib import Path

import pandas as pd

from benchmarks.encoding import DEFAULT_CACHE
from benchmarks.paper import (
    ablation,
    comparison,
    hub_content,
    indexes,
    regression,
    results,
    sweep,
    typology,
)
from benchmarks.paper.inputs import load_study
from benchmarks.paper.study import NotApplicableError, Study, Tables

log = logging.getLogger("benchmarks")

EXPERIMENTS = {
    "comparison": comparison.run,
    "indexes": indexes.run,
    "sweep": sweep.run,
    "ablation": ablation.run,
    "regression": regression.run,
    "typology": typology.run,
    "hub_content": hub_content.run,
}


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)

    def add(flag: str, metavar: str, text: str, **options: object) -> None:
        parser.add_argument(flag, metavar=metavar, help=text, **options)  # type: ignore[arg-type]

    paths = {"type": Path, "nargs": "+", "default": []}
    add("--corpus", "FILE", "aligned TSV or CSV, one column per language", **paths)
    add("--models", "NAME", "sentence-transformers models for the corpus", nargs="+", default=[])
    add("--vectors", "FILE.npz", "one file per encoder, one array per language", **paths)
    add("--pairs", "PAIR", "such as en-bn (default: the paper's four)", nargs="+", type=str.lower)
    add("--rows", "N", "draw this many rows at random (default: all)", type=int)
    add("--seed", "N", "for every random choice (default: 0)", type=int, default=0)
    add("--cache", "DIR", "where encoded vectors are kept", type=Path, default=DEFAULT_CACHE)
    parser.add_argument("--bfloat16", action="store_true", help="encode in bfloat16, for speed")
    parser.add_argument("--wordnet", action="store_true", help="compare hubs by WordNet depth")
    add("--concreteness", "FILE", "compare hubs by these word ratings", type=Path)
    add(
        "--typology",
        "LANGUAGE",
        "a language, its relative and an unrelated one (default: hi bn ar)",
        nargs=3,
        type=str.lower,
        default=Study.typology,
    )
    add(
        "--experiments",
        "NAME",
        f"any of {', '.join(EXPERIMENTS)} (default: all, or with --json alone the comparison)",
        nargs="+",
        choices=EXPERIMENTS,
    )
    add("--json", "FILE", "write the method comparison as a list of rows", type=Path)
    add("--output", "DIR", "write every table, for benchmarks.paper.page", type=Path)
    return parser.parse_args(argv)


def chosen_experiments(args: argparse.Namespace) -> list[str]:
    wants_more = args.output or args.wordnet or args.concreteness or not args.json
    names = args.experiments or (list(EXPERIMENTS) if wants_more else [])
    return [name for name in EXPERIMENTS if name in names or (name == "comparison" and args.json)]


def describe(study: Study, args: argparse.Namespace) -> pd.DataFrame:
    row = {
        "corpus": ", ".join(path.name for path in args.corpus or args.vectors) or "demo",
        "rows": study.rows,
        "models": ", ".join(encoder.name for encoder in study.encoders),
        "pairs": ", ".join("-".join(pair) for pair in study.pairs),
        "precision": "bfloat16" if args.bfloat16 else "float32",
        "seed": study.seed,
    }
    return pd.DataFrame([row])


def start_output(description: pd.DataFrame, directory: Path) -> None:
    """Experiments may be added to a directory one at a time, but all from the same study."""
    if (directory / "study.json").exists() and not (
        results.load(directory)["study"].equals(description)
    ):
        raise ValueError(f"{directory} holds the results of another study; choose a new --output")
    directory.mkdir(parents=True, exist_ok=True)
    results.save({"study": description}, directory)


def show(tables: Tables) -> None:
    for name, table in tables.items():
        if name.endswith("_by_setting"):
            continue
        if name == "comparison_by_model":
            table = table[table["method"].isin(["cosine", "csls"])]
        # Of the gains and their intervals, only Recall@1's fit on a screen.
        if name == "comparison":
            table = table.filter(regex=r"^recall@1|(?<!_gain)(?<!_low)(?<!_high)$")
        print(f"\n{name}\n{table.to_string(index=False, float_format='{:.3f}'.format, na_rep='-')}")


def run(args: argparse.Namespace) -> None:
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        raise ValueError(f"--json must name a file in an existing directory, not {args.json}")
    study = load_study(args)
    log.info(
        "%d rows, %d encoder(s), %d pair(s)", study.rows, len(study.encoders), len(study.pairs)
    )
    if args.output:
        start_output(describe(study, args), args.output)
    for name in chosen_experiments(args):
        wall, cpu = time.perf_counter(), time.process_time()
        try:
            tables = EXPERIMENTS[name](study)
        except NotApplicableError as reason:
            log.warning("skipped %s: %s", name, reason)
            continue
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        show(tables)
        log.info("%s took %.0f s, and %.0f s of CPU time", name, wall, cpu)
        if args.output:
            results.save(tables, args.output)
        if args.json and name == "comparison":
            rows = comparison.side_by_side(tables["comparison_by_setting"])
            rows.to_json(args.json, orient="records", indent=1)


def main(argv: list[str] | None = None) -> None:
    args = parse_arguments(argv)
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    try:
        run(args)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {str(error).splitlines()[0]}")


if __name__ == "__main__":
    main()
