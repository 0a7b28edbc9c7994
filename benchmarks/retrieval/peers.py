"""What an engineer would do with clicks and plain cosine.

Each chooses its strength by cross-validation on the clicks, and may choose to do nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.special import log_softmax, softmax

from .traffic import DEPTH, Clicks, Task

_FOLDS = 3
_STEPS = 80
_RIVALS = 10  # of a clicked query's nearest documents, which the adapter learns to rank lower


def _top(task: Task, scores: np.ndarray) -> np.ndarray:
    depth = min(DEPTH, scores.shape[1])
    best = np.argpartition(-scores, depth - 1, axis=1)[:, :depth]
    order = np.argsort(-np.take_along_axis(scores, best, axis=1), axis=1)
    return task.ids[np.take_along_axis(best, order, axis=1)]


def _phrasings(queries: np.ndarray) -> np.ndarray:
    """Repeats of one query share a number, so that none is validated on its own copy."""
    return np.unique(queries, axis=0, return_inverse=True)[1].reshape(-1)


def _nearest_click(cosines: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """From cosines to the clicked queries, the best one for each stored row."""
    best = np.full((count, len(cosines)), -np.inf, np.float32)
    np.maximum.at(best, rows, cosines.T)
    return best.T


def index_the_queries(task: Task, clicks: Clicks) -> np.ndarray:
    """Each clicked query is stored as another vector of its item.

    Queries are nearer to each other than to documents, so their cosines get a handicap.
    """
    queries, rows = clicks.queries, np.searchsorted(task.ids, clicks.ids)
    phrasings, direct = _phrasings(queries), queries @ task.stored.T
    between = np.where(phrasings[:, None] == phrasings, -np.inf, queries @ queries.T)
    through = _nearest_click(between, rows, len(task.ids))
    lead, count = through.max(axis=1) - direct.max(axis=1), np.bincount(phrasings)[phrasings]
    right = through.argmax(axis=1) == rows, direct.argmax(axis=1) == rows
    handicap = max(
        [np.inf, *np.sort(lead[np.isfinite(lead)])[::-1]],
        key=lambda handicap: (np.where(lead >= handicap, *right) / count).sum(),
    )
    through = _nearest_click(task.queries @ queries.T, rows, len(task.ids))
    return _top(task, np.maximum(task.queries @ task.stored.T, through - handicap))


def _likelihood(logits: np.ndarray, rows: np.ndarray) -> float:
    """At the best of a few temperatures, so that mere confidence does not pass for learning."""
    places = np.arange(len(rows)), rows
    return max(log_softmax(factor * logits, axis=1)[places].sum() for factor in (1, 1.5, 2, 3))


def _descend(
    kernel: np.ndarray, logits: np.ndarray, rows: np.ndarray, documents: np.ndarray
) -> Iterator[np.ndarray]:
    """Momentum descent on the softmax loss from the identity. Yields each query's coefficients."""
    weights = speed = np.zeros((len(rows), documents.shape[1]), np.float32)
    rate = 1 / np.float32(np.linalg.eigvalsh(kernel)[-1] * 4)
    while True:
        yield weights
        error = -softmax(logits + kernel @ weights @ documents.T, axis=1)
        error[np.arange(len(rows)), rows] += 1
        speed = 0.9 * speed + rate * (error @ documents)
        weights = weights + speed


def linear_adapter(task: Task, clicks: Clicks) -> np.ndarray:
    """A matrix and a shift on the query, trained by softmax over documents, and stopped early."""
    queries, stored = clicks.queries, task.stored - task.stored.mean(axis=0)
    stored /= np.linalg.norm(stored, axis=1).mean() / 4
    centre, cosines = queries.mean(axis=0), queries @ stored.T
    chosen = np.searchsorted(task.ids, clicks.ids)
    sharpness = 2 / (cosines.std(axis=1).mean() + 1e-9)  # on MiniLM, about the usual 20 a cosine
    spread = np.square(queries - centre).sum(axis=1).mean() + 1e-9

    def kernel(asked: np.ndarray) -> np.ndarray:
        return (asked - centre) @ (queries - centre).T / spread + 0.1

    rivals = np.union1d(chosen, np.argsort(-cosines, axis=1)[:, :_RIVALS])
    rows, documents = np.searchsorted(rivals, chosen), stored[rivals]
    logits, between, phrasings = (
        sharpness * cosines[:, rivals],
        kernel(queries),
        _phrasings(queries),
    )
    likelihood = np.zeros(_STEPS // 4)
    for fold in range(_FOLDS if phrasings.max() >= _FOLDS else 0):
        held, seen = phrasings % _FOLDS == fold, phrasings % _FOLDS != fold
        path = _descend(between[seen][:, seen], logits[seen], rows[seen], documents)
        for place, weights in enumerate(islice(path, 0, _STEPS, 4)):
            scores = logits[held] + between[held][:, seen] @ weights @ documents.T
            likelihood[place] += _likelihood(scores, rows[held])
    path = _descend(between, logits, rows, documents)
    weights = next(islice(path, 4 * int(likelihood.argmax()), None))
    return _top(task, (sharpness * task.queries + kernel(task.queries) @ weights) @ stored.T)
