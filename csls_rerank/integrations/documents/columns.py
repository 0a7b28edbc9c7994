"""Metadata as columns, so that a filter looks at each distinct value and not at each document."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from .records import Record

_REMEMBERED = 32  # columns, and conditions of each, that stay ready


def _token(value: Any) -> Hashable:
    """Equal for equal values, lists and dicts too."""
    if isinstance(value, list):
        return list, tuple(map(_token, value))
    if isinstance(value, dict):
        return dict, frozenset((key, _token(item)) for key, item in value.items())
    if isinstance(value, set):
        return frozenset(value)
    try:
        hash(value)
    except TypeError:
        return object()
    return value


def _as_float(value: Any) -> float:
    """NaN unless it is a number that float64 holds exactly."""
    exact = isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53)
    return value if exact else np.nan


def _passes(test: Callable[[Any], Any], value: Any) -> bool:
    try:
        return bool(test(value))
    except TypeError:  # such as None > 3: one odd document must not fail every search
        return False


class Column:
    """One field, which is None where a document lacks it. Conditions give a mask of the rows."""

    def __init__(self) -> None:
        self.codes = np.empty(0, np.intp)  # by row: its place among the distinct values
        self._values: list[Any] = []
        self._numbers = np.empty(0)
        self._code_of: dict[Hashable, int] = {}
        self._verdicts: dict[Hashable, np.ndarray] = {}

    def extend(self, values: Iterable[Any]) -> None:
        codes = []
        for value in values:
            code = self._code_of.setdefault(_token(value), len(self._values))
            if code == len(self._values):
                self._values.append(value)
            codes.append(code)
        numbers = [_as_float(value) for value in self._values[len(self._numbers) :]]
        self._numbers = np.append(self._numbers, numbers)
        self.codes = np.append(self.codes, np.array(codes, np.intp))

    def among(self, wanted: Iterable[Any]) -> np.ndarray:
        verdicts = np.zeros(len(self._values) + 1, bool)
        verdicts[[self._code_of.get(_token(value), -1) for value in wanted]] = True
        return verdicts.take(self.codes)

    def compared(self, order: Callable[[Any, Any], Any], operand: Any) -> np.ndarray:
        """`order` is one of operator.lt, le, gt and ge."""
        self._check_comparable(order, operand)
        if np.isnan(_as_float(operand)):
            return self.where(lambda value: order(value, operand), [order, operand])
        verdicts = order(self._numbers, operand)
        for code in np.flatnonzero(np.isnan(self._numbers)):
            verdicts[code] = _passes(lambda value: order(value, operand), self._values[code])
        return verdicts.take(self.codes)

    def _check_comparable(self, order: Callable[[Any, Any], Any], operand: Any) -> None:
        """With at least one value, or "2024" for 2024 would silently match nothing."""
        failure = None
        for value in self._values:
            try:
                if value is not None:
                    order(value, operand)
                    return
            except TypeError as error:
                failure = error
        if failure:
            raise TypeError(f"the filter cannot compare its field with {operand!r}: {failure}")

    def where(self, test: Callable[[Any], Any], name: Any) -> np.ndarray:
        """Tests of one `name` must agree, as their verdicts are remembered."""
        name = _token(name)
        verdicts = self._verdicts.pop(name, np.empty(0, bool))
        fresh = [_passes(test, value) for value in self._values[len(verdicts) :]]
        verdicts = self._verdicts[name] = np.append(verdicts, np.array(fresh, bool))
        if len(self._verdicts) > _REMEMBERED:
            del self._verdicts[next(iter(self._verdicts))]
        return verdicts.take(self.codes)


class Columns:
    """Rows are only appended, and a column is read from them when a filter first names it."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._records: list[Record] = []
        self._row_of: dict[int, int] = {}
        self._ids = np.empty(0, np.int64)  # by row; -1 once deleted
        self._columns: dict[Any, Column] = {}
        self.change([], records)

    def change(self, removed: Sequence[Record], added: Sequence[Record]) -> None:
        self._ids[[self._row_of.pop(record.id) for record in removed]] = -1
        ids = [record.id for record in added]
        self._row_of.update(zip(ids, range(len(self._ids), len(self._ids) + len(ids)), strict=True))
        self._ids = np.append(self._ids, np.array(ids, np.int64))
        self._records += added

    def is_mostly_deleted(self) -> bool:
        return 2 * len(self._row_of) < len(self._ids)

    def __getitem__(self, field: Any) -> Column:
        column = self._columns.pop(field, None) or Column()
        if unread := self._records[len(column.codes) :]:
            column.extend(record.metadata.get(field) for record in unread)
        self._columns[field] = column
        if len(self._columns) > _REMEMBERED:  # filters may come from users, with any names
            del self._columns[next(iter(self._columns))]
        return column

    def all(self, masks: Iterable[np.ndarray]) -> np.ndarray:
        combined = np.ones(len(self._ids), bool)
        for mask in masks:
            combined &= mask
        return combined

    def any(self, masks: Iterable[np.ndarray]) -> np.ndarray:
        return ~self.all(~mask for mask in masks)

    def ids(self, mask: np.ndarray) -> np.ndarray:
        return self._ids.compress(mask & (self._ids >= 0))


Filter = Callable[[Columns], np.ndarray]
