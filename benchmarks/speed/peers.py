"""kiez and nnn-retrieval, each called in the way that suits it best."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from .by_hand import open_engine, sides
from .worker import Job, load, over_queries


def _fit_kiez(stored: np.ndarray, reference: np.ndarray) -> Any:
    from kiez import Kiez
    from kiez.neighbors import Faiss

    # With "cosine" or "ip" it sorts backwards. n_candidates is also its CSLS k.
    model = Kiez(algorithm=Faiss(n_candidates=10, metric="l2"), hubness="CSLS")
    return model.fit(reference, stored)


def _fit_nnn(stored: np.ndarray, reference: np.ndarray) -> Any:
    from nnn import NNNRanker, NNNRetriever

    retriever = NNNRetriever(stored.shape[1])
    return NNNRanker(
        retriever, stored, reference, alternate_ks=10, alternate_weight=0.5, batch_size=512
    )


_FITS = {"kiez": _fit_kiez, "nnn": _fit_nnn}


@cache
def _fitted(peer: str) -> Any:
    return _FITS[peer](load("stored"), load("reference"))


def fit(peer: str, rows: int, columns: int) -> Job:
    stored, reference = sides(rows, columns)
    _FITS[peer](stored[:100], reference[:100])
    return lambda: _FITS[peer](stored, reference)


def kiez_search(engine: str, count: int, single: bool, depth: int) -> Job:
    """It gets exact penalties, the shared graph and any depth, which its defaults would not."""
    model = _fitted("kiez")
    if engine == "hnsw":
        model.algorithm.target_index = open_engine("hnsw")

    def search(queries: np.ndarray) -> np.ndarray:
        if engine == "hnsw":
            model.algorithm.target_index.hnsw.efSearch = depth
        distances, ids = model.algorithm.kneighbors(query=queries, k=depth, return_distance=True)
        reduced, ids = model.hubness.transform(distances, ids, queries)
        return np.take_along_axis(ids, np.argsort(reduced, axis=1)[:, :10], axis=1)

    return over_queries(search, count, single)


def nnn_search(count: int, single: bool) -> Job:
    ranker = _fitted("nnn")
    return over_queries(lambda queries: ranker.search(queries, 10)[1], count, single)
