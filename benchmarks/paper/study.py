"""What every experiment is given: aligned vectors from some encoders, and the pairs to test."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from benchmarks.paper.retrieval import Product, Task

Pair = tuple[str, str]
Tables = dict[str, pd.DataFrame]
Feature = Callable[[Sequence[str]], np.ndarray]  # one number per text; NaN where it has none

TEST_QUERIES, OTHER_QUERIES = REFERENCES = ("test_queries", "other_queries")


class NotApplicableError(Exception):
    """The study lacks something that an experiment needs. The others can still run."""


@dataclass(frozen=True)
class Encoder:
    name: str
    vectors: dict[str, np.ndarray]  # by language; unit rows, and row i means the same in each
    has_tokenizer: bool = False


@dataclass(frozen=True)
class Setting:
    """One encoder on one language pair."""

    encoder: Encoder
    pair: Pair
    seed: int

    @property
    def labels(self) -> dict[str, str]:
        return {"model": self.encoder.name, "pair": "-".join(self.pair)}

    def tasks(self, reference: str = TEST_QUERIES) -> tuple[Task, Task]:
        """Retrieval from source to target, and back.

        The paper's reference is the test queries. For a reference of other queries, half of the
        rows leave the queries and the gallery alike: if their answers stayed stored, every
        method would penalise exactly the wrong answers, and look better than it is.
        """
        source, target = (self.encoder.vectors[language] for language in self.pair)
        if reference == TEST_QUERIES:
            there, back = Product(source, target), Product(target, source)
            return Task(there, back), Task(back, there)
        tested, other = np.array_split(np.random.default_rng(self.seed).permutation(len(source)), 2)
        return (
            Task.of(source[tested], target[tested], source[other]),
            Task.of(target[tested], source[tested], target[other]),
        )


@dataclass(frozen=True)
class Study:
    encoders: list[Encoder]
    pairs: list[Pair]
    texts: dict[str, list[str]] = field(default_factory=dict)
    word_features: dict[str, Feature] = field(default_factory=dict)
    typology: tuple[str, ...] = ("hi", "bn", "ar")  # a language, its relative, an unrelated one
    seed: int = 0

    @property
    def rows(self) -> int:
        return len(self.encoders[0].vectors[self.pairs[0][0]])

    def settings(self) -> Iterator[Setting]:
        for encoder in self.encoders:
            for pair in self.pairs:
                yield Setting(encoder, pair, self.seed)
