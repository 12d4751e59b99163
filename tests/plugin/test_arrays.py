"""Arrays on their way to and from a device: types, strides, memories, layouts, donation and DLPack."""

import types

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from harness import assert_close, gpus, random
from jax.experimental.layout import Format, Layout
from jax.sharding import make_single_device_sharding as sharding_on

TYPES = [bool, *np.typecodes["Float"][:3], *"bhiqBHIQFD", jnp.bfloat16, jnp.int2, jnp.int4, jnp.uint2, jnp.uint4]
# jaxlib passes float8_e5m3fnu to no backend.
TYPES += [getattr(jnp, name) for name in dir(jnp) if name.startswith(("float8_", "float4_")) and "e5m3" not in name]


@pytest.mark.parametrize("dtype", TYPES, ids=lambda dtype: np.dtype(dtype).name)
def test_every_type_makes_the_round_trip(device, x64, dtype):
    host = random((3, 5), dtype)
    array = jax.device_put(host, device)
    assert array.dtype == dtype
    assert np.asarray(array).tobytes() == host.tobytes()


@pytest.mark.parametrize(
    "view",
    [np.transpose, np.flip, lambda x: x[::2, 1::3], lambda x: np.broadcast_to(x[0], (4, 7)), lambda x: x[:0]],
    ids=["transposed", "negative", "gaps", "zero", "empty"],
)
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.int4])
def test_any_strides_are_read(device, view, dtype):
    host = view(random((6, 7), dtype))
    assert_close(jax.device_put(host, device), host)


def test_an_array_moves_between_devices():
    first, second = gpus(None, None)
    moved = jax.device_put(jax.device_put(random(9), first), second)
    assert moved.devices() == {second}
    assert_close(moved, random(9))


def test_a_donated_array_is_deleted_and_its_memory_holds_the_result(device):
    x = jax.device_put(random(1000), device)
    address = x.unsafe_buffer_pointer()
    y = jax.jit(lambda x: x * 2, donate_argnums=0)(x)
    assert x.is_deleted()
    assert y.unsafe_buffer_pointer() == address
    assert_close(y, random(1000) * 2)


def test_pinned_host_memory_holds_arguments_and_results(device):
    on_host = sharding_on(device, memory_kind="pinned_host")
    assert {memory.kind for memory in device.addressable_memories()} == {"device", "pinned_host"}
    x = jax.device_put(random(33), on_host)
    y = jax.jit(lambda x: jax.device_put(x, jax.memory.Space.Device) + 1, out_shardings=on_host)(x)
    assert x.sharding.memory_kind == y.sharding.memory_kind == "pinned_host"
    assert_close(y, random(33) + 1)
    assert_close(jax.device_put(y, sharding_on(device)), random(33) + 1)


def test_a_gradient_can_offload_its_residuals(device):
    def function(x):
        return jnp.sin(jnp.sin(x @ x) @ x).sum()

    policy = jax.checkpoint_policies.offload_dot_with_no_batch_dims("device", "pinned_host")
    x = random((4, 4))
    assert_close(jax.jit(jax.grad(jax.checkpoint(function, policy=policy)))(x), jax.jit(jax.grad(function))(x))


def test_an_explicit_layout_is_kept_and_reported(device):
    format = Format(Layout(major_to_minor=(2, 0, 1)), sharding_on(device))
    host = random((2, 3, 4))
    x = jax.device_put(host, format)
    compiled = jax.jit(lambda x: x + 1, in_shardings=format, out_shardings=format).lower(x).compile()
    y = compiled(x)
    formats = (x.format, y.format, compiled.output_formats, compiled.input_formats[0][0])
    assert [format.layout.major_to_minor for format in formats] == [(2, 0, 1)] * 4
    assert_close((x, y, jax.jit(jnp.negative)(y)), (host, host + 1, -(host + 1)))


def test_an_automatic_layout_is_row_major(device):
    automatic = Format(Layout.AUTO, sharding_on(device))
    negate = jax.jit(jnp.negative, in_shardings=automatic, out_shardings=automatic)
    assert negate.lower(jax.ShapeDtypeStruct((3, 4), np.float32)).compile().output_formats.layout.major_to_minor == (
        0,
        1,
    )


def test_dlpack_shares_memory_both_ways_and_outlives_its_source(device):
    x = jax.device_put(random((5, 4)), device) + 1
    assert x.__dlpack_device__() == (10, device.id)  # kDLROCM
    y = jnp.from_dlpack(x)
    assert y.devices() == {device}
    assert y.unsafe_buffer_pointer() == x.unsafe_buffer_pointer()
    x.delete()
    assert_close(y * 2, (random((5, 4)) + 1) * 2)


def test_dlpack_brings_a_host_array_to_a_device(device):
    assert_close(jnp.from_dlpack(random(6), device=device) + 1, random(6) + 1)


def test_numpy_views_a_pinned_array_which_then_outlives_its_donation_and_deletion(device):
    pinned = jax.sharding.SingleDeviceSharding(device, memory_kind="pinned_host")
    x = jax.jit(lambda x: x * 2, out_shardings=pinned)(random(100))
    view = np.asarray(x)
    assert view.ctypes.data == x.unsafe_buffer_pointer()
    add = lambda x: jax.device_put(x, jax.memory.Space.Device) + 1  # noqa: E731
    assert_close(jax.jit(add, donate_argnums=0, out_shardings=pinned)(x), random(100) * 2 + 1)
    del x
    assert_close(view, random(100) * 2)


@pytest.mark.parametrize("given", [(0, 1, 2), (2, 0, 1)])
def test_a_transposed_result_with_an_automatic_layout_keeps_its_operands_bytes(device, given):
    x = jax.device_put(random((2, 3, 4)), Format(Layout(major_to_minor=given), sharding_on(device)))
    y = jax.jit(lambda x: x.transpose(1, 2, 0), out_shardings=Format(Layout.AUTO, sharding_on(device)))(x)
    assert y.format.layout.major_to_minor == tuple((1, 2, 0).index(dim) for dim in given)
    assert_close(y, random((2, 3, 4)).transpose(1, 2, 0))


def test_an_array_is_imported_by_its_cuda_array_interface_on_its_own_device():
    device = jax.devices("rocm")[-1]
    x = jax.device_put(random((3, 4)), device).block_until_ready()
    y = jnp.asarray(types.SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__))
    assert_close(y, x)
    assert y.devices() == {device}


@pytest.mark.parametrize("wanted", [(0, 1), (1, 0)])
def test_a_constraint_on_a_result_gives_it_its_layout(device, wanted):
    format = Format(Layout(major_to_minor=wanted), sharding_on(device))
    y = jax.jit(lambda x: jax.lax.with_sharding_constraint(x.T, format))(random((3, 4)))
    assert y.format.layout.major_to_minor == wanted
    assert_close(y, random((3, 4)).T)
