"""The C API, driven by pypjrt, a client that knows nothing of JAX or of this package."""

import contextlib
import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pypjrt
import pytest
from frontend import F32, compile_as
from harness import ROOT, assert_close, gpus, random
from jax._src.state.primitives import pin, unpin
from pypjrt import conform, errors
from pypjrt.topology import Topology

AFFINE = (ROOT / "examples" / "affine.mlir").read_text()
X, W = random((2, 3)), random((3, 2))


def run_affine(client, executable, index=0):
    with client.device(index) as device:
        (y,) = executable(*(client.buffer_from_host(array, F32, array.shape, device) for array in (X, W)))
    assert y.device().id == index
    assert_close(np.frombuffer(y.to_host(), np.float32).reshape(2, 2), X @ W + 1)


def test_pypjrts_conformance_checks_find_no_failure(plugin):
    results = {check.id: check for check in conform.run(plugin).checks}
    assert [check for check in results.values() if check.result == "fail"] == []
    unsupported = {name for name, check in results.items() if check.result == "unsupported"}
    assert unsupported == {
        "device.clear_memory_stats",
        "topology.create_by_name",  # It asks for a TPU.
        "transfer.async_host_to_device",
    }


@pytest.mark.parametrize(
    "text",
    [AFFINE, "\ufeff" + AFFINE.replace("\n", "\r\n"), f"module @m {{\n{AFFINE}}} loc(unknown)"],
    ids=["bare", "windows", "module"],
)
def test_text_compiles_as_people_save_it(client, text):
    run_affine(client, client.compile(text))


@pytest.mark.parametrize("through", [lambda x: x, lambda x: unpin(pin(x))], ids=["tensors", "a buffer"])
def test_what_jax_lowers_compiles_in_every_form(client, plugin, device, through):
    lowered = jax.jit(lambda x, w: jnp.dot(through(x), w) + 1).lower(X, W)
    assert_close(lowered.compile()(X, W), X @ W + 1)
    generic = lowered.compiler_ir().operation.get_asm(print_generic_op_form=True, enable_debug_info=True)
    run_affine(client, client.compile(lowered.as_text(debug_info=True)))
    run_affine(client, client.compile(generic))
    run_affine(client, compile_as(client, plugin, b"hlo", lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()))


def test_a_bad_program_gets_a_code_and_a_place(client, plugin):
    with pytest.raises(errors.InvalidArgument, match="line 6, column 32"):
        client.compile(AFFINE.replace("%product, %one", "%product, ?one"))
    with pytest.raises(errors.Unimplemented, match="onnx"):
        compile_as(client, plugin, b"onnx", b"x")
    with pytest.raises(errors.InvalidArgument, match="needs 999 devices"):
        client.compile(AFFINE, options=pypjrt.CompileOptions(num_replicas=999))


def test_wrong_arguments_are_refused(client):
    executable = client.compile(AFFINE)
    with client.device() as device:
        x = client.buffer_from_host(X, F32, X.shape, device)
        for arguments in ([], [x], [x, x]):
            with pytest.raises(errors.InvalidArgument):
                executable(*arguments)
        with pytest.raises(errors.InvalidArgument, match="dimensions"):
            client.uninitialized_buffer(F32, [2**40, 2**40], device)
    run_affine(client, executable)


def test_a_topology_compiles_one_executable_for_unlike_devices(client, plugin):
    targets = [device.compute_capability for device in gpus(None, None)]
    topology = Topology.deserialize(plugin, Topology.create(plugin, ",".join(targets)).serialize())
    assert [device["attributes"]["compute_capability"] for device in topology.device_descriptions()] == targets
    executable = client.deserialize_executable(topology.compile(AFFINE))
    for index in range(2):
        run_affine(client, executable, index)


def test_replicas_know_their_numbers(client):
    gpus(None, None)
    text = "func.func @main() -> tensor<ui32> { %0 = stablehlo.replica_id : tensor<ui32>\n return %0 : tensor<ui32> }"
    executable = client.compile(text, options=pypjrt.CompileOptions(num_replicas=2))
    assert executable.device_assignment() == [(0, 0), (1, 0)]
    assert [int.from_bytes(y.to_host(), "little") for (y,) in executable.execute_sharded([[], []])] == [0, 1]


def test_nothing_beyond_an_older_clients_struct_is_touched(client, plugin):
    executable = client.compile(AFFINE)
    name = "PJRT_Executable_GetCompiledMemoryStats"
    arguments = plugin.args(f"{name}_Args", executable=executable._executable(), peak_memory_in_bytes=-1)
    arguments.struct_size = type(arguments).peak_memory_in_bytes.offset
    plugin.call(name, arguments)
    assert (arguments.argument_size_in_bytes, arguments.peak_memory_in_bytes) == (48, -1)

    serialized = executable.serialize()
    name = "PJRT_Executable_DeserializeAndLoad"
    arguments = plugin.args(f"{name}_Args", client=client.address, serialized_executable_size=len(serialized))
    arguments.serialized_executable = ctypes.cast(serialized, ctypes.c_void_p)
    arguments.overridden_serialized_compile_options = arguments.overridden_serialized_compile_options_size = 1
    arguments.struct_size = type(arguments).overridden_serialized_compile_options.offset
    plugin.call(name, arguments)
    run_affine(client, pypjrt.Executable(plugin, arguments.loaded_executable, client))


def test_every_function_survives_null_objects_and_refuses_a_struct_that_is_too_small(plugin):
    for name in plugin.abi.SLOT.keys() - {"PJRT_Error_Destroy", "PJRT_Error_Message", "PJRT_Plugin_Attributes"}:
        arguments = plugin.args(f"{name}_Args")
        with contextlib.suppress(errors.InvalidArgument, errors.Unimplemented):
            plugin.call(name, arguments)
        arguments.struct_size = 8
        with pytest.raises((errors.InvalidArgument, errors.Unimplemented), match=name):
            plugin.call(name, arguments)


def test_a_clients_own_event_carries_its_error(plugin):
    event = pypjrt.Event.create(plugin)
    assert not event.done()
    event.set(3, "as expected")
    with pytest.raises(errors.InvalidArgument, match="as expected"):
        event.result()


def test_a_buffer_outlives_its_client(plugin):
    with pypjrt.Client.create(plugin) as client, client.device() as device:
        x = client.buffer_from_host(X, F32, X.shape, device)
    assert bytes(x.to_host()) == X.tobytes()
