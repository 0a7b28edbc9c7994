"""Corrected search on a Qdrant collection, for Qdrant 1.14 and later."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any
from uuid import UUID

import numpy as np

from .. import Correction
from .store import LEAST_SCORE, Entry, Holds, MissingPenaltiesWarning, Row, Store, fit_name

try:
    from qdrant_client import QdrantClient, models
except ImportError as error:
    raise ImportError("this needs qdrant-client, which the qdrant extra installs") from error

__all__ = ["CSLSCollection", "MissingPenaltiesWarning"]

# The field holds minus the penalty under a fit's name, and the checksum under this suffix.
_CHECKSUM = "_checksum"


class CSLSCollection(Store):
    """A collection whose points carry their penalties in one payload field.

    Args:
        using: the name of the vector, if the collection has named vectors.
        correction: the one that filled the collection, to search or to go on filling with.
        field: the payload field; by default "csls", or "csls_NAME" for a named vector.
    """

    def __init__(
        self,
        client: QdrantClient,
        collection: str,
        *,
        using: str | None = None,
        correction: Correction | None = None,
        field: str | None = None,
    ) -> None:
        if not isinstance(client, QdrantClient):
            raise TypeError(f"client must be a QdrantClient, got {type(client).__name__}")
        self._client, self._collection, self._using = client, collection, using or None
        self._name = f"collection {collection!r}"
        self._field = field or re.sub(r"[^\w-]", "_", f"csls_{using}" if using else "csls")
        if not re.fullmatch(r"[\w-]+", self._field):
            raise ValueError(f"field may hold only letters, digits, _ and -, got {field!r}")
        config = client.get_collection(collection).config
        vectors = self._settings(config.params.vectors)
        self._d, self._distance = vectors.size, vectors.distance
        self._quantised = bool(vectors.quantization_config or config.quantization_config)
        cosine = self._distance == models.Distance.COSINE
        self._remedy = None if cosine else "copy them to a collection with Distance.COSINE"
        super().__init__(correction)

    def _settings(self, vectors: Any) -> models.VectorParams:
        named = vectors if isinstance(vectors, dict) else {"": vectors}
        if (found := named.get(self._using or "")) is None:
            choices = " or ".join(f"using={name or None!r}" for name in named)
            raise ValueError(
                f"{self._name} has no dense vector {self._using or 'without a name'}"
                + (f"; pass {choices}" if choices else "")
            )
        for unfit, what in (
            (found.distance == models.Distance.MANHATTAN, "Manhattan distances"),
            (found.multivector_config is not None, "multivectors"),
            (found.datatype == models.Datatype.UINT8, "uint8 vectors"),
        ):
            if unfit:
                raise ValueError(
                    f"{self._name} has {what}, which give no cosines; keep one vector of floats "
                    "for each point, under Distance.COSINE"
                )
        return found

    def search(
        self,
        query: Any,
        limit: int = 10,
        *,
        query_filter: models.Filter | None = None,
        candidates: int | None = None,
        scores: str = "corrected",
        score_threshold: float | None = None,
        search_params: models.SearchParams | None = None,
        with_payload: Any = True,
        with_vectors: Any = False,
        **options: Any,
    ) -> list[models.ScoredPoint]:
        """The best points for one query, as from `query_points(...).points`, in one request.

        Args:
            candidates: how many of the nearest points the server ranks again.
            scores: "cosine" gives the same hits in the same order, with their plain cosines.
            score_threshold: the least cosine of a hit; needs `scores="cosine"`.
            options: passed to `query_points`, such as `offset`, `timeout` or `consistency`.
        """
        skipped = options.get("offset") or 0
        plan = self._plan(query, limit + skipped if skipped else limit, candidates, scores)
        if score_threshold is not None and plan.raw is None:
            raise ValueError('score_threshold is a cosine; pass scores="cosine" with it')
        fit = fit_name(plan.correction)
        nearest = models.Prefetch(
            query=plan.mapped.tolist(),
            using=self._using,
            filter=query_filter,
            params=self._rescoring(search_params),
            limit=plan.depth,
        )
        points = self._client.query_points(
            self._collection,
            self._formula(plan.correction),
            prefetch=nearest,
            limit=plan.k - skipped,
            with_payload=self._with_field(with_payload),
            with_vectors=with_vectors if plan.raw is None else self._with_vector(with_vectors),
            **options,
        ).points
        points = [point for point in points if point.score > LEAST_SCORE]
        kept = [(point.payload or {}).pop(self._field, None) or {} for point in points]
        holds = [Holds.OWN if fit in k else Holds.OTHER if k else Holds.NONE for k in kept]
        self._notice(plan.correction, holds)
        for point in points:
            if not with_payload:
                point.payload = None
            if plan.raw is not None:
                vector = self._vector(point)
                point.score = float(plan.raw @ vector / (np.linalg.norm(vector) or 1))
                point.vector = self._only(point.vector, with_vectors)
        return [p for p in points if score_threshold is None or p.score >= score_threshold]

    def _formula(self, correction: Correction) -> models.FormulaQuery:
        """One flat sum, of which the boost is minus the penalty: each operator costs time."""
        gain, boost = correction.method.gain, f"{self._field}.{fit_name(correction)}"
        terms: list[Any] = ["$score"] * gain
        if self._distance == models.Distance.EUCLID:  # the cosine is 1 - distance ** 2 / 2
            terms = [float(gain), models.MultExpression(mult=[-gain / 2, "$score", "$score"])]
        return models.FormulaQuery(
            formula=models.SumExpression(sum=[*terms, boost]),
            defaults={boost: -correction.typical_penalty},
        )

    def _rescoring(self, params: models.SearchParams | None) -> models.SearchParams | None:
        """Scores from quantised vectors are not on the scale of the penalties."""
        if not self._quantised or (params is not None and params.quantization is not None):
            return params
        exact = {"quantization": models.QuantizationSearchParams(rescore=True)}
        return (params or models.SearchParams()).model_copy(update=exact)

    def _with_field(self, wanted: Any) -> Any:
        if isinstance(wanted, models.PayloadSelectorExclude):
            others = [name for name in wanted.exclude if name != self._field]
            return models.PayloadSelectorExclude(exclude=others)
        return wanted is True or [*getattr(wanted, "include", wanted or []), self._field]

    def _with_vector(self, wanted: Any) -> Any:
        return wanted is True or [*(wanted or []), self._using or ""]

    @staticmethod
    def _only(vectors: Any, wanted: Any) -> Any:
        if wanted and wanted is not True and isinstance(vectors, dict):
            return {name: vector for name, vector in vectors.items() if name in wanted}
        return vectors if wanted else None

    def _vector(self, point: Any) -> np.ndarray:
        """Empty if the point has none."""
        found = point.vector if isinstance(point.vector, dict) else {"": point.vector}
        return np.array(found.get(self._using or "") or [], np.float32)

    def _fits(self, point: Any) -> dict[str, Any]:
        fits = (point.payload or {}).get(self._field, {})
        if not isinstance(fits, dict) or not all(name.startswith("fit_") for name in fits):
            raise ValueError(
                f"point {point.id} of {self._name} uses the payload field {self._field!r} for "
                "something else; pass another name as field="
            )
        return fits

    def _as_rows(self, fit: str, points: list[models.Record]) -> list[Row]:
        rows = (
            Row(point.id, self._vector(point), self._fits(point).get(fit + _CHECKSUM))
            for point in points
        )
        return [row for row in rows if len(row.vector)]

    def _scroll(self, size: int, with_vectors: Any) -> Iterator[list[models.Record]]:
        offset = None
        while True:
            points, offset = self._client.scroll(
                self._collection,
                limit=size,
                offset=offset,
                with_payload=[self._field],
                with_vectors=with_vectors,
            )
            yield points
            if offset is None:
                return

    def _count(self) -> int:
        return self._client.count(self._collection, exact=False).count

    def _pages(self, fit: str, size: int) -> Iterator[list[Row]]:
        pages = self._scroll(size, self._with_vector(False))
        return filter(None, (self._as_rows(fit, points) for points in pages))

    def _rows(self, fit: str, ids: list[Any]) -> list[Row]:
        ids = [str(id_) if isinstance(id_, str | UUID) else int(id_) for id_ in ids]
        points = self._client.retrieve(
            self._collection, ids, with_payload=[self._field], with_vectors=self._with_vector(False)
        )
        return self._as_rows(fit, points)

    def _prepare(self, fit: str) -> None:
        pass

    def _write(self, fit: str, entries: list[Entry]) -> None:
        operations = [
            models.SetPayloadOperation(
                set_payload=models.SetPayload(
                    payload={fit: -penalty, fit + _CHECKSUM: checksum},
                    points=[id_],
                    key=self._field,
                )
            )
            for id_, penalty, checksum in entries
        ]
        try:
            self._client.batch_update_points(self._collection, operations)
        except Exception:  # each transport has its own error for a point deleted meanwhile
            left = {row.id for row in self._rows(fit, [entry.id for entry in entries])}
            if len(left) == len(entries):
                raise
            if left:
                self._write(fit, [entry for entry in entries if entry.id in left])

    def _delete_others(self, fit: str) -> None:
        for points in self._scroll(1024, False):
            names = {name for point in points for name in self._fits(point)}
            if others := names - {fit, fit + _CHECKSUM}:
                here = models.Filter(must=[models.HasIdCondition(has_id=[p.id for p in points])])
                paths = [f"{self._field}.{name}" for name in sorted(others)]
                self._client.delete_payload(self._collection, paths, here)
