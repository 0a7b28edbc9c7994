"""The filter language of LangChain's FAISS store, on columns."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..documents.columns import Column, Columns

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def matching(filter: Any, columns: Columns) -> np.ndarray:
    if not isinstance(filter, dict):
        raise ValueError(f"filter must be a dict of metadata or a callable, not {type(filter)}")
    return columns.all(_masks(filter, columns))


def _masks(filter: dict[Any, Any], columns: Columns) -> Iterator[np.ndarray]:
    for field, condition in filter.items():
        if field in ("$and", "$or"):
            combine = columns.all if field == "$and" else columns.any
            yield combine(matching(part, columns) for part in condition)
        elif field == "$not":
            yield ~matching(condition, columns)
        elif str(field).startswith("$"):
            raise ValueError(f"filter contains unsupported operator: {field}")
        elif isinstance(condition, dict):
            yield from (_mask(columns[field], *pair) for pair in condition.items())
        else:
            yield columns[field].among(condition if isinstance(condition, list) else [condition])


def _mask(column: Column, name: str, operand: Any) -> np.ndarray:
    if name in _ORDERS:
        return column.compared(_ORDERS[name], operand)
    if name in ("$neq", "$nin"):
        return ~_mask(column, "$eq" if name == "$neq" else "$in", operand)
    if name == "$eq":
        return column.among([operand])
    if name != "$in":
        raise ValueError(f"filter contains unsupported operator: {name}")
    if isinstance(operand, str | range):
        return column.where(lambda value: value in operand, [name, operand])
    return column.among(operand)
