"""An index and its records, kept in step."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any, NamedTuple, TypeVar

import faiss
import numpy as np

from csls_rerank import CSLSIndex, Method, RobustCSLS

from .columns import Columns, Filter
from .hits import Hits, Search, lengths_of, units_of
from .indexes import NO_REFERENCE, flat, normalises_itself, wrapped
from .queries import embedded, width_of
from .records import Record, as_keys, copied, decode, encode

T = TypeVar("T")
_NEVER_STORED = np.iinfo(np.int64).max


class Settings(NamedTuple):
    """Saved with the records."""

    inner_product: bool  # or squared distances
    normalises: bool
    sized: bool = True  # until the first vector, the index is a stand-in of one dimension
    fitted: bool = False
    next_id: int = 0  # ids are not used again, or a new document would inherit old clicks


class Collection:
    """Safe to share between threads. `notes` is the framework's own, and is saved too."""

    def __init__(
        self, index: CSLSIndex, records: Sequence[Record], settings: Settings,
        notes: dict[str, Any], options: dict[str, Any],
    ) -> None:  # fmt: skip
        self.index, self.settings, self.notes, self._options = index, settings, notes, options
        self._by_id = {record.id: record for record in records}
        self.records = {record.key: record for record in records}
        self._columns: Columns | None = None
        self.changing, self._filtering = threading.RLock(), threading.Lock()
        self._version = 0  # odd during a change

    @classmethod
    def empty(cls, inner_product: bool, normalises: bool, **options: Any) -> Collection:
        index = wrapped(flat(1, inner_product), None, options)
        return cls(index, [], Settings(inner_product, normalises, sized=False), {}, options)

    @classmethod
    def around(
        cls, engine: Any, records: Sequence[Record], normalises: bool, reference: Any,
        **options: Any,
    ) -> Collection:  # fmt: skip
        """Takes a FAISS index for its own, with a record for each of its vectors."""
        index = wrapped(engine, reference, options)
        ids = sorted(record.id for record in records)
        if not np.array_equal(index.ids, ids) or len({r.key for r in records}) < len(ids):
            raise ValueError(
                f"the store's {len(index):,} vectors and {len(ids):,} documents are out of step, "
                "so it can already return wrong documents. That follows a delete on an IVF "
                "index, or an add that failed on an existing id; build the store again"
            )
        inner_product = engine.metric_type == faiss.METRIC_INNER_PRODUCT
        settings = Settings(
            inner_product, normalises or normalises_itself(engine),
            fitted=reference is not None, next_id=max(ids, default=-1) + 1,
        )  # fmt: skip
        return cls(index, records, settings, {}, {})

    def refit(
        self, reference: Any, method: Method | None, clicks: Any, embed: Callable[[str], Any]
    ) -> None:
        if reference is None and not self.settings.fitted:
            if method is None and clicks is None:
                return
            raise ValueError(NO_REFERENCE)
        reference = embedded(reference, embed)
        if clicks is not None:
            if not isinstance(clicks, tuple | list) or len(clicks) != 2:
                raise TypeError("clicks must be a pair (queries, ids); queries may be None")
            clicks = embedded(clicks[0], embed), self._clicked(clicks[1])
        with self.changing:
            sizes = reference is not None and not isinstance(reference, str)
            index = self._index_for(reference) if sizes else self.index
            if method is None and not self.settings.fitted:
                method = RobustCSLS()
            index.refit(reference, method, clicks=clicks)
            sized = self.settings.sized or sizes
            self.index, self.settings = index, self.settings._replace(sized=sized, fitted=True)

    def _clicked(self, keys: Iterable[Any]) -> np.ndarray:
        """A log may name documents that have been deleted since."""
        found = [self.records.get(key) for key in as_keys(keys)]
        if found and not any(found):
            raise ValueError("none of the ids of clicks is in the store")
        return np.array([record.id if record else _NEVER_STORED for record in found], np.int64)

    def _index_for(self, vectors: Any) -> CSLSIndex:
        if self.settings.sized:
            return self.index
        engine = flat(width_of(vectors), self.settings.inner_product)
        if self.settings.fitted:  # only "self" can have been given without a size
            return wrapped(engine, "self", self._options | {"method": self.index.method})
        return wrapped(engine, None, self._options)

    def upsert(
        self, keys: Sequence[str], vectors: Any, texts: Sequence[str], metadatas: Sequence[Any]
    ) -> None:
        """All or nothing. A key that is there keeps its id, and so its clicks."""
        for name, values in (("ids", keys), ("embeddings", vectors), ("metadatas", metadatas)):
            if len(values) != len(texts):
                raise ValueError(f"got {len(texts)} texts but {len(values)} {name}")
        if len(set(keys)) < len(keys):
            raise ValueError(f"Duplicate ids found: {Counter(keys).most_common(1)[0][0]!r}")
        if not keys:
            return
        with self.changing:
            rows = self._checked(vectors, keys)
            index = self._index_for(rows)
            next_id, added = self.settings.next_id, []
            for key, text, metadata, length in zip(
                keys, texts, metadatas, lengths_of(rows).tolist(), strict=True
            ):
                old = self.records.get(key)
                added.append(
                    Record(old.id if old else next_id, key, text, copied(metadata), length)
                )
                next_id += not old
            self.settings = self.settings._replace(next_id=next_id)
            self._change(index, self.get(keys), added, rows)

    def _checked(self, vectors: Any, keys: Sequence[str]) -> np.ndarray:
        d = self.index.d if self.settings.sized else len(vectors[0])
        for key, vector in zip(keys, vectors, strict=True):
            if len(vector) != d:
                raise ValueError(f"the embedding of {key!r} has {len(vector)} dimensions, not {d}")
        rows = np.asarray(vectors, np.float32)
        if not (finite := np.isfinite(rows).all(axis=1)).all():
            key = keys[int(finite.argmin())]
            raise ValueError(f"the embedding of {key!r} holds NaN or infinity")
        return units_of(rows) if self.settings.normalises else rows

    def delete(self, keys: Iterable[str]) -> None:
        """Ignores unknown keys."""
        with self.changing:
            if removed := self.get(dict.fromkeys(keys)):
                self._change(self.index, removed, [], np.empty((0, self.index.d), np.float32))

    def _change(
        self, index: CSLSIndex, removed: list[Record], added: list[Record], rows: np.ndarray
    ) -> None:
        old, new = (np.array([r.id for r in records], np.int64) for records in (removed, added))
        if added:
            index.add(rows[:0])  # a read-only index refuses now, before anything is removed
        kept = index.reconstruct(old)
        self._version += 1
        try:
            index.remove(old)
            if added:
                index.add(rows, new)
        except BaseException:
            index.remove(np.intersect1d(new, index.ids))
            if (lost := ~np.isin(old, index.ids)).any():
                index.add(kept[lost], old[lost])
            raise
        else:
            self.index, self.settings = index, self.settings._replace(sized=True)
            self._record(removed, added)
        finally:
            self._version += 1

    def relabel(self, records: list[Record]) -> None:
        """Gives new keys and metadata to vectors that stay."""
        with self.changing:
            self._version += 1
            try:
                self._record([self._by_id[record.id] for record in records], records)
            finally:
                self._version += 1

    def _record(self, removed: list[Record], added: list[Record]) -> None:
        with self._filtering:
            columns, self._columns = self._columns, None
            for record in removed:
                del self._by_id[record.id], self.records[record.key]
            self._by_id.update({record.id: record for record in added})
            self.records.update({record.key: record for record in added})
            if columns is not None:
                columns.change(removed, added)
                self._columns = None if columns.is_mostly_deleted() else columns

    def _between_changes(self, read: Callable[[], T]) -> T:
        """Readers take no lock, unless a change overlaps them: then they read again after it."""
        if (version := self._version) % 2 == 0:
            try:
                result = read()
                if self._version == version:
                    return result
            except Exception:
                if self._version == version:
                    raise
        with self.changing:
            return read()

    def get(self, keys: Iterable[str]) -> list[Record]:
        wanted = list(keys)
        return self._between_changes(lambda: list(filter(None, map(self.records.get, wanted))))

    def _ids(self, where: Filter) -> np.ndarray:
        with self._filtering:
            columns = self._columns = self._columns or Columns(list(self._by_id.values()))
            return columns.ids(where(columns))

    def select(self, where: Filter) -> list[Record]:
        return self._between_changes(lambda: [self._by_id[i] for i in self._ids(where).tolist()])

    def search(
        self, vector: Any, k: int, where: Filter | None = None,
        keep: Callable[[Any], Any] | None = None, diversity: tuple[int, float] | None = None,
    ) -> list[tuple[Record, float]]:  # fmt: skip
        """The best `k` that pass `where`, or whose metadata passes `keep`, with FAISS's scores.

        `diversity` is how many to choose among, and the weight of relevance in the choice.
        """
        query = np.asarray(vector, np.float32)
        if query.ndim != 1:
            raise ValueError(f"the query must be one embedding, got shape {query.shape}")
        count = k if diversity is None else max(k, diversity[0])

        def find() -> Hits | None:
            search = Search(self.index, self._by_id, query, count)
            allow = None if where is None else self._ids(where)
            if not self._by_id:
                return None
            return search.among(allow) if keep is None else search.passing(keep)

        if (hits := self._between_changes(find)) is None:
            return []
        if diversity is not None:
            hits = hits.diverse(k, diversity[1])
        query = units_of(query) if self.settings.normalises else query
        return list(zip(hits.records, hits.scores(query, self.settings.inner_product), strict=True))

    def save(self, file: str | IO[bytes], framework: str) -> None:
        with self.changing:
            settings = {"settings": self.settings._asdict(), "notes": self.notes}
            self.index.save(file, attachments={framework: encode(settings, self._by_id.values())})

    @classmethod
    def load(cls, file: str | IO[bytes], framework: str, threads: int | None = None) -> Collection:
        index, options = CSLSIndex.load(file, threads=threads), {"threads": threads}
        if framework not in index.attachments:
            raise ValueError(f"{file} holds an index, but was not saved by the {framework} store")
        saved, records = decode(index.attachments.pop(framework))
        return cls(index, records, Settings(**saved["settings"]), saved["notes"], options)

    def __reduce__(self) -> tuple[Any, ...]:
        records = list(self._by_id.values())
        return Collection, (self.index, records, self.settings, self.notes, self._options)
