"""What a method is, and what its fit leaves behind.

Every method scores by `gain * map(query) . y - r_k(query) - penalty(y)`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from ..inputs import as_count, as_number
from .blocks import Block, Blocks
from .clicks import Clicks
from .reference import Reference

DEFAULT_K = 10
MAX_WEIGHT = 10.0
_TEMPERATURES = (1e-4, 10.0)

Sections = tuple[dict[str, Any], dict[str, np.ndarray]]  # JSON settings, and named arrays


class QueryMap(Protocol):
    def __call__(self, units: np.ndarray) -> np.ndarray:
        """New C-ordered float32 unit rows."""


class Measured(NamedTuple):
    """Float32, by row."""

    penalties: np.ndarray
    radii: np.ndarray  # the product with the k-th nearest reference query; -1 without one


class Evidence(NamedTuple):
    """What a method may learn from, beside the stored vectors."""

    ids: np.ndarray  # of the stored vectors, by row
    reference: Reference | None  # None when the stored vectors are their own
    clicks: Clicks | None = None


class Candidate(NamedTuple):
    """One setting that `tune` tries, fitted."""

    method: Method
    penalties: np.ndarray
    map: QueryMap | None = None


class BothSides(NamedTuple):
    """The penalties of two lists. The sources' may follow from their r_k, and so cost no pass."""

    targets: np.ndarray
    sources: Callable[[np.ndarray], np.ndarray]


class Method:
    """Base of the methods; not meant to be extended outside this package.

    A method that only measures each vector against the reference overrides `penalties`. One that
    learns something overrides `fit` and `restore`, and returns its own kind of `Model`.
    """

    name: ClassVar[str]  # in files and on the command line
    gain: ClassVar[int] = 2  # what a score multiplies the cosine by
    couples: ClassVar[bool] = False  # whether a penalty depends on the other stored vectors
    maps: ClassVar[bool] = False  # whether its penalties suit only mapped queries
    takes_clicks: ClassVar[bool] = False

    def __post_init__(self) -> None:
        fields = vars(self)  # checked, and made plain Python numbers so that they save as JSON
        if "k" in fields:
            fields["k"] = as_count(fields["k"], "k")
        if "weight" in fields:
            fields["weight"] = as_number(fields["weight"], "weight", 0, MAX_WEIGHT)
        if fields.get("temperature") is not None:
            fields["temperature"] = as_number(fields["temperature"], "temperature", *_TEMPERATURES)

    @property
    def neighbours(self) -> int:
        """How many nearest reference queries `reciprocal=True` counts."""
        return DEFAULT_K

    @property
    def query_k(self) -> int:
        """The k of r_k(x), or 0 for none."""
        return self.neighbours

    @property
    def least_reference(self) -> int:
        """The fewest reference rows that a first fit accepts."""
        return 1

    @classmethod
    def adds_in_one_pass(cls, reference: Reference | None) -> bool:
        """Whether new vectors can be measured without a whole new fit."""
        return not cls.couples and reference is not None

    def check_clicks(self, clicks: Clicks | None) -> None:
        if clicks is not None and not self.takes_clicks:
            raise ValueError(f"{self} cannot learn from clicks; use method=RobustCSLS()")

    def penalties(self, blocks: Blocks) -> np.ndarray:
        """Of some vectors that meet at least one reference row."""
        raise NotImplementedError

    def measure(self, blocks: Blocks) -> Measured:
        """The same, with their radii."""
        return Measured(self.penalties(blocks), nearest_means(blocks, self.neighbours)[-1])

    def fit(self, blocks: Blocks, evidence: Evidence) -> tuple[Model, Measured]:
        """There may be no stored vectors yet."""
        model = Model(self, evidence.reference)
        return model, model.measure(blocks, evidence.ids)

    def restore(self, settings: dict[str, Any], arrays: dict[str, np.ndarray], d: int) -> Model:
        """From `Model.sections`, among other entries. Checks the arrays, and copies them."""
        if "reference" not in arrays:
            return Model(self, None)
        return Model(self, Reference(checked_array(arrays, "reference", (None, d))))

    def for_matching(self, sources: np.ndarray, targets: np.ndarray, threads: int) -> Method:
        """The method that scores two lists of unit rows, which this may first change in place."""
        return self

    def both_sides(self, targets: Blocks, sources: Blocks) -> BothSides:
        """For two lists, each of which meets the other."""
        return BothSides(self.penalties(targets), lambda _: self.penalties(sources))

    @classmethod
    def candidates(cls, blocks: Blocks, evidence: Evidence) -> Iterator[Candidate]:
        """The settings worth trying on these vectors, the safest first, sharing what work they
        can. All the methods together should cost about ten fits."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted method: all that later queries and vectors need. Never changed once made."""

    method: Method
    reference: Reference | None  # what later vectors are measured against
    map: QueryMap | None = None

    @property
    def coupled(self) -> bool:
        """Whether any add or remove needs a whole new fit."""
        return not self.method.adds_in_one_pass(self.reference)

    @property
    def provisional(self) -> bool:
        """Whether it learnt from the stored vectors, and so should be refitted as they grow."""
        return False

    @property
    def favoured(self) -> np.ndarray:
        """The ids whose penalty depends on the id itself, the most so first."""
        return np.empty(0, np.int64)

    def measure(self, blocks: Blocks, ids: np.ndarray | None) -> Measured:
        """`ids` is None for vectors whose ids are not known."""
        blocks = blocks.against(self.reference)
        if blocks.count and blocks.neighbours:
            return self.method.measure(blocks)
        blocks.check()
        return Measured(np.zeros(blocks.count, np.float32), np.full(blocks.count, -1, np.float32))

    def sections(self) -> Sections:
        """`Correction.sections` adds entries of its own, whose names these must avoid."""
        return {}, {} if self.reference is None else {"reference": self.reference.vectors}


def checked_array(
    arrays: dict[str, np.ndarray], name: str, shape: tuple[int | None, ...], dtype: Any = np.float32
) -> np.ndarray:
    """A copy of a saved array, whose shape must match wherever `shape` is not None."""
    array = arrays[name]
    fits = array.dtype == dtype and array.ndim == len(shape)
    if not fits or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
        raise ValueError(f"its section {name!r} has the wrong shape or type")
    if not np.isfinite(array).all():
        raise ValueError(f"its section {name!r} is not finite")
    return np.array(array, order="C")


def nearest_means(blocks: Blocks, *ks: int) -> np.ndarray:
    """One row for each k: every vector's mean product with its k nearest reference rows. A last
    row holds the product with the farthest of them."""
    ks = tuple(min(k, blocks.neighbours) for k in ks)
    means = np.empty((len(ks) + 1, blocks.count), np.float32)
    for rows, part in blocks.map("penalties", _nearest_means, ks, row_bytes=12 * max(ks)):
        means[:, rows] = part
    return means


def _nearest_means(block: Block, ks: tuple[int, ...]) -> np.ndarray:
    reference = block.reference
    columns = reference.columns(block.units, block.threads)
    # A vector is its own nearest, or ties with its twins, so dropping the first drops itself.
    nearest = columns.nearest(block.units, max(ks) + reference.is_self)[0]
    cosines = nearest.values[:, reference.is_self :]
    means = [cosines[:, :k].mean(axis=1, dtype=np.float64) for k in ks]
    return np.stack([*means, cosines[:, -1]], dtype=np.float32)
