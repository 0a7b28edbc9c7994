"""A soft maximum over the whole reference, in place of CSLS's k nearest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .blocks import Block, Blocks
from .model import Candidate, Evidence, Method
from .softmax import reference_spread, softmax_block

_TEMPERATURE = 0.5  # times the spread of the reference's cosines


@dataclass(frozen=True)
class InvertedSoftmax(Method):
    """The penalty is twice the soft maximum of the cosines to all reference queries.

    The default temperature is half the spread of the reference's own cosines.
    """

    name = "inverted-softmax"
    temperature: float | None = None

    def penalties(self, blocks: Blocks, centre: np.ndarray | None = None) -> np.ndarray:
        """With the stored vectors' `centre`, from int8 estimates of the cosines."""
        temperature = self.temperature or _TEMPERATURE * reference_spread(blocks)
        parts = blocks.map("softmax", _levels, temperature, centre)
        return 2 * np.concatenate([part for _, part in parts])

    @classmethod
    def candidates(cls, blocks: Blocks, evidence: Evidence) -> Iterator[Candidate]:
        centre = (blocks.total() / blocks.count).astype(np.float32)
        yield Candidate(cls(), cls().penalties(blocks.against(evidence.reference), centre))


def _levels(block: Block, temperature: float, centre: np.ndarray | None) -> np.ndarray:
    offsets = np.zeros(len(block.reference.vectors), np.float32)
    return softmax_block(block, offsets, temperature, centre=centre).levels
