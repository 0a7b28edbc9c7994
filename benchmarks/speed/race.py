"""Timing contenders in turns, each in a process of its own on its best BLAS kernel."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from numpy._core._multiarray_umath import __cpu_features__

ROOT = Path(__file__).parents[2]
_CORE_TYPES = {"SkylakeX": "AVX512_SKX", "Haswell": "AVX2"}
_PAUSE = 0.15  # lets the last contender's idle threads stop spinning


class Entry(NamedTuple):
    """`function`, as "module.name", prepares the job from `arguments`."""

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

    def _ask(self, **request: Any) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (reply := self._process.stdout.readline()):
            raise RuntimeError(f"a benchmark process died on {request}")
        return json.loads(reply)

    def prepare(self, job: str, entry: Entry) -> None:
        self._ask(job=job, function=entry.function, arguments=entry.arguments)

    def run(self, job: str, describe: bool = False) -> dict[str, Any]:
        return self._ask(job=job, describe=describe)

    def close(self) -> None:
        self._process.communicate()


class Arena:
    def __init__(self, data: Path, pythons: dict[str, str]) -> None:
        """`pythons` names the interpreter of each peer module that can run."""
        self.data, self.pythons = data, pythons
        self._core_types = {module: self._best_core_type(module) for module in ("by_hand", "ours")}

    def _best_core_type(self, module: str) -> str | None:
        """FAISS's own OpenBLAS does not know every CPU, and can then be 20 times slower."""
        seconds = {}
        for core_type in [
            None,
            *(name for name, needs in _CORE_TYPES.items() if __cpu_features__.get(needs)),
        ]:
            worker = Worker(sys.executable, self.data, core_type)
            probe = "by_hand.knn" if module == "by_hand" else "by_hand.product"
            worker.prepare("probe", Entry("", probe, {"rows": 4096, "columns": 4096}))
            seconds[core_type] = min(worker.run("probe")["seconds"] for _ in range(5))
            worker.close()
        return min(seconds, key=seconds.__getitem__)

    def race(self, operation: str, entries: list[Entry], rounds: int) -> list[dict[str, Any]]:
        """One row for each entry, with every round's seconds."""
        print(operation, file=sys.stderr, flush=True)
        entries = [
            e for e in entries if not e.function.startswith("peers.") or e.contender in self.pythons
        ]
        workers: dict[str, Worker] = {}
        rows: list[dict[str, Any]] = []
        try:
            for job, entry in enumerate(entries):
                if entry.contender not in workers:
                    on_numpy = entry.function.startswith("ours.") or entry.contender == "NumPy"
                    on_numpy &= (
                        entry.arguments.get("engine") != "ivf"
                    )  # whose centroids FAISS ranks
                    python = self.pythons.get(entry.contender, sys.executable)
                    core_type = self._core_types["ours" if on_numpy else "by_hand"]
                    workers[entry.contender] = Worker(python, self.data, core_type)
                workers[entry.contender].prepare(str(job), entry)
                rows.append(
                    {
                        "operation": operation,
                        "contender": entry.contender,
                        **entry.arguments,
                        "times": [],
                    }
                )
            for round_ in range(rounds):
                for job, (entry, row) in enumerate(zip(entries, rows, strict=True)):
                    time.sleep(_PAUSE)
                    reply = workers[entry.contender].run(str(job), describe=not round_)
                    row["times"].append(round(reply.pop("seconds"), 6))
                    row |= reply
        finally:
            for worker in workers.values():
                worker.close()
        return rows
