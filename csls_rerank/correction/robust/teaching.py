"""What crowds and clicks teach the map."""

from __future__ import annotations

import numpy as np

from .linear import LowRankMap, leading
from .stored import Stored

_CROWD = 5  # queries that share an answer
_LEAST_CROWDED = 0.1  # the part of the log below which crowds teach too little to pay for
_PULL, _RIDGE, _CROWD_STEPS = 1.2, 2.0, 6
_RANK = 64
_RIVALS, _CLICK_STEPS = 16, 40
_TEMPERATURES = (0.45, 1.0)  # in margins: if no row is clicked twice, and if all are
_DECAY = 0.08  # for centred stored vectors of unit length
_SEEN = 10  # results that a user looks at
_TINY = 1e-12


def with_crowds(
    mapping: LowRankMap, stored: Stored, side: LowRankMap, queries: np.ndarray,
    answers: np.ndarray, times: np.ndarray, extent: float,
) -> LowRankMap:  # fmt: skip
    """Adds a ridge regression from the queries of each crowd to their answer's direction.

    A few hubs also pass for crowds, so the pull fades with the crowds' part of the log.
    """
    crowded = np.bincount(answers, times)[answers] >= _CROWD
    if (part := float(crowded.mean())) < _LEAST_CROWDED:
        return mapping
    rows, places, sizes = np.unique(answers[crowded], return_inverse=True, return_counts=True)
    targets = side.then(side.down, side.up)(stored.take(rows))
    up = leading(targets * np.sqrt(sizes, dtype=np.float32)[:, None], _RANK)[0]
    down = _ridge(mapping(queries[crowded]), (targets @ up.T)[places])
    return mapping.then(_PULL * extent * part**2 * down, up)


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


def with_clicks(
    mapping: LowRankMap, stored: Stored, raw: np.ndarray, clicked: np.ndarray, penalties: np.ndarray
) -> LowRankMap:
    """Adds a softmax regression of each clicked row against its query's best other rows."""
    mapped = mapping(raw)
    scores, rivals = stored.best(mapped, min(_RIVALS + 1, stored.count), penalties=penalties)
    others = np.argsort(rivals == clicked[:, None], axis=1, kind="stable")[:, :-1]
    scores, rivals = np.take_along_axis(scores, others, 1), np.take_along_axis(rivals, others, 1)
    chosen, runner_up = stored.take(np.stack([clicked, rivals[:, 0]]).ravel()).reshape(
        2, *raw.shape
    )
    own = np.einsum("ij,ij->i", mapped, chosen) - penalties[clicked] / 2
    repeated = 1 - len(np.unique(clicked)) / len(clicked)
    temperature = float(np.interp(repeated, (0, 1), _TEMPERATURES)) * stored.margin(mapped) + _TINY
    logits = np.column_stack([own, scores]) / temperature

    up = leading(chosen - runner_up, _RANK)[0]
    radius = float(np.linalg.norm(stored.sample - stored.centre, axis=1).mean()) + _TINY
    options = stored.take(np.column_stack([clicked, rivals]), up)
    options = (options - options[:, :1]) / radius
    shown = stored.best(raw, min(_SEEN, stored.count)).columns == clicked[:, None]
    ranks = np.where(shown.any(axis=1), shown.argmax(axis=1) + 1, _SEEN)
    return mapping.then(_descend(mapped, options, logits, ranks) * (temperature / radius), up)


def _descend(
    queries: np.ndarray, options: np.ndarray, logits: np.ndarray, ranks: np.ndarray
) -> np.ndarray:
    """Option 0 was clicked, and had this rank by cosine.

    People click what is shown first, so a click further down counts for more, and one on the
    first result counts only as far as the model believes it.
    """
    weights = np.sqrt(ranks, dtype=np.float32)
    weights /= weights.mean()
    rate = 1 / (float(leading(queries, 1)[1].sum()) / 20 + 8 * _DECAY)  # 1 / the usual curvature
    down = np.zeros((queries.shape[1], options.shape[2]), np.float32)
    speed = down.copy()
    for _ in range(_CLICK_STEPS):
        current = logits + np.einsum("ijk,ik->ij", options, queries @ down)
        chances = np.exp(current - current.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        trust = weights * np.where(ranks == 1, chances[:, 0] / (chances[:, 0] + 1), 1)
        errors = np.einsum("ijk,ij->ik", options, chances * trust[:, None])
        speed = 0.9 * speed - rate * (queries.T @ errors + _DECAY * down)
        down += speed
    return down
