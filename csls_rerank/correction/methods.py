"""The methods by name, and the default. Each is in a file of its own, and fits itself."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from .cosine import Cosine
from .csls import CSLS
from .inverted_softmax import InvertedSoftmax
from .model import Method
from .robust import RobustCSLS
from .sinkhorn import Sinkhorn

# In the order that `tune` tries them: cosine, its baseline, first.
METHODS: dict[str, type[Method]] = {
    kind.name: kind for kind in (Cosine, RobustCSLS, CSLS, InvertedSoftmax, Sinkhorn)
}
DEFAULT_METHOD: Method = RobustCSLS()


def as_method(method: Any) -> Method:
    if type(method) not in METHODS.values():
        known = ", ".join(f"{kind.__name__}()" for kind in METHODS.values())
        raise TypeError(f"method must be one of {known}, got {method!r}")
    return method


def method_to_dict(method: Any) -> dict[str, Any]:
    return {"name": method.name} | asdict(method)


def method_from_dict(fields: dict[str, Any]) -> Method:
    return METHODS[fields["name"]](**{key: fields[key] for key in fields.keys() - {"name"}})
