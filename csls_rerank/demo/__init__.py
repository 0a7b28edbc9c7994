"""An offline demonstration on real embeddings. CREDIT.txt says where they come from."""

from __future__ import annotations

import unicodedata
from importlib.resources import files

import numpy as np

from .. import CSLS, Cosine, CSLSIndex, Method, RobustCSLS, reciprocity, success_at_k
from ..measures.reports import Layout

LANGUAGES = {"en": "English", "bn": "Bengali", "hi": "Hindi", "ar": "Arabic"}
_METHODS = {"cosine": Cosine(), "CSLS": CSLS(), "RobustCSLS": RobustCSLS()}


def _arrays() -> dict[str, np.ndarray]:
    with (files(__name__) / "cldr_minilm.npz").open("rb") as file:
        return dict(np.load(file))


def load_vectors() -> dict[str, np.ndarray]:
    """Unit vectors of emoji and symbol names by language; row i names one symbol in all."""
    arrays = _arrays()
    vectors = {language: arrays[language].astype(np.float32) for language in LANGUAGES}
    return {
        name: rows / np.linalg.norm(rows, axis=1, keepdims=True) for name, rows in vectors.items()
    }


def _search(
    stored: np.ndarray, reference: np.ndarray, queries: np.ndarray, method: Method
) -> np.ndarray:
    return CSLSIndex.build(stored, reference, method=method).search(queries, 5).ids


def _comparison(
    title: str, source: np.ndarray, target: np.ndarray, rows: np.ndarray,
    reference_rows: np.ndarray, codepoints: np.ndarray,
) -> Layout:  # fmt: skip
    gold = np.arange(len(rows))
    columns = [["", "Success@1", "Success@5", "Reciprocity", "Worst hub", "  ranked first for"]]
    for name, method in _METHODS.items():
        ids = _search(target[rows], source[reference_rows], source[rows], method)
        back = _search(source[rows], target[reference_rows], target[rows], method)
        firsts = np.bincount(ids[:, 0])
        point = codepoints[rows[firsts.argmax()]].split()[0]
        hub = unicodedata.name(chr(int(point, 16)), f"U+{point}").lower()
        shares = success_at_k(ids, gold, 1), success_at_k(ids, gold, 5), reciprocity(ids, back)
        columns.append(
            [name, *(f"{share:.3f}" for share in shares), hub, f"{firsts.max()} queries"]
        )
    return Layout(title, list(zip(*columns, strict=True)))


def run(source: str = "bn", target: str = "en") -> str:
    vectors, codepoints = load_vectors(), _arrays()["codepoints"]
    everything = np.arange(len(codepoints))
    half, other_half = np.array_split(np.random.default_rng(0).permutation(everything), 2)
    settings = [
        (
            f"Reference: the {len(everything):,} queries themselves, as when matching lists.",
            everything,
            everything,
        ),
        (
            f"Reference: {len(other_half)} other queries, whose answers are not stored, as on a "
            f"live index\n({len(half)} test queries and stored names).",
            half,
            other_half,
        ),
    ]
    heading = (
        f"{LANGUAGES[source]} emoji and symbol names look for their {LANGUAGES[target]} "
        "translations in a flat FAISS index.\n"
        "Names: Unicode CLDR. Encoder: paraphrase-multilingual-MiniLM-L12-v2."
    )
    tables = (
        _comparison(title, vectors[source], vectors[target], rows, reference, codepoints).text()
        for title, rows, reference in settings
    )
    advice = (
        "RobustCSLS is the default, and CSLS is the paper's formula.\n"
        "This encoder has strong hubs here. `csls-rerank evaluate` measures your own data."
    )
    return "\n\n".join([heading, *tables, advice])
