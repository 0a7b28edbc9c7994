"""kiez and nnn-retrieval, each called in the way that suits it best."""

from __future__ import annotations

from typing import Any

import numpy as np

from .by_hand import best, sides
from .recall import K, searching
from .worker import Job, load

_FEW = 200  # reference queries, for a search: its time does not depend on their number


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


def fit(peer: str, rows: int, columns: int) -> Job:
    stored, reference = sides(rows, columns)
    _FITS[peer](stored[:100], reference[:100])
    return Job(lambda: _FITS[peer](stored, reference))


def search(peer: str, **workload: Any) -> Job:
    model = _FITS[peer](load("stored"), load("reference")[:_FEW])

    def kiez(queries: np.ndarray, _: None) -> np.ndarray:
        """It re-ranks 64 candidates: its own ten would leave the cosine results as they are."""
        distances, ids = model.algorithm.kneighbors(query=queries, k=64, return_distance=True)
        reduced, ids = model.hubness.transform(distances, ids, queries)
        return best(-reduced, ids, K)

    def nnn(queries: np.ndarray, _: None) -> np.ndarray:
        return model.search(queries, K)[1]

    return searching(kiez if peer == "kiez" else nnn, None, **workload)
