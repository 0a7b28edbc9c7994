"""Cross-domain similarity local scaling, as its paper defines it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .blocks import Blocks
from .model import DEFAULT_K, BothSides, Candidate, Evidence, Measured, Method, nearest_means

_TRIED_KS, _TRIED_WEIGHTS = (10, 3), (0.5, 1.0, 1.5)


@dataclass(frozen=True)
class CSLS(Method):
    """The penalty is `weight` times the mean cosine to the `k` nearest reference queries."""

    name = "csls"
    k: int = DEFAULT_K
    weight: float = 1.0

    @property
    def neighbours(self) -> int:
        return self.k

    @property
    def least_reference(self) -> int:
        return self.k

    def from_means(self, means: np.ndarray) -> np.ndarray:
        return np.float32(self.weight) * means

    def penalties(self, blocks: Blocks) -> np.ndarray:
        return self.measure(blocks).penalties

    def measure(self, blocks: Blocks) -> Measured:
        means, radii = nearest_means(blocks, self.k)
        return Measured(self.from_means(means), radii)

    def both_sides(self, targets: Blocks, sources: Blocks) -> BothSides:
        return BothSides(self.penalties(targets), self.from_means)

    @classmethod
    def candidates(cls, blocks: Blocks, evidence: Evidence) -> Iterator[Candidate]:
        blocks = blocks.against(evidence.reference)
        ks = list(dict.fromkeys(min(k, blocks.neighbours) for k in _TRIED_KS))
        for k, means in zip(ks, nearest_means(blocks, *ks), strict=False):
            for weight in _TRIED_WEIGHTS:
                method = cls(k, weight)
                yield Candidate(method, method.from_means(means))
