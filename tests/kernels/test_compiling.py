import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import csls_rerank

KERNEL = """
from .compiling import kernel
from .inlined import part

@kernel
def whole(x: int) -> int:
    return part(x)
"""
STEP = """
from .compiling import step

@step
def part(x):
    return x + {}
"""
SCRIPT = """
import logging; logging.basicConfig(level="INFO", format="%(message)s")
from csls_rerank.kernels.outer import whole
print(whole(1))
"""


@pytest.fixture
def kernels(tmp_path):
    source, ignore = (
        Path(csls_rerank.__file__).parent,
        shutil.ignore_patterns("__pycache__", "demo"),
    )
    folder = shutil.copytree(source, tmp_path / "csls_rerank", ignore=ignore) / "kernels"
    (folder / "outer.py").write_text(KERNEL)
    (folder / "inlined.py").write_text(STEP.format(1))
    return folder


def run(kernels, **variables):
    """The kernel's result, and whether it had to be compiled."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA")}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=kernels.parents[1], env=environment | variables,
        text=True, capture_output=True, check=True,
    )  # fmt: skip
    return int(done.stdout), "compiled whole" in done.stderr


def test_a_change_to_an_inlined_file_outdates_the_cache(kernels):
    assert [run(kernels), run(kernels)] == [(2, True), (2, False)]
    (kernels / "inlined.py").write_text(STEP.format(100))
    assert run(kernels) == (101, True)


def test_a_truncated_cache_is_passed_over(kernels):
    run(kernels)
    cached = list(kernels.rglob("*.nb[ic]"))
    assert cached
    for file in cached:
        file.write_bytes(file.read_bytes()[:40])
    assert run(kernels) == (2, True)


def test_there_need_be_nowhere_to_write(kernels):
    (kernels / "__pycache__").touch()  # a file in a folder's place stops even root
    assert run(kernels, HOME=os.devnull, XDG_CACHE_HOME=os.devnull) == (2, True)
