"""No correction, for comparison."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .blocks import Blocks
from .model import Candidate, Evidence, Method


@dataclass(frozen=True)
class Cosine(Method):
    """No penalty: scores are plain cosines."""

    name = "cosine"
    gain = 1

    @property
    def query_k(self) -> int:
        return 0

    def penalties(self, blocks: Blocks) -> np.ndarray:
        blocks.check()
        return np.zeros(blocks.count, np.float32)

    @classmethod
    def candidates(cls, blocks: Blocks, evidence: Evidence) -> Iterator[Candidate]:
        yield Candidate(cls(), np.zeros(blocks.count, np.float32))
