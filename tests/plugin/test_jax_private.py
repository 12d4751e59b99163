"""When a release of JAX moves something private that the package uses, these say what."""

import ast
import importlib
from pathlib import Path

import jax
import pytest
from jax._src.interpreters import mlir

import pjrt_rocm
from pjrt_rocm import _triton
from pjrt_rocm._lowering import RULES

PACKAGE = Path(pjrt_rocm.__file__).parent


def private_names(path):
    """The dotted names under `jax._src` and `jaxlib` that a file imports or reads."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imported = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    attributes = (ast.unparse(node).partition(".") for node in nodes if isinstance(node, ast.Attribute))
    read = {f"{imported[first]}.{rest}" for first, _, rest in attributes if first in imported}
    names = (name for name in read | set(imported.values()) if all(map(str.isidentifier, name.split("."))))
    return sorted(name for name in names if name.startswith(("jax._src", "jaxlib")))


def exists(name):
    found = importlib.import_module(name.partition(".")[0])
    for part in name.split(".")[1:]:
        try:
            found = (
                getattr(found, part) if hasattr(found, part) else importlib.import_module(f"{found.__name__}.{part}")
            )
        except (ImportError, AttributeError):
            return False
    return True


@pytest.mark.parametrize("name", private_names(PACKAGE / "_jax_private.py"))
def test_jax_still_has(name):
    assert exists(name), f"JAX {jax.__version__} has moved {name}, so pjrt_rocm/_jax_private.py must follow"


def test_only_one_module_uses_private_names():
    sources = [*PACKAGE.rglob("*.py"), PACKAGE.parent / "jax_plugins" / "pjrt_rocm.py"]
    assert [path.name for path in sources if private_names(path)] == ["_jax_private.py"]


def test_ours_replace_every_rule_of_jax_that_needs_a_vendor_library():
    for module in ("jax.experimental.sparse.linalg", "jax.experimental.pallas", "jax.experimental.custom_partitioning"):
        importlib.import_module(module)
    tables = [mlir._lowerings, *mlir._platform_specific_lowerings.values()]
    known = {primitive.name for table in tables for primitive in table} | {_triton.PRIMITIVE}
    assert RULES.keys() <= known, "JAX has renamed a primitive"

    # These give plain StableHLO, or are reached only through a rule that we replace.
    harmless = """
        asin check conv_general_dilated cumsum debug_callback debug_print device_put empty fmuladd logistic
        ragged_dot_general scaled_matmul scatter-add scatter-sub all_gather all_gather_invariant
        all_gather_reduced all_gather_reduced_start all_gather_start pbroadcast pbroadcast_dynamic pbroadcast_start
        precv psend threefry2x32
    """
    theirs = {primitive.name for primitive in mlir._platform_specific_lowerings["rocm"]}
    assert theirs - RULES.keys() - {*harmless.split()} == set(), "JAX has a new rule for rocm: see what it emits"
