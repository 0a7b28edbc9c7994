"""ScaNN searchers, read-only. Ids are row numbers, whatever docids the searcher has."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from scann.scann_ops.py import scann_ops_pybind

from ..kernels.scoring import INNER_PRODUCT
from ..support.container import Writer
from ..support.threads import engine_threads
from .base import Distance, Engine, Fidelity, Labels


class ScannEngine(Engine):
    name = "scann"
    description = "ScaNN searcher"
    d = 0
    distance = Distance(INNER_PRODUCT)  # never used: the originals give the cosines
    labels = Labels.POSITIONS
    fidelity = Fidelity.NONE
    read_only = "ScaNN renumbers its rows when they change"

    def __init__(self, index: Any) -> None:
        if not isinstance(index, scann_ops_pybind.ScannSearcher):
            raise TypeError(f"index must be a built ScaNN searcher, got {type(index).__name__}")
        super().__init__(index, id(index))
        reorder = re.search(r"approx_num_neighbors: (\d+)", index.config())
        self._reorder = int(reorder[1]) if reorder else 0

    def survey(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.size()), np.zeros(self.size(), np.uint32)

    def size(self) -> int:
        return self.index.size()

    def probes(self) -> int | None:
        return 0  # fixed when it is built

    def stamp(self) -> object:
        return self.index.size(), (self.index.docids or [])[-1:]

    def search(
        self, queries: np.ndarray, depth: int, threads: int
    ) -> tuple[np.ndarray, np.ndarray]:
        parallel = len(queries) > 32 and engine_threads(threads) > 1
        try:  # ScaNN returns no more than it reorders
            rows, distances = self.index.searcher.search_batched(
                queries, depth, max(depth, self._reorder), -1, parallel, 32
            )
        except RuntimeError as error:
            raise ValueError(
                f"ScaNN refused {queries.shape[1]}-dimensional vectors: {error}"
            ) from None
        labels = np.full((len(queries), depth), -1)
        labels[:, : rows.shape[1]] = np.where(np.isnan(distances), -1, rows.astype(np.int64))
        return np.zeros(labels.shape, np.float32), labels

    def _files(self) -> dict[str, np.ndarray]:
        with tempfile.TemporaryDirectory() as folder:
            self.index.searcher.serialize(folder, True)  # relative paths, and no docids pickle
            return {path.name: np.fromfile(path, np.uint8) for path in Path(folder).iterdir()}

    def fingerprint(self) -> str:
        digest = xxhash.xxh3_128()
        for name, content in sorted(self._files().items()):
            if name.endswith(".npy"):
                digest.update(content.data)
        return digest.hexdigest()

    def save(self, writer: Writer) -> dict[str, Any]:
        files = self._files()
        for name, content in files.items():
            writer.array(f"engine.{name}", content)
        return {"files": sorted(files)}

    @staticmethod
    def load(sections: Mapping[str, np.ndarray], settings: dict[str, Any]) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            for name in settings["files"]:
                if Path(name).name != name or name.endswith(".pkl"):  # ScaNN would unpickle it
                    raise ValueError(f"unexpected ScaNN file {name!r}")
                sections[f"engine.{name}"].tofile(Path(folder, name))
            return scann_ops_pybind.load_searcher(folder)
