"""What crowds and clicks teach the map. Each gives low-rank factors, for `LowRankMap.then`."""

from __future__ import annotations

import numpy as np

from .linear import leading
from .stored import Stored

Factors = tuple[np.ndarray, np.ndarray]

CROWD = 5  # queries that share an answer
_PULL, _RIDGE, _CROWD_RANK, _CROWD_STEPS = 0.7, 2.0, 32, 6
_RIVALS, _CLICK_RANK, _CLICK_STEPS = 16, 64, 40
_TEMPERATURE = 0.5  # times the rivals' margin
_DECAY = 0.125  # with rivals' vectors of unit length
_DOUBT = 0.3  # of a click on cosine's first result
_SEEN = 10  # results that a user looks at
_TINY = 1e-12


def crowd_pull(queries: np.ndarray, targets: np.ndarray, share: float) -> Factors:
    """A ridge regression from mapped queries to their answers' directions.

    A few hubs also pass for crowds, so the pull fades with the crowds' `share` of the log.
    """
    up = leading(targets, _CROWD_RANK)[0]
    return _PULL * share**1.5 * _ridge(queries, targets @ up.T), up


def _ridge(rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """By conjugate gradients, which need no square matrix."""
    left = rows.T @ targets
    solution, heading, size = np.zeros_like(left), left, np.square(left).sum(axis=0)
    for _ in range(_CROWD_STEPS):
        image = rows.T @ (rows @ heading) + _RIDGE * heading
        stride = size / ((heading * image).sum(axis=0) + _TINY)
        solution, left = solution + stride * heading, left - stride * image
        size, before = np.square(left).sum(axis=0), size
        heading = left + size / (before + _TINY) * heading
    return solution


def click_lesson(
    stored: Stored, raw: np.ndarray, mapped: np.ndarray, clicked: np.ndarray, penalties: np.ndarray
) -> Factors:
    """A softmax regression of each clicked row against its query's best other rows."""
    scores, rivals = stored.best(mapped, min(_RIVALS + 1, stored.count), penalties=penalties)
    others = np.argsort(rivals == clicked[:, None], axis=1, kind="stable")[:, :-1]
    scores, rivals = np.take_along_axis(scores, others, 1), np.take_along_axis(rivals, others, 1)
    chosen, runner_up = stored.take(np.stack([clicked, rivals[:, 0]]).ravel()).reshape(
        2, *raw.shape
    )
    own = np.einsum("ij,ij->i", mapped, chosen) - penalties[clicked] / 2
    temperature = _TEMPERATURE * stored.margin(mapped) + _TINY
    logits = np.column_stack([own, scores]) / temperature

    up = leading(chosen - runner_up, _CLICK_RANK)[0]
    radius = float(np.linalg.norm(stored.sample - stored.centre, axis=1).mean()) + _TINY
    options = stored.take(np.column_stack([clicked, rivals]), up)
    options = (options - options[:, :1]) / radius
    shown = stored.best(raw, min(_SEEN, stored.count)).columns == clicked[:, None]
    ranks = np.where(shown.any(axis=1), shown.argmax(axis=1) + 1, _SEEN)
    return _descend(mapped, options, logits, ranks) * (temperature / radius), up


def _descend(
    queries: np.ndarray, options: np.ndarray, logits: np.ndarray, ranks: np.ndarray
) -> np.ndarray:
    """Option 0 was clicked, and had this rank by cosine.

    People click what is shown first, so a click further down counts for more, and one on the
    first result counts only as far as the model believes it.
    """
    weights = np.sqrt(ranks, dtype=np.float32)
    weights /= weights.mean()
    doubts = np.where(ranks == 1, _DOUBT, 0).astype(np.float32)
    rate = 1 / (0.8 * float(leading(queries, 1)[1].sum()) + 8 * 16 * _DECAY) * 16
    down = np.zeros((queries.shape[1], options.shape[2]), np.float32)
    speed = down.copy()
    for _ in range(_CLICK_STEPS):
        current = logits + np.einsum("ijk,ik->ij", options, queries @ down)
        chances = np.exp(current - current.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        trust = weights * (1 - doubts / (chances[:, 0] + doubts + _TINY))
        errors = np.einsum("ijk,ij->ik", options, chances * trust[:, None])
        speed = 0.9 * speed - rate * (queries.T @ errors + _DECAY * down)
        down += speed
    return down
