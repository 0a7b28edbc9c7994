"""Labelled vectors, from text, from .npz files or from the demo."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from csls_rerank.demo import load_vectors

from ..corpus import aligned_columns, languages_of, read_table
from ..encoding import DEFAULT_CACHE, MAX_TOKENS, MINILM, encode
from .beir import Grades, read_folder

ENGLISH_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RETRIEVAL, TRANSLATION = "retrieval", "translation"
_PAIRS = [("en", "bn"), ("en", "hi"), ("en", "ar"), ("hi", "bn")]  # the paper's
_FEWEST_QUERIES = 40


@dataclass(frozen=True)
class Labelled:
    """One set under one encoder, in unit rows."""

    name: str
    encoder: str
    stored: np.ndarray
    queries: np.ndarray
    gold: list[Grades]
    unlabelled: np.ndarray
    job: str = RETRIEVAL
    presplit: bool = False  # `unlabelled` is the whole log, and every query is scored

    def __post_init__(self) -> None:
        if len(self.queries) < _FEWEST_QUERIES:
            raise ValueError(
                f"{self.name} has {len(self.queries)} labelled queries; "
                f"splitting them needs {_FEWEST_QUERIES}"
            )
        if self.presplit and not len(self.unlabelled):
            raise ValueError(f"{self.name} has no unlabelled queries to be the log of --presplit")

    @cached_property
    def answers(self) -> np.ndarray:
        """Each query's best stored row: the item that it asks for."""
        return np.array([max(grades, key=grades.__getitem__) for grades in self.gold])

    @cached_property
    def queries_an_answer(self) -> float:
        return len(self.gold) / len(set(self.answers))


@dataclass(frozen=True)
class Encoder:
    model: str | None = None
    query_prefix: str = ""
    document_prefix: str = ""
    bfloat16: bool = False
    max_tokens: int = MAX_TOKENS
    cache: Path = DEFAULT_CACHE

    def __call__(self, texts: list[str], prefix: str, default: str) -> np.ndarray:
        texts = [prefix + text for text in texts]
        return encode(texts, self.model or default, self.cache, self.bfloat16, self.max_tokens)

    def name(self, default: str) -> str:
        return Path(self.model or default).name


def load(path: Path, encoder: Encoder, split: str) -> Iterator[Labelled]:
    """In a folder: its text if a model was named or it holds no vectors, and else its vectors."""
    if path.is_file():
        yield from _from_vectors(path) if path.suffix == ".npz" else _from_table(path, encoder)
        return
    folders, files = sorted(path.rglob("corpus.jsonl")), sorted(path.rglob("*.npz"))
    if folders and (encoder.model or not files):
        yield from (_from_beir(corpus.parent, encoder, split) for corpus in folders)
    elif files and not encoder.model:
        yield from (each for file in files for each in _from_vectors(file))
    else:
        raise ValueError(f"{path} holds no corpus.jsonl{'' if files else ' and no .npz file'}")


def demo() -> Iterator[Labelled]:
    """The translations, and one set in which the other languages paraphrase an English name."""
    vectors, encoder = load_vectors(), Path(MINILM).name
    yield from _translations("cldr", encoder, vectors)
    stored = vectors.pop("en")
    gold = [{row: 1} for _ in vectors for row in range(len(stored))]
    yield Labelled("cldr any-en", encoder, stored, np.vstack([*vectors.values()]), gold, stored[:0])


def _from_beir(folder: Path, encoder: Encoder, split: str) -> Labelled:
    texts = read_folder(folder, split)
    stored = encoder(texts.documents, encoder.document_prefix, ENGLISH_MINILM)
    asked = encoder(texts.queries + texts.unlabelled, encoder.query_prefix, ENGLISH_MINILM)
    queries, unlabelled = np.split(asked, [len(texts.queries)])
    name = folder.resolve().name
    return Labelled(name, encoder.name(ENGLISH_MINILM), stored, queries, texts.gold, unlabelled)


def _from_table(path: Path, encoder: Encoder) -> Iterator[Labelled]:
    table = read_table(path)
    columns = aligned_columns(table, languages_of(table))
    vectors = {name: encoder(each, encoder.query_prefix, MINILM) for name, each in columns.items()}
    return _translations(path.stem, encoder.name(MINILM), vectors)


def _translations(name: str, encoder: str, vectors: Mapping[str, np.ndarray]) -> Iterator[Labelled]:
    first, *others = vectors
    pairs = [pair for pair in _PAIRS if set(pair) <= set(vectors)]
    for pair in pairs if len(pairs) == len(_PAIRS) else [(first, other) for other in others]:
        for source, target in (pair, pair[::-1]):
            stored, queries = vectors[target], vectors[source]
            gold = [{row: 1} for row in range(len(stored))]
            title = f"{name} {source}-{target}"
            yield Labelled(title, encoder, stored, queries, gold, stored[:0], TRANSLATION)


def _from_vectors(path: Path) -> Iterator[Labelled]:
    """FOLDER/FILE.npz is taken as the set FOLDER under the encoder FILE."""
    try:
        with np.load(path) as file:
            arrays = dict(file)
    except (BadZipFile, EOFError, TypeError, ValueError):
        raise ValueError(f"{path} is not a file of plain arrays from numpy.savez") from None
    if missing := [name for name in ("stored", "queries", "gold") if name not in arrays]:
        raise ValueError(f"{path} lacks the array(s) {', '.join(missing)}")
    arrays.setdefault("unlabelled", arrays["queries"][:0])
    stored, queries, unlabelled = (
        _unit(arrays[name], arrays["stored"].shape[1:], f"{path}: {name}")
        for name in ("stored", "queries", "unlabelled")
    )
    gold = arrays["gold"]
    if gold.dtype.kind not in "iu" or gold.shape[:1] != (len(queries),):
        raise ValueError(f"{path}: gold must hold integers, in one row for each query")
    rows = [row[row >= 0].tolist() for row in gold.reshape(len(queries), -1)]
    if not all(rows) or gold.max() >= len(stored):
        raise ValueError(f"{path}: each row of gold must name a row of stored, with -1 as padding")
    grades = [dict.fromkeys(row, 1) for row in rows]
    yield Labelled(path.resolve().parent.name, path.stem, stored, queries, grades, unlabelled)


def _unit(array: Any, width: tuple[int, ...], name: str) -> np.ndarray:
    if array.ndim != 2 or array.shape[1:] != width or array.dtype.kind not in "fiu":
        raise ValueError(f"{name} must be a table of numbers, as wide as stored")
    rows = array.astype(np.float32)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1)
