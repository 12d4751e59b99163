"""`jax_triton.triton_call`. Each test has a process of its own, with the Triton that jax-triton needs."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, isolated, random
from jax.experimental import serialize_executable
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

# The Makefile installs jax-triton and its Triton here.
PACKAGES = Path(sys.prefix, "jax-triton")

pytestmark = pytest.mark.once


def load():
    assert PACKAGES.is_dir(), f"jax-triton is not installed in {PACKAGES}; `make test` does that"
    sys.path[:0] = [str(PACKAGES), str(Path(__file__).parent)]
    jax.devices()
    import triton_programs

    return triton_programs


@isolated(simulate="gfx942,gfx1100,gfx1201")
def test_each_device_gets_its_own_code():
    programs = load()
    x, y = random((64, 32), np.float16), random((32, 32), np.float16)
    expected = (x.astype("f") @ y.astype("f")) * 0.5
    function = jax.jit(programs.product)
    for device in jax.devices():
        assert_close(function(*jax.device_put((x, y), device)), expected)
    mesh = Mesh(jax.devices()[:2], ("x",))
    mapped = jax.shard_map(programs.product, mesh=mesh, in_specs=(P("x"), P()), out_specs=P("x"), check_vma=False)
    assert_close(jax.jit(mapped)(x, y), expected)

    stored = serialize_executable.serialize(function.lower(x, y).compile())
    assert_close(
        serialize_executable.deserialize_and_load(*stored, execution_devices=jax.devices()[:1])(x, y), expected
    )
    checks = [jax.export.DisabledSafetyCheck.custom_call("TritonKernel")]
    exported = jax.export.export(function, disabled_checks=checks)(x, y)
    assert_close(exported.call(*jax.device_put((x, y), jax.devices()[0])), expected)


@isolated()
def test_aliases_zeroed_outputs_and_scalars():
    programs = load()
    x = jnp.asarray(random(300))
    for _ in range(2):
        assert_close(jax.jit(programs.total)(x), x.sum(keepdims=True))
    assert_close(jax.jit(lambda x: (programs.shift(x), x))(x), (x - 2.5 + 3, x))
    assert_close(programs.total(x[:0]), np.zeros(1, "f"))


@isolated()
def test_tuning_leaves_operands_alone_and_passes_over_what_cannot_be_launched():
    programs = load()
    function = jax.jit(programs.tuned_increment)
    x = random(1000)
    for _ in range(2):
        assert_close(function(x), x + 1)
    with pytest.raises(jax.errors.JaxRuntimeError, match="the Triton kernel increment could not be run on"):
        programs.oversized_increment(x)
