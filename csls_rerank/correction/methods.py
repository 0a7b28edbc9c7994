"""The ways to compute a penalty. Every method ranks by `2 * cosine - penalty`."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from ..inputs import as_count, as_number

DEFAULT_K = 10
_MAX_WEIGHT = 10.0
_TEMPERATURES = (1e-4, 10.0)


class Method:
    """Base of the four methods; not meant to be extended."""

    gain: ClassVar[int] = 2  # what a score multiplies the cosine by
    couples: ClassVar[bool] = False  # whether a penalty depends on the other stored vectors

    @property
    def neighbours(self) -> int:
        """How many nearest reference queries `reciprocal=True` counts."""
        return DEFAULT_K

    @property
    def query_k(self) -> int:
        """The k of r_k(x), or 0 for none."""
        return self.neighbours

    def __post_init__(self) -> None:
        fields = vars(self)  # checked, and made plain Python numbers so that they save as JSON
        if "k" in fields:
            fields["k"] = as_count(fields["k"], "k")
        if "weight" in fields:
            fields["weight"] = as_number(fields["weight"], "weight", 0, _MAX_WEIGHT)
        if fields.get("temperature") is not None:
            fields["temperature"] = as_number(fields["temperature"], "temperature", *_TEMPERATURES)


@dataclass(frozen=True)
class CSLS(Method):
    """The penalty is `weight` times the mean cosine to the `k` nearest reference queries."""

    k: int = DEFAULT_K
    weight: float = 1.0

    @property
    def neighbours(self) -> int:
        return self.k


@dataclass(frozen=True)
class InvertedSoftmax(Method):
    """The penalty is twice the soft maximum of the cosines to all reference queries.

    The default temperature is half the spread of the reference's own cosines.
    """

    temperature: float | None = None


@dataclass(frozen=True)
class Sinkhorn(Method):
    """Penalties under which every stored vector draws an equal share of the reference.

    The default temperature is 0.3 times the spread of the cosines between the two sides.
    A `weight` below 1 applies only that part of the penalty.
    """

    couples: ClassVar[bool] = True
    temperature: float | None = None
    weight: float = 1.0


@dataclass(frozen=True)
class Cosine(Method):
    """No penalty: scores are plain cosines."""

    gain: ClassVar[int] = 1

    @property
    def query_k(self) -> int:
        return 0


_BY_NAME: dict[str, Any] = {
    "csls": CSLS,
    "inverted-softmax": InvertedSoftmax,
    "sinkhorn": Sinkhorn,
    "cosine": Cosine,
}


def as_method(method: Any) -> Method:
    if type(method) not in _BY_NAME.values():
        raise TypeError(
            f"method must be CSLS(), InvertedSoftmax(), Sinkhorn() or Cosine(), got {method!r}"
        )
    return method


def method_to_dict(method: Any) -> dict[str, Any]:
    return {"name": next(n for n, kind in _BY_NAME.items() if kind is type(method))} | asdict(
        method
    )


def method_from_dict(fields: dict[str, Any]) -> Method:
    return _BY_NAME[fields["name"]](**{key: fields[key] for key in fields.keys() - {"name"}})
