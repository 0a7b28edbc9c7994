"""One search: its hits, their scores in FAISS's form, and a diverse choice among them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from csls_rerank import CSLSIndex

from .records import Record

_TRIED = (8, 256)  # multiples of k that a predicate sees before it sees every document


def lengths_of(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(vectors, dtype=np.float64).sum(axis=-1))


def units_of(vectors: np.ndarray) -> np.ndarray:
    lengths = lengths_of(vectors)[..., None]
    return (vectors / np.where(lengths > 0, lengths, 1)).astype(np.float32)


def vectors_of(records: Sequence[Record], index: CSLSIndex) -> np.ndarray:
    """As they were given: the index may hold them at unit length."""
    rows = index.reconstruct(np.array([record.id for record in records], np.int64))
    if any(given := [record.length for record in records]):
        ratios = np.array(given) / np.maximum(lengths_of(rows), 1e-30)
        rows = rows * np.where(ratios > 0, ratios, 1).astype(np.float32)[:, None]
    return rows


class Hits(NamedTuple):
    records: list[Record]
    relevance: np.ndarray  # the corrected scores, on the scale of cosines
    vectors: np.ndarray  # as they were given

    def scores(self, query: np.ndarray, inner_product: bool) -> list[float]:
        """From the vectors and not their cosines, so that an identical one is at distance 0."""
        products = self.vectors * query if inner_product else np.square(self.vectors - query)
        return products.sum(axis=1).tolist()

    def diverse(self, k: int, weight: float) -> Hits:
        """Maximal marginal relevance. By plain cosine, its first pick would be the hub again."""
        units, chosen = units_of(self.vectors), [0][: min(k, len(self.records))]
        overlap = np.full(len(units), -np.inf)
        while len(chosen) < min(k, len(units)):
            overlap = np.maximum(overlap, units @ units[chosen[-1]])
            margins = weight * self.relevance - (1 - weight) * overlap
            margins[chosen] = -np.inf
            chosen.append(int(margins.argmax()))
        records = [self.records[place] for place in chosen]
        return Hits(records, self.relevance[chosen], self.vectors[chosen])


class Search(NamedTuple):
    of: CSLSIndex
    by_id: dict[int, Record]
    query: np.ndarray
    k: int

    def among(self, allow: np.ndarray | None) -> Hits:
        return self._hits(list(self._best(self.k, allow)))

    def passing(self, keep: Callable[[Any], Any]) -> Hits:
        """A function of the metadata cannot be indexed, so it is tried on the best hits first."""
        for multiple in _TRIED:
            kept = (hit for hit in self._best(multiple * self.k) if keep(hit[0].metadata))
            if len(best := list(islice(kept, self.k))) == self.k:
                return self._hits(best)
        allow = [record.id for record in self.by_id.values() if keep(record.metadata)]
        return self.among(np.array(allow, np.int64))

    def _best(self, k: int, allow: np.ndarray | None = None) -> Iterator[tuple[Record, float]]:
        scores, ids = self.of.search(self.query, min(k, len(self.by_id)), allow=allow)
        found = zip(ids[0].tolist(), scores[0].tolist(), strict=True)
        return ((self.by_id[id], score) for id, score in found if id >= 0)

    def _hits(self, best: list[tuple[Record, float]]) -> Hits:
        records = [record for record, _ in best]
        relevance = np.array([score for _, score in best]) / self.of.method.gain
        return Hits(records, relevance, vectors_of(records, self.of))
