"""LlamaIndex's metadata filters, on columns."""

from __future__ import annotations

import operator

import numpy as np
from llama_index.core.vector_stores.types import MetadataFilter, MetadataFilters
from llama_index.core.vector_stores.utils import build_metadata_filter_fn

from ..documents.columns import Column, Columns

_ORDERS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


def matching(filters: MetadataFilters, columns: Columns) -> np.ndarray:
    masks = [
        matching(part, columns)
        if isinstance(part, MetadataFilters)
        else _mask(columns[part.key], part)
        for part in filters.filters
    ]
    if masks and filters.condition in ("or", "not"):
        return columns.any(masks) if filters.condition == "or" else ~columns.any(masks)
    return columns.all(masks)


def _mask(column: Column, part: MetadataFilter) -> np.ndarray:
    name, operand = part.operator.value, part.value
    if name in _ORDERS:
        return column.compared(_ORDERS[name], operand)
    if name in ("==", "!=") and operand is not None:
        return column.among([operand]) ^ (name == "!=")
    if name in ("in", "nin") and isinstance(operand, list):
        return column.among(operand) ^ (name == "nin")
    test = build_metadata_filter_fn(
        lambda value: {part.key: value}, MetadataFilters(filters=[part])
    )
    return column.where(test, [name, operand])
