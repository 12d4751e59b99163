"""Programs that need more memory than the device has."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, isolated, on_cpu, random, run_python
from jax import lax

from pjrt_rocm import simulator

pytestmark = pytest.mark.once

KIB = 1 << 10
MIB = 1 << 20


def there_and_back(x, step):
    """Needs 24 arrays of the size of `x`, each first on the way there and then on the way back."""
    saved = [x]
    for number in range(24):
        saved.append(lax.optimization_barrier(step(saved[-1], x, number)))
    y = saved.pop()
    while saved:
        y = lax.optimization_barrier(y[::-1] * 0.5 + saved.pop())
    return y


def cheap(x):
    return there_and_back(x, lambda last, x, number: x * number + last[0] / 32)


def training_step(weights, x, is_scanned):
    def layer(x, weight):
        return x + jnp.tanh(x @ weight), None

    def loss(weights, x):
        if is_scanned:
            return jnp.square(lax.scan(layer, x, weights)[0]).mean()
        for weight in weights:
            x = layer(x, weight)[0]
        return jnp.square(x).mean()

    return weights - 0.1 * jax.grad(loss)(weights, x)


@isolated("gfx942@1MiB")
def test_cheap_values_are_computed_again():
    x = random(16 * KIB)
    compiled = jax.jit(cheap).lower(x).compile()
    assert compiled.memory_analysis().host_temp_size_in_bytes == 0
    assert_close(compiled(x), on_cpu(cheap, x))


@isolated("gfx942@2MiB")
def test_a_program_is_fitted_again_to_the_room_that_other_arrays_leave():
    x = random(16 * KIB)
    compiled = jax.jit(cheap).lower(x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes > 1.2 * MIB
    other = jax.device_put(np.ones(MIB, np.uint8))
    assert_close(compiled(x), on_cpu(cheap, x))
    assert np.asarray(other).all()


@pytest.mark.parametrize("is_scanned", [True, False])
@isolated("gfx942@1MiB,gfx942", PJRT_ROCM_HOST_SPILL="64MiB")
def test_a_training_step_that_needs_twice_the_device_gives_the_same_bits(is_scanned):
    arguments = random((24, 16, 16)) / 8, random((1024, 16))
    results, needs = [], []
    for device in jax.devices():
        placed = jax.device_put(arguments, device)
        compiled = jax.jit(training_step, static_argnums=2).lower(*placed, is_scanned).compile()
        results.append(np.asarray(compiled(*placed)))
        needs.append(compiled.memory_analysis().temp_size_in_bytes)
    assert needs[0] < MIB < 2 * MIB < needs[1]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    "settings",
    [{"PJRT_ROCM_HOST_SPILL": "12MiB"}, {"TF_FORCE_UNIFIED_MEMORY": "1", "XLA_PYTHON_CLIENT_MEM_FRACTION": "4.0"}],
    ids=["ours", "AlphaFold's"],
)
def test_arrays_spill_with_one_warning_up_to_the_limit(settings):
    code = """
        import jax, numpy as np
        arrays = [jax.device_put(np.full(1 << 17, n, np.int32)) for n in range(16)]
        arrays = jax.jit(lambda arrays: [x + 1 for x in arrays], donate_argnums=0)(arrays)
        assert [int(np.asarray(x).mean()) for x in arrays] == list(range(1, 17))
        try:
            more = [jax.device_put(np.zeros(1 << 20, np.uint8)) for _ in range(9)]
        except jax.errors.JaxRuntimeError as error:
            print(error)
    """
    process = run_python(code, simulate="gfx942@4MiB", **settings)
    assert process.stderr.count("spills") == 1
    assert "RESOURCE_EXHAUSTED" in process.stdout


@isolated("gfx942@4MiB", PJRT_ROCM_HOST_SPILL="1GiB")
def test_the_coldest_array_spills_first():
    hot, cold, warm = (jax.device_put(np.full(MIB, n, np.uint8)) for n in range(3))
    head = jax.jit(lambda x: x[0])
    first = lambda x: int(head(x))  # noqa: E731
    assert (first(warm), first(hot)) == (2, 0)
    new = jax.device_put(np.zeros(MIB + MIB // 2, np.uint8)).block_until_ready()
    assert simulator.counters()["allocated_bytes"] >= 2 * MIB + new.nbytes
    stats = jax.devices()[0].memory_stats
    before = stats()["num_allocs"]
    assert (first(warm), first(hot)) == (2, 0)
    # Only the two results are allocated. The third array has to come back as well.
    assert stats()["num_allocs"] == before + 2
    assert first(cold) == 1
    assert stats()["num_allocs"] == before + 4


@isolated("gfx942@1MiB")
def test_the_error_names_the_largest_arrays_and_their_lines():
    def sorted_products(x):
        return jnp.sort(jnp.outer(x, x).ravel())[::1000]

    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED") as caught:
        jax.jit(sorted_products)(random(1024))
    line = sorted_products.__code__.co_firstlineno + 1
    assert re.search(rf"4\.00 MiB.*sort at .*test_spilling\.py:{line}", str(caught.value)), caught.value
    assert "PJRT_ROCM_HOST_SPILL" in str(caught.value)


@isolated("gfx942@64MiB")
def test_gaps_between_small_arrays_do_not_count_as_free():
    small = [jax.device_put(np.zeros(30 * KIB, np.uint8)) for _ in range(1800)][::4]
    with pytest.raises(jax.errors.JaxRuntimeError) as caught:
        jax.device_put(np.zeros(20 * MIB, np.uint8))
    free = int(re.search(r"\((\d+) bytes\) free", str(caught.value))[1])
    assert free < 20 * MIB < 64 * MIB - sum(x.nbytes for x in small)
    jax.device_put(np.zeros(free * 7 // 8, np.uint8)).block_until_ready()


def test_a_spill_limit_without_a_unit_is_refused():
    process = run_python("import jax; jax.devices()", status=1, PJRT_ROCM_HOST_SPILL="32")
    assert "PJRT_ROCM_HOST_SPILL is `32`, not a size" in process.stderr
