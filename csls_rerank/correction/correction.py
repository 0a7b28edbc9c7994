"""Correction: a fit as one small object, for the index and for stores that we do not wrap."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..inputs import as_count, as_number, check_shape
from .blocks import Running, Source
from .clicks import Clicks
from .fitting import check_evidence, open_blocks
from .methods import method_from_dict, method_to_dict
from .model import Evidence, Measured, Method, Model, QueryMap, Sections
from .reference import Reference


class Correction:
    """Immutable, and safe to share between threads."""

    def __init__(self, model: Model, d: int, typical_penalty: float | None) -> None:
        self._model, self._d, self._typical = model, d, typical_penalty

    @property
    def method(self) -> Method:
        return self._model.method

    @property
    def map(self) -> QueryMap | None:
        return self._model.map

    @property
    def reference(self) -> Reference | None:
        """What later vectors are measured against."""
        return self._model.reference

    @property
    def coupled(self) -> bool:
        """Whether any add or remove needs a whole new fit."""
        return self._model.coupled

    @property
    def provisional(self) -> bool:
        """Whether the fit learnt from the stored vectors, so is worth redoing when they double."""
        return self._model.provisional

    def measure(self, source: Source, ids: np.ndarray, running: Running) -> Measured:
        """For added vectors, in one pass. Not for a coupled fit."""
        return self._model.measure(open_blocks(source, running), ids)

    def sections(self) -> Sections:
        settings, arrays = self._model.sections()
        return settings | {
            "method": method_to_dict(self.method),
            "dimensions": self._d,
            "typical_penalty": self._typical,
        }, arrays

    @classmethod
    def from_sections(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Correction:
        """Raises ValueError for sections that do not make a correction."""
        try:
            d, typical = as_count(settings["dimensions"], "d"), settings.get("typical_penalty")
            check_shape((1, d), "it", None)
            model = method_from_dict(settings["method"]).restore(settings, arrays, d)
            return cls(model, d, None if typical is None else as_number(typical, "its penalty"))
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"its correction is incomplete ({error!r})") from None


def fit(
    method: Method,
    source: Source,
    ids: np.ndarray,
    reference: Reference | None,
    clicks: Clicks | None,
    running: Running,
    *,
    updating: bool = False,
) -> tuple[Correction, Measured]:
    """With `updating`, after an add or a remove, too few vectors for "self" are no error."""
    blocks, evidence = open_blocks(source, running), Evidence(ids, reference, clicks)
    if not updating:
        check_evidence(method, blocks, evidence)
    model, measured = method.fit(blocks, evidence)
    typical = float(np.median(measured.penalties)) if blocks.count else None
    return Correction(model, blocks.d, typical), measured
