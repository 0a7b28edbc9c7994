"""Each instruction set: run where this CPU can, and otherwise compiled and read."""

import os
import re
import subprocess
import sys

import pytest
from llvmlite import binding, ir

from csls_rerank.kernels import isa
from csls_rerank.kernels.emitter import F32, I8, I32, I64, Emitter
from csls_rerank.kernels.tiles import TILE_ROWS, emit_code_tile

# The largest sums: each vector meets itself and its opposite, in a few or in all coordinates.
ESTIMATES = """
import numpy as np, oracle
from csls_rerank.exact import nearest
from csls_rerank.exact.basis import Projection
from csls_rerank.kernels import isa, scan
assert isa.chosen().NAME == NAME and nearest.int8_is_fast() == bool(NAME)
nearest.int8_is_fast = lambda: True
for d in (3, 126, 130, 700):
    signs, widths = np.random.default_rng(d).choice([-1, 1], (32, d)), np.geomspace(1, d, 32)
    flat = signs * (np.arange(d) < widths[:, None])
    paired = signs * (np.arange(d) < 2 * widths[:, None]) * (np.arange(d) % 4 < 2)
    units = oracle.unit(np.vstack([flat, paired, -flat, -paired])).astype(np.float32)
    exact, strip = oracle.cosines(units, units), np.empty((128, 128), np.float32)
    nearest.Columns(units, np.zeros(d), 1).estimate(units, strip)
    assert np.abs(strip - exact).max() < 0.03
    assert np.abs(Projection(units)(units) - exact).max() < 1e-5
(assembly,) = scan.estimate_strip.compile().inspect_asm().values()
assert "vpdpbusd" not in assembly and "zmm" not in assembly
assert ("vpmaddubsw" in assembly) == ("ymm" in assembly) == bool(NAME)
"""


@pytest.mark.parametrize(("name", "features"), [(None, ""), ("avx2", "+avx,+avx2,+fma")])
def test_a_cpu_never_meets_instructions_that_it_lacks(tmp_path, name, features):
    if name and isa.chosen() is not isa.vnni:
        pytest.skip("every other test already runs on this CPU's best instructions")
    cpu = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": tmp_path}
    preamble = f"import sys; sys.path[:] = {sys.path!r}; NAME = {name!r}"
    subprocess.run([sys.executable, "-c", preamble + ESTIMATES], check=True, env=os.environ | cpu)


@pytest.mark.parametrize(
    ("cpu", "features", "name"),
    [
        ("znver4", "+avx2,+avx512bw,+avx512vnni", "vnni"),
        ("skylake-avx512", "+avx2,+avx512bw,-avx512vnni", "avx2"),
        ("neoverse-n1", "+neon,+dotprod", "sdot"),
        ("apple-m1", "", "sdot"),
        ("cortex-a72", "+neon,-dotprod", None),
    ],
)
def test_the_best_set_is_chosen(cpu, features, name):
    assert name == isa.best_for(cpu, features).NAME


def assembly_of(emit, triple, cpu, features):
    module, pointers = ir.Module(), [kind.as_pointer() for kind in (I8, I64, I32, F32)]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [*pointers, I64]), "kernel")
    builder = ir.IRBuilder(function.append_basic_block())
    emit(Emitter(None, builder), *function.args)
    builder.ret_void()
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        target = binding.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this LLVM cannot compile for {triple}")
    machine = target.create_target_machine(cpu, features)
    return machine.emit_assembly(binding.parse_assembly(str(module)))


@pytest.mark.parametrize(
    ("chosen", "target", "instruction", "in_a_tile", "in_a_block"),
    [
        (isa.sdot, ("aarch64-linux-gnu", "generic", "+neon,+dotprod"), "sdot", 24, 4),
        (isa.sdot, ("arm64-apple-macos", "apple-m1", ""), "sdot", 24, 4),
        (isa.vnni, ("x86_64-linux-gnu", "generic", "+avx512vnni,+avx512bw"), "vpdpbusd", 24, 1),
    ],
)
def test_the_emitted_instructions(monkeypatch, chosen, target, instruction, in_a_tile, in_a_block):
    monkeypatch.setattr(isa, "chosen", lambda: chosen)

    def tile(e, codes, members, panel, out, size):
        emit_code_tile(TILE_ROWS, e, codes, size, members, panel, size, out)

    def block(e, codes, _, other, out, size):
        blocks = (e.load(ir.VectorType(I8, 64), pointer) for pointer in (codes, other))
        e.store(chosen.add_block(e, chosen.BLOCK_SUMS(None), *blocks), out)

    for emit, count in ((tile, in_a_tile), (block, in_a_block)):
        assert len(re.findall(rf"\b{instruction}\b", assembly_of(emit, *target))) == count
