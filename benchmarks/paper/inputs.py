"""From the command line's files to a Study, checking everything before any long work starts."""

from __future__ import annotations

import logging
from argparse import Namespace
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from benchmarks import corpus
from benchmarks.encoding import MINILM, encode
from benchmarks.paper import lexicon
from benchmarks.paper.retrieval import unit
from benchmarks.paper.study import Encoder, Feature, Pair, Study
from csls_rerank.demo import load_vectors

log = logging.getLogger(__name__)

PAPER_PAIRS = [("en", "bn"), ("en", "hi"), ("en", "ar"), ("hi", "bn")]
FEWEST_ROWS = 10


def read_vectors(path: Path) -> Encoder:
    """Every two-dimensional array of numbers in an .npz file is a language."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {name.lower(): np.asarray(archive[name]) for name in archive}
    except (BadZipFile, ValueError):
        raise ValueError(
            f"{path} is not an .npz file of plain arrays; write it with numpy.savez(en=..., bn=...)"
        ) from None
    arrays = {name: a for name, a in arrays.items() if a.ndim == 2 and a.dtype.kind in "fiu"}
    shapes = {name: array.shape for name, array in arrays.items()}
    if len(arrays) < 2 or len(set(shapes.values())) > 1 or min(shapes.values())[1] < 2:
        raise ValueError(
            f"{path} needs aligned arrays of one shape (rows, dimensions) for two or more "
            f"languages; it has {shapes or 'none'}"
        )
    for name, array in arrays.items():
        bad = np.flatnonzero(~(np.isfinite(array).all(axis=1) & array.any(axis=1)))
        if len(bad):
            raise ValueError(f"{path}: row {bad[0]} of {name!r} is all zeros, NaN or infinite")
        if repeats := len(array) - len({row.tobytes() for row in array}):
            log.warning("%s: %d repeated vector(s) in %s are kept", path, repeats, name)
    return Encoder(path.stem, {name: unit(a.astype(np.float64)) for name, a in arrays.items()})


def choose_pairs(requested: Sequence[str] | None, languages: list[str]) -> list[Pair]:
    """By default the paper's pairs, or else the first language with each of the others."""
    if len(languages) < 2:
        raise ValueError(f"the inputs need two languages in common, and they have {languages}")
    # Looked up rather than split, since a name such as zh-hans holds a hyphen of its own.
    possible = {f"{a}-{b}": (a, b) for a, b in permutations(languages, 2)}
    if not requested:
        if set(PAPER_PAIRS) <= set(possible.values()):
            return PAPER_PAIRS
        return [(languages[0], other) for other in languages[1:]]
    for name in requested:
        if name not in possible:
            raise ValueError(f"--pairs: {name!r} is not two of {languages} joined by a hyphen")
    return [possible[name] for name in dict.fromkeys(requested)]


def draw_rows(available: int, wanted: int | None, seed: int) -> np.ndarray:
    if available < FEWEST_ROWS:
        raise ValueError(f"at least {FEWEST_ROWS} aligned rows are needed; there are {available}")
    if wanted is not None and not FEWEST_ROWS <= wanted <= available:
        raise ValueError(f"--rows must be from {FEWEST_ROWS} to {available}, not {wanted}")
    return np.sort(np.random.default_rng(seed).permutation(available)[:wanted])


def encode_files(files: list[dict[str, list[str]]], model: str, args: Namespace) -> Encoder:
    """Whole columns are encoded, so the cache serves any draw of rows and any mix of files."""
    log.info("encoding with %s, unless cached", model)
    try:
        vectors = {
            language: np.vstack(
                [encode(file[language], model, args.cache, args.bfloat16) for file in files]
            )
            for language in files[0]
        }
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot encode with {model!r}: {error}") from None
    return Encoder(model, vectors, has_tokenizer=True)


def word_features(args: Namespace) -> dict[str, Feature]:
    features = {}
    if args.concreteness:
        features["concreteness"] = lexicon.concreteness(args.concreteness)
    if args.wordnet:
        features["wordnet_depth"] = lexicon.wordnet_depth()
    return features


def check_options(args: Namespace) -> None:
    for option in ("models", "concreteness", "wordnet"):
        if getattr(args, option) and not args.corpus:
            raise ValueError(f"--{option} needs texts; pass --corpus too")
    if args.seed < 0:
        raise ValueError(f"--seed must not be negative, and is {args.seed}")
    names = [*(path.stem for path in args.vectors), *args.models]
    if len(set(names)) < len(names):
        raise ValueError(f"each encoder needs a name of its own, and they are {names}")


def load_study(args: Namespace) -> Study:
    check_options(args)
    tables = [corpus.read_table(path) for path in args.corpus]
    encoders = [read_vectors(path) for path in args.vectors]
    if not tables and not encoders:
        encoders = [Encoder(MINILM, load_vectors())]
    offered = [*map(corpus.languages_of, tables), *(list(e.vectors) for e in encoders)]
    common = [language for language in offered[0] if all(language in names for names in offered)]
    pairs = choose_pairs(args.pairs, common)
    wanted = {language for pair in pairs for language in pair}
    if set(args.typology) <= set(common):
        wanted |= set(args.typology)
    languages = [language for language in common if language in wanted]

    files = [corpus.aligned_columns(table, languages) for table in tables]
    texts = {name: [text for file in files for text in file[name]] for name in languages if files}
    corpus.report_repeats(texts)
    counts = {encoder.name: len(encoder.vectors[languages[0]]) for encoder in encoders}
    if texts:
        counts["--corpus"] = len(texts[languages[0]])
    if len(set(counts.values())) > 1:
        raise ValueError(f"the inputs are misaligned: their numbers of rows are {counts}")
    rows = draw_rows(max(counts.values()), args.rows, args.seed)
    features = word_features(args)

    models = args.models or ([] if encoders else [MINILM])
    encoders += [encode_files(files, model, args) for model in models]
    return Study(
        encoders=[
            Encoder(e.name, {name: e.vectors[name][rows] for name in languages}, e.has_tokenizer)
            for e in encoders
        ],
        pairs=pairs,
        texts={name: [column[row] for row in rows] for name, column in texts.items()},
        word_features=features,
        typology=tuple(args.typology),
        seed=args.seed,
    )
