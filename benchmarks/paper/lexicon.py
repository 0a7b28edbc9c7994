"""Properties of a text that might make it a hub: its length, generality and concreteness."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.corpus import read_table
from benchmarks.paper.study import Feature

WORD = re.compile(r"[^\W\d_]+(?:['-][^\W\d_]+)*")
WORD_COLUMNS = ("word", "words", "term", "lemma")
RATING_COLUMNS = ("conc.m", "conc_m", "conc m", "concreteness", "rating")


def word_count(texts: Sequence[str]) -> np.ndarray:
    return np.array([len(text.split()) for text in texts], dtype=float)


def token_count(model: str) -> Feature:
    """Length in the encoder's own tokens."""
    try:
        from transformers import AutoTokenizer
    except ImportError as error:
        raise ImportError('counting tokens needs: pip install ".[encode]"') from error

    tokenizer = AutoTokenizer.from_pretrained(model)
    return lambda texts: np.array([len(tokenizer.tokenize(text)) for text in texts], dtype=float)


def mean_over_words(value_of: Callable[[str], float | None]) -> Feature:
    """A text's value is the mean over those of its words that have one."""

    def mean(text: str) -> float:
        values = [value for value in map(value_of, WORD.findall(text.lower())) if value is not None]
        return fmean(values) if values else math.nan

    return lambda texts: np.array([mean(text) for text in texts])


def wordnet_depth() -> Feature:
    """A word's depth is the shortest hypernym path from its commonest noun sense to the root."""
    try:
        from nltk.corpus import wordnet

        wordnet.ensure_loaded()
    except (ImportError, LookupError):
        raise ImportError(
            "--wordnet needs: pip install nltk && python -m nltk.downloader wordnet omw-1.4"
        ) from None

    @cache
    def depth(word: str) -> float | None:
        # WordNet would read short function words as nouns: "in" as inch, "a" as angstrom.
        senses = wordnet.synsets(word, pos="n") if len(word) > 2 else []
        return senses[0].min_depth() if senses else None

    return mean_over_words(depth)


def read_ratings(path: Path) -> dict[str, float]:
    """Ratings by lower-case word. A word that is listed twice gets its mean."""
    table = read_table(path)
    columns = []
    for accepted in (WORD_COLUMNS, RATING_COLUMNS):
        present = [name for name in accepted if name in table.header]
        if len(present) != 1:
            raise ValueError(
                f"{path} needs exactly one column named {' or '.join(accepted)}; "
                f"its header is {table.header}"
            )
        columns += present
    ratings: dict[str, list[float]] = {}
    for line, (word, cell) in table.select(columns):
        # Ratings never reach the thousands, so a comma is a decimal comma.
        if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)", cell):
            raise ValueError(f"{path}: line {line} rates {word!r} as {cell!r}, not as a number")
        ratings.setdefault(word.lower(), []).append(float(cell.replace(",", ".")))
    if not ratings:
        raise ValueError(f"{path} has no ratings under its header")
    return {word: fmean(values) for word, values in ratings.items()}


def concreteness(path: Path) -> Feature:
    return mean_over_words(read_ratings(path).get)
