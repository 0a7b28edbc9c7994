"""The fitted model, which measures any vector in one pass over the thinned reference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...inputs import as_count, as_number
from ..blocks import Block, Blocks
from ..model import Measured, Method, Model, Sections, checked_array
from ..reference import Reference
from .linear import LowRankMap

_ROUNDING = 1e-5


class Rule(NamedTuple):
    """penalty = hub_weight * hubness + length_weight * length + offset - discount by id.

    Hubness is the mean of a centred vector's `k` greatest products with the mapped reference.
    Its whitened length stands in for normalising it, which the stored vector cannot be.
    """

    k: int = 1
    hub_weight: float = 0.0
    length_weight: float = 0.0
    offset: float = 0.0


class Discounts(NamedTuple):
    """What demand and clicks take off the penalties of some ids."""

    ids: np.ndarray = np.empty(0, np.int64)  # ascending
    amounts: np.ndarray = np.empty(0, np.float32)

    def of(self, ids: np.ndarray) -> np.ndarray:
        places = places_of(ids, self.ids)
        return np.append(self.amounts, np.float32(0))[places]


def places_of(ids: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    """Where each id is, or -1."""
    places = np.searchsorted(ascending, ids)
    return np.where(np.append(ascending, -1)[places] == ids, places, -1)


@dataclass(frozen=True, eq=False, kw_only=True)
class RobustModel(Model):
    reference: Reference  # thinned and mapped
    map: LowRankMap
    side: LowRankMap  # centres and whitens stored vectors
    rule: Rule
    discounts: Discounts
    twins: bool = False  # whether the reference holds stored vectors, which must skip themselves

    @classmethod
    def empty(cls, method: Method, d: int) -> RobustModel:
        """Ranks by cosine."""
        same, reference = LowRankMap.identity(d), Reference(np.empty((0, d), np.float32))
        return cls(
            method=method,
            reference=reference,
            map=same,
            side=same,
            rule=Rule(),
            discounts=Discounts(),
        )

    @property
    def provisional(self) -> bool:
        return True

    @property
    def favoured(self) -> np.ndarray:
        return self.discounts.ids[np.argsort(-np.abs(self.discounts.amounts))]

    def measure(self, blocks: Blocks, ids: np.ndarray | None) -> Measured:
        return self.from_terms(self.terms(blocks), ids)

    def terms(self, blocks: Blocks) -> np.ndarray:
        """Three rows: each vector's hubness, whitened length and radius."""
        terms = np.empty((3, blocks.count), np.float32)
        offsets = 2 * np.einsum("ij,j->i", self.reference.vectors, self.side.shift)
        twin = self.map if self.twins else None
        ks = self.method.neighbours, self.rule.k
        for rows, part in blocks.against(self.reference).map(
            "penalties", _terms, ks, offsets, self.side, twin, row_bytes=12 * sum(ks)
        ):
            terms[:, rows] = part
        return terms

    def from_terms(self, terms: np.ndarray, ids: np.ndarray | None) -> Measured:
        (hubness, lengths, radii), rule = terms, self.rule
        penalties = rule.hub_weight * hubness + rule.length_weight * lengths + rule.offset
        return Measured(penalties if ids is None else penalties - self.discounts.of(ids), radii)

    def sections(self) -> Sections:
        arrays = self.map.arrays("map") | self.side.arrays("side")
        arrays |= {f"discounts.{name}": part for name, part in self.discounts._asdict().items()}
        settings = {"rule": list(self.rule), "twins": self.twins}
        return settings, arrays | {"reference": self.reference.vectors}

    @classmethod
    def restore(
        cls, method: Method, settings: dict[str, Any], arrays: dict[str, np.ndarray], d: int
    ) -> RobustModel:
        k, *numbers = settings["rule"]
        ids = checked_array(arrays, "discounts.ids", (None,), np.int64)
        return cls(
            method=method,
            reference=Reference(checked_array(arrays, "reference", (None, d))),
            map=LowRankMap.from_arrays(arrays, "map", d),
            side=LowRankMap.from_arrays(arrays, "side", d),
            rule=Rule(as_count(k, "its k"), *(as_number(n, "its rule") for n in numbers)),
            discounts=Discounts(ids, checked_array(arrays, "discounts.amounts", (len(ids),))),
            twins=bool(settings["twins"]),
        )


def _terms(
    block: Block,
    ks: tuple[int, int],
    offsets: np.ndarray,
    side: LowRankMap,
    twin: LowRankMap | None,
) -> np.ndarray:
    units, reference, skipped = block.units, block.reference, int(twin is not None)
    terms = np.zeros((3, len(units)), np.float32)
    terms[1], terms[2] = side.lengths(units, block.threads), -1
    if len(reference) <= skipped:
        return terms
    radius_k, hub_k = (min(k + skipped, len(reference)) for k in ks)
    columns = reference.columns(units, block.threads)
    if twin is None:
        plain, centred = (
            found.values for found in columns.nearest(units, radius_k, hub_k, offsets)
        )
    else:
        products = columns.nearest(units, radius_k)[0].values
        plain = _without_itself(products, np.einsum("ij,ij->i", twin(units), units))
        centred = plain[:, : hub_k - 1]
    terms[0], terms[2] = centred.mean(axis=1, dtype=np.float64), plain[:, -1]
    return terms


def _without_itself(products: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Each row less its product with itself, or else less its last."""
    itself = np.abs(products - own[:, None]) < _ROUNDING
    itself[:, -1] = True
    kept = np.arange(products.shape[1]) != itself.argmax(axis=1)[:, None]
    return products[kept].reshape(len(products), -1)
