"""Imports point one way."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import csls_rerank

PACKAGE = Path(csls_rerank.__file__).parent
LAYERS = [
    "__main__", "cli", "demo", "integrations", "__init__", "analysis", "matching", "index",
    "search", "catalog", "backends", "measures", "correction", "exact", "inputs", "kernels",
    "support",
]  # fmt: skip
ONLY_IN = {"numba": "kernels", "llvmlite": "kernels", "distributed": "correction"}


def imports(path, root):
    package = ".".join(path.relative_to(root).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def layer_of(name):
    layer = [*name.split("."), "__init__"][1]
    return layer if layer in LAYERS else "__init__"


@pytest.mark.parametrize("layer", sorted({p.stem for p in PACKAGE.iterdir()} & {*LAYERS}))
def test_a_layer_imports_only_from_below(layer):
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
        for name in imports(path, PACKAGE.parent):
            top = name.partition(".")[0]
            assert ONLY_IN.get(top, layer) == layer, (path, name)
            if top == "csls_rerank":
                assert LAYERS.index(layer_of(name)) >= LAYERS.index(layer), (path, name)
                if layer == "integrations":  # public names only
                    assert layer_of(name) in (layer, "__init__"), (path, name)


def test_every_module_is_in_a_layer():
    assert {
        path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")
    } <= {*LAYERS}
