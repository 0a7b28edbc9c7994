"""Timing contenders in turns, each in a process of its own on its best BLAS kernel."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite.binding import get_host_cpu_features

from .engines import NEEDS, ensure

ROOT = Path(__file__).parents[2]
_CORE_TYPES = {"SkylakeX": "avx512vl", "Haswell": "avx2"}
_PAUSE = 0.15  # lets the last contender's idle threads stop spinning


class Entry(NamedTuple):
    """`function`, as "module.name", prepares the job from `arguments`."""

    operation: str
    contender: str
    function: str
    arguments: dict[str, Any]


class Worker:
    def __init__(self, python: str, data: Path, core_type: str | None) -> None:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
        environment |= {"CSLS_BENCHMARK_DATA": str(data), "TQDM_DISABLE": "1"}
        if core_type:
            environment["OPENBLAS_CORETYPE"] = core_type
        self._process = subprocess.Popen(
            [python, "-m", "benchmarks.speed.worker"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=environment,
        )  # fmt: skip

    def ask(self, job: int, **request: Any) -> dict[str, Any]:
        """With a function and its arguments, prepares the job. Without, runs it."""
        assert self._process.stdin and self._process.stdout
        print(json.dumps({"job": job, **request}), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise RuntimeError(f"a benchmark process died on job {job} {request or ''}")
        return json.loads(reply)

    def close(self) -> None:
        self._process.communicate()


class Arena:
    def __init__(self, data: Path, kiez_python: Path | None, timing: bool = True) -> None:
        """Without `timing`, a race only builds its engines."""
        self.data, self._kiez_python, self._timing = data, kiez_python, timing
        self.sizes: dict[str, int] = json.loads((data / "sizes.json").read_text())

    @cached_property
    def _core_types(self) -> dict[str, str | None]:
        """OpenBLAS does not know every CPU, and can then be 20 times slower. FAISS has its own."""
        features, shape = get_host_cpu_features(), {"rows": 4096, "columns": 4096}
        seconds: dict[str, dict[str | None, float]] = {"knn": {}, "product": {}}
        for core_type in [
            None,
            *(name for name, need in _CORE_TYPES.items() if features.get(need)),
        ]:
            worker = Worker(sys.executable, self.data, core_type)
            for job, (probe, times) in enumerate(seconds.items()):
                worker.ask(job, function=f"by_hand.{probe}", arguments=shape)
                time.sleep(_PAUSE)
                times[core_type] = min(worker.ask(job)["seconds"] for _ in range(5))
            worker.close()
        return {probe: min(times, key=times.__getitem__) for probe, times in seconds.items()}

    def _can_run(self, entry: Entry) -> bool:
        if entry.contender == "kiez":
            return bool(self._kiez_python)
        module = entry.arguments.get("peer") or NEEDS.get(entry.arguments.get("engine", ""))
        return not module or bool(find_spec(module))

    def _start(self, entry: Entry) -> Worker:
        on_faiss = entry.function.startswith(("by_hand.", "peers.")) and entry.contender != "NumPy"
        on_faiss |= entry.arguments.get("engine", "").startswith("ivf")
        kiez = self._kiez_python if entry.contender == "kiez" else None
        core_type = self._core_types["knn" if on_faiss else "product"]
        return Worker(str(kiez.absolute()) if kiez else sys.executable, self.data, core_type)

    def race(self, entries: list[Entry], rounds: int) -> list[dict[str, Any]]:
        """One row for each entry that is installed, with every round's seconds."""
        entries = list(filter(self._can_run, entries))
        for entry in entries:
            if "engine" in entry.arguments:
                ensure(entry.arguments["engine"], self.data, self.sizes["build beam"])
        if not self._timing:
            return []
        workers: dict[str, Worker] = {}
        rows: list[dict[str, Any]] = []
        try:
            for job, entry in enumerate(entries):
                operation, contender, function, arguments = entry
                if contender not in workers:
                    workers[contender] = self._start(entry)
                facts = workers[contender].ask(job, function=function, arguments=arguments)
                labels = {"operation": operation, "contender": contender}
                rows.append(labels | arguments | facts | {"times": []})
            for contender in list(workers) * rounds:
                time.sleep(_PAUSE)
                for job, row in enumerate(rows):
                    if row["contender"] == contender:
                        row |= workers[contender].ask(job)
                        row["times"].append(round(row.pop("seconds"), 6))
        finally:
            for worker in workers.values():
                worker.close()
        return rows
