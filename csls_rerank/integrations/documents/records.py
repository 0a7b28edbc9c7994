"""What is kept beside each vector, and its form in a file: JSON, with tags for what JSON lacks."""

from __future__ import annotations

import base64
import datetime as dt
import json
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np


class Record(NamedTuple):
    id: int  # in the index
    key: str  # the framework's id
    text: str
    metadata: dict[Any, Any]
    length: float = 0.0  # of the vector as it was given; 0 for "as the index holds it"


def as_keys(ids: Iterable[Any]) -> list[str]:
    if isinstance(ids, str):
        raise TypeError(f"expected a list of ids, got the string {ids!r}")
    return [str(id) for id in ids]


def copied(value: Any) -> Any:
    """Containers are copied, so that a caller's later edits cannot reach the store."""
    if type(value) is dict:
        return {key: item if type(item) in _PLAIN else copied(item) for key, item in value.items()}
    if type(value) is list:
        return [copied(item) for item in value]
    return value.copy() if isinstance(value, set | np.ndarray) else value


def _clock(value: dt.time | dt.datetime) -> list[Any]:
    return [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold]


def _from_clock(kind: Any) -> Callable[[list[Any]], Any]:
    return lambda parts: kind.fromisoformat(parts[0]).replace(tzinfo=parts[1], fold=parts[2])


_PLAIN = {str, int, float, bool, type(None)}
_TAG = "$type"
# By tag: the type, how to take it apart, and how to put it together.
_TAGGED: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "dict": (dict, lambda value: [list(pair) for pair in value.items()], dict),
    "tuple": (tuple, list, tuple),
    "set": (set, list, set),
    "frozenset": (frozenset, list, frozenset),
    "bytes": (bytes, lambda value: base64.b64encode(value).decode(), base64.b64decode),
    "date": (dt.date, str, dt.date.fromisoformat),
    "time": (dt.time, _clock, _from_clock(dt.time)),
    "datetime": (dt.datetime, _clock, _from_clock(dt.datetime)),
    "timedelta": (
        dt.timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: dt.timedelta(*parts),
    ),
    "timezone": (dt.timezone, lambda zone: zone.utcoffset(None), dt.timezone),
    "zone": (ZoneInfo, lambda zone: zone.key, ZoneInfo),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "path": (type(Path()), str, Path),
    "array": (
        np.ndarray,
        lambda array: [array.dtype.str, list(array.shape), array.reshape(-1).tolist()],
        lambda parts: np.array(parts[2], parts[0]).reshape(parts[1]),
    ),
    "scalar": (np.generic, np.asarray, lambda array: array[()]),
}
_TAG_OF = {kind: tag for tag, (kind, _, _) in _TAGGED.items()}


def _to_json(value: Any) -> Any:
    kind = type(value)  # exactly, or a subclass would come back as its base
    if kind in _PLAIN:
        return value
    if kind is list:
        return [_to_json(item) for item in value]
    if kind is dict and _TAG not in value and set(map(type, value)) <= {str}:
        flat = _PLAIN.issuperset(map(type, value.values()))  # most are, and need no copy
        return value if flat else {key: _to_json(item) for key, item in value.items()}
    tag = _TAG_OF.get(np.generic if isinstance(value, np.generic) else kind)
    if tag is None or (tag == "array" and value.dtype.kind not in "biufUMm"):
        raise TypeError(f"{kind.__module__}.{kind.__qualname__}")
    return {_TAG: tag, "value": _to_json(_TAGGED[tag][1](value))}


def _from_json(fields: dict[str, Any]) -> Any:
    return _TAGGED[fields[_TAG]][2](fields["value"]) if _TAG in fields else fields


def encode(settings: dict[str, Any], records: Iterable[Record]) -> np.ndarray:
    rows = []
    for record in records:
        try:
            metadata = _to_json(record.metadata)
        except TypeError as error:
            raise TypeError(
                f"nothing was saved: the metadata of {record.key!r} holds a value of type {error}, "
                "which only pickle could restore. Add that document again with plain values"
            ) from None
        rows.append(record if metadata is record.metadata else record._replace(metadata=metadata))
    content = json.dumps([settings, rows], ensure_ascii=False, separators=(",", ":"))
    return np.frombuffer(content.encode("utf-8", "surrogatepass"), np.uint8)


def decode(content: np.ndarray) -> tuple[dict[str, Any], list[Record]]:
    settings, rows = json.loads(content.tobytes(), object_hook=_from_json)
    return settings, list(map(Record._make, rows))
