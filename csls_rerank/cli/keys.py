"""Users' own ids, which may be text, for rows or ids that the library knows by number."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..index.wrapper import CSLSIndex

ROW = "row"  # as an id column that every table has
_ATTACHMENT = "keys"  # a JSON list, in UTF-8
_NUMBER = re.compile(r"0|[1-9][0-9]{0,18}")


class Keys(NamedTuple):
    """`values[n]` is the key of number n: all int64, or all `str`. None: each is its own key."""

    values: np.ndarray | None = None

    @classmethod
    def checked(cls, values: np.ndarray, rows: int, path: Path) -> Keys:
        if len(values) != rows:
            raise ValueError(f"{path} has {len(values):,} ids for {rows:,} vectors")
        if not are_distinct(values):
            repeated = Counter(values.tolist()).most_common(1)[0][0]
            raise ValueError(f"{path} holds duplicate id {repeated!r}; give each vector its own")
        return cls(values)

    @classmethod
    def saved_in(cls, index: CSLSIndex) -> Keys:
        if _ATTACHMENT not in index.attachments:
            return cls()
        names = json.loads(index.attachments[_ATTACHMENT].tobytes())
        if len(index) and index.ids[-1] >= len(names):
            raise ValueError(
                f"the index has text ids, but id {index.ids[-1]} was added without one; "
                f"append to the JSON list in its attachment {_ATTACHMENT!r}, or fit again"
            )
        return cls(np.array(names, object))

    def attach_to(self, index: CSLSIndex) -> None:
        if self.values is not None:
            if not np.array_equal(index.ids, np.arange(len(self.values))):
                raise ValueError(
                    "text ids name vectors by position, but this index has its own ids"
                )
            text = json.dumps(self.values.tolist(), ensure_ascii=False)
            index.attachments[_ATTACHMENT] = np.frombuffer(text.encode(), np.uint8)

    @property
    def are_text(self) -> bool:
        return self.values is not None and self.values.dtype == object

    def of(self, numbers: np.ndarray) -> np.ndarray:
        """Padding stays -1, or among texts becomes None."""
        if self.values is None:
            return numbers
        return np.append(self.values, np.array([None if self.are_text else -1]))[numbers]

    def numbers(self, keys: Iterable[Any]) -> np.ndarray:
        """Compares keys as text. An unknown one gives -1."""
        if self.values is None:
            return np.array([_number(str(key)) for key in keys], np.int64)
        known = {str(key): number for number, key in enumerate(self.values.tolist())}
        return np.array([known.get(str(key), -1) for key in keys], np.int64)


def are_distinct(values: np.ndarray) -> bool:
    return len(set(values.tolist())) == len(values)


def from_texts(texts: list[str]) -> np.ndarray:
    """Integers if all are written as integers are, so that "007" stays text."""
    numbers = Keys().numbers(texts)
    return numbers if (numbers >= 0).all() else np.array(texts, object)


def _number(text: str) -> int:
    return int(text) if _NUMBER.fullmatch(text) and int(text) < 2**63 else -1
