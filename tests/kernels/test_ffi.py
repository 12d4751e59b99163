"""`jax.ffi`, with the handlers of handlers.cpp."""

import ctypes
import gc
import pickle
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, gpus, isolated, random, run_python
from jax.experimental import serialize_executable
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

pytestmark = pytest.mark.usefixtures("handlers")
Error = jax.errors.JaxRuntimeError

ATTRIBUTES = {"flag": True, "whole": -(2**40), "real": 0.25, "byte": np.uint8(200), "negative": np.int16(-3)}
ATTRIBUTES |= {"single": np.float32(1.5), "text": b"a\0\xff", "list": np.array([[1, -2], [3, 4]], np.int32)}
ATTRIBUTES |= {"splat": np.full(3, 7.0), "nested": {"large": np.uint64(2**63 - 1)}}
ATTRIBUTES_AS_TEXT = f"1 {-(2**40)} 0.25 200 -3 1.5 97,0,255, 1 -2 3 4 7 7 7 {2**63 - 1}"


def like(target, x, options=None, **attributes):
    return jax.ffi.ffi_call(target, jax.ShapeDtypeStruct(x.shape, x.dtype), **options or {})(x, **attributes)


def effect(target, *operands, **attributes):
    jax.ffi.ffi_call(target, (), has_side_effect=True)(*operands, **attributes)


def in_place(x):
    return like("InPlace", x, {"input_output_aliases": {0: 0}})


def test_a_call_is_in_order_with_the_kernels_around_it(device):
    x = random((33, 7))
    assert_close(jax.jit(lambda x: like("CopyBytes", x * 2) + 1)(x), x * 2 + 1)


def test_attributes_keep_their_types(journal):
    jax.jit(lambda: effect("Attributes", **ATTRIBUTES))()
    assert journal() == ATTRIBUTES_AS_TEXT


def test_an_attribute_of_another_type_is_an_error_and_a_tuple_is_refused_with_its_line():
    with pytest.raises(Error, match=r"(?s)`Fail` failed.*expected PRED but got S64"):
        like("Fail", random(3), throws=2)
    with pytest.raises(Error, match=r"UNIMPLEMENTED: the attribute `throws`.*test_ffi.py:"):
        like("Fail", random(3), throws=(1, 2))


def test_buffers_have_their_types_and_are_aligned(journal):
    def function(x, token):
        operands = x, x[0, :3].astype(jnp.bfloat16), x[1, 0] > 0, np.arange(3, dtype=np.int8), x[:0], token
        results = jax.ShapeDtypeStruct((2,), np.complex64), jax.ShapeDtypeStruct((), np.uint16), jax.typeof(token)
        *arrays, token = jax.ffi.ffi_call("Buffers", results)(*operands)
        return [array + 1 for array in arrays]

    assert_close(
        jax.jit(lambda x: function(x, jax.lax.create_token()))(random((2, 5))), [np.ones(2, "F"), np.uint16(1)]
    )
    assert journal() == "11[2,5,] 16[3,] 1[] 2[3,] 11[0,5,] 17[] -> 15[2,] 7[] 17[]"


def test_layouts_order_the_bytes_and_leave_the_dimensions(journal):
    x = random((2, 3, 4))
    layouts = {"input_layouts": [(1, 2, 0)], "output_layouts": (2, 0, 1)}
    expected = x.transpose(1, 2, 0).reshape(4, 2, 3).transpose(1, 2, 0)
    assert_close(like("CopyBytes", x, layouts), expected)
    like("Buffers", x, layouts)
    assert journal() == "11[2,3,4,] -> 11[2,3,4,]"


def test_4_bit_elements_share_their_bytes():
    x = np.array([1, 2, 3, 4, 5], jnp.uint4)
    as_bytes = jax.ffi.ffi_call("CopyBytes", jax.ShapeDtypeStruct((3,), np.uint8))
    assert_close(jax.jit(lambda x: as_bytes(x + 1, size=3))(x), np.array([0x32, 0x54, 0x06], np.uint8))
    assert_close(jax.jit(lambda x: like("CopyBytes", x, size=3) + 1)(x), np.array([2, 3, 4, 5, 6], jnp.uint4))


def test_an_aliased_operand_is_copied_only_if_it_is_still_needed():
    x = jnp.arange(1.0, 100_001.0)
    expected = np.arange(1, 100_001, dtype=np.float32)
    changed, sums = jax.jit(lambda x: (y := in_place(x), y + x))(x)
    assert_close((x, changed[1:], changed[0], sums[:2]), (expected, expected[1:], np.float32(0), np.float32([1, 4])))
    donating = jax.jit(in_place, donate_argnums=0)
    assert donating.lower(x).compile().memory_analysis().temp_size_in_bytes == 0
    address = x.unsafe_buffer_pointer()
    assert donating(x).unsafe_buffer_pointer() == address


def test_calls_run_in_loops_branches_and_batches():
    def function(x, steps):
        x = jax.lax.fori_loop(0, 5, lambda _, x: in_place(jnp.roll(x, 1)) + 1, x)
        x = jax.lax.fori_loop(0, steps, lambda _, x: like("CopyBytes", x) * 2, x)
        x = jax.lax.cond(steps > 1, in_place, lambda x: x, x)
        return jax.vmap(lambda row: like("CopyBytes", row, {"vmap_method": "sequential"}))(x.reshape(2, 4))

    assert_close(jax.jit(function)(np.zeros(8, "f"), 2), np.float32([[0, 8, 12, 16], [20, 20, 20, 20]]))


def test_side_effects_stay_and_keep_their_order_and_other_calls_are_dropped_or_shared(journal):
    @jax.jit
    def function(x):
        effect("Note", jnp.sort(x) + 10)
        effect("Note", x)
        effect("Note", x)
        jax.lax.scan(lambda _, i: (None, effect("Note", i)), None, jnp.arange(3.0))
        like("Fail", x, throws=False)
        return like("Buffers", x) + like("Buffers", x)

    function(np.float32([2, 1])).block_until_ready()
    assert journal().replace("11[2,] -> 11[2,]", "once").split().count("once") == 1
    function(np.float32([2, 1])).block_until_ready()
    assert journal().replace("11[2,] -> 11[2,]", "").split() == ["11", "2", "2", "0", "1", "2"]


def test_an_operand_in_host_memory_is_brought_to_the_device(device):
    x = random(64)
    pinned = jax.device_put(x, jax.sharding.SingleDeviceSharding(device, memory_kind="pinned_host"))
    assert_close(jax.jit(lambda x: like("CopyBytes", x))(pinned), x)


def test_scratch_comes_from_the_allocator_and_goes_back(device):
    x = jnp.asarray(random(1000))
    function = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, x: like("ThroughScratch", x, size=8 << 20) + 1, x))
    assert_close(function(x), x + 20)
    stats = device.memory_stats()
    function(x).block_until_ready()
    assert device.memory_stats()["num_allocs"] >= stats["num_allocs"] + 20
    assert device.memory_stats()["bytes_in_use"] < stats["bytes_in_use"] + (1 << 20)
    with pytest.raises(Error, match=r"RESOURCE_EXHAUSTED.*no scratch"):
        like("ThroughScratch", x, size=1 << 50)


def test_a_future_is_waited_for():
    x = random(9)
    assert_close(jax.jit(lambda x: like("Later", x, fails=False) * 2)(x), x * 2)
    with pytest.raises(Error, match=r"DATA_LOSS.*`Later` failed: too late"):
        like("Later", x, fails=True)


@pytest.mark.parametrize(("throws", "message"), [(False, "OUT_OF_RANGE.*as asked"), (True, "UNKNOWN.*thrown away")])
def test_a_failure_is_an_exception_after_which_the_device_works(throws, message):
    with pytest.raises(Error, match=message):
        like("Fail", random(3), throws=throws)
    looping = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: like("Fail", x, throws=throws), x))
    with pytest.raises(Error, match=message):
        looping(random(3), 2).block_until_ready()
    assert_close(like("CopyBytes", random(3)), random(3))


def test_state_belongs_to_a_call_site_or_to_a_run(journal):
    def function():
        jax.lax.fori_loop(0, 2, lambda *_: effect("Count", name="a"), None)

    compiled = jax.jit(function).lower().compile()
    assert journal() == "+a"
    for run in range(2):
        compiled()
        assert journal() == f"+prepared +initialized a{2 * run + 1}/1 a{2 * run + 2}/2 -prepared -initialized"
    del compiled, function
    jax.clear_caches()
    gc.collect()
    assert journal() == "-a"


def test_each_device_is_current_for_its_call_and_starts_with_no_error(journal):
    devices = gpus("gfx906", "gfx1100")
    mesh = Mesh(devices, ("x",))

    def body(x):
        effect("Surroundings", x)
        effect("Surroundings", x)
        return x * 2

    function = jax.jit(jax.shard_map(body, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False))
    runs = set()
    for _ in range(2):
        assert_close(function(random(4)), random(4) * 2)
        notes = [tuple(map(int, note.split(","))) for note in journal().split()]
        assert sorted(note[:3] for note in notes) == sorted([(device.id, device.id, 0) for device in devices] * 2)
        (run,) = {note[3] for note in notes}
        runs.add(run)
    assert len(runs) == 2


def test_a_sharded_operand_is_gathered_unless_the_call_has_batch_dimensions(journal):
    x = jax.device_put(random((4, 3)), NamedSharding(Mesh(gpus("gfx942", "gfx942"), ("x",)), P("x")))
    jax.jit(lambda x: like("Buffers", x))(x)
    assert journal() == " ".join(["11[4,3,] -> 11[4,3,]"] * 2)

    primitive = jax.extend.core.Primitive("batched")
    primitive.def_abstract_eval(lambda x: x)

    def rule(ctx, x):
        batch = {"mhlo.frontend_attributes": jax.interpreters.mlir.ir_attribute({"num_batch_dims": "1"})}
        return jax.ffi.ffi_lowering("Buffers", extra_attributes=batch, operand_layouts=[(0, 1)])(ctx, x)

    jax.interpreters.mlir.register_lowering(primitive, rule)
    assert jax.jit(primitive.bind)(x).sharding.is_equivalent_to(x.sharding, 2)
    assert journal() == " ".join(["11[2,3,] -> 11[2,3,]"] * 2)


def test_a_legacy_function_gets_its_string():
    x = random(3)
    assert_close(like("Legacy", x, {"custom_call_api_version": 1, "legacy_backend_config": "twelve\0bytes"}), x)
    with pytest.raises(Error, match=r"`Legacy`.*needs `custom_call_api_version=1`"):
        like("Legacy", x)
    with pytest.raises(Error, match=r"`CopyBytes`.*needs `custom_call_api_version=4`"):
        like("CopyBytes", x, {"custom_call_api_version": 1})
    with pytest.raises(Error, match=r"UNIMPLEMENTED.*`Legacy`.*API version is 2"):
        like("Legacy", x, {"custom_call_api_version": 2})


def test_a_missing_target_is_named_and_a_bad_registration_is_refused(handlers):
    with pytest.raises(Error, match=r'NOT_FOUND.*`no \\"such\\" kernel`.*register_ffi_target'):
        like('no "such" kernel', random(3))
    jax.ffi.register_ffi_target("CopyBytes", jax.ffi.pycapsule(handlers.CopyBytes), platform="rocm")
    with pytest.raises(Error, match="another handler is registered as `CopyBytes`"):
        jax.ffi.register_ffi_target("CopyBytes", jax.ffi.pycapsule(handlers.Fail), platform="ROCM")
    with pytest.raises(ValueError, match="PyCapsule"):
        jax.ffi.register_ffi_target("Plain", print, platform="ROCM")
    with pytest.raises(Error, match="no execute stage"):
        jax.ffi.register_ffi_target("Idle", {"prepare": jax.ffi.pycapsule(handlers.Prepare)}, platform="ROCM")


def test_a_stored_executable_and_an_export_find_their_handler_by_name(handlers_path, tmp_path):
    function = jax.jit(lambda x: like("CopyBytes", x) + 1)
    x = np.float32([1, 2])
    checks = [jax.export.DisabledSafetyCheck.custom_call("CopyBytes")]
    stored = serialize_executable.serialize(function.lower(x).compile())
    (tmp_path / "stored").write_bytes(pickle.dumps(stored))
    assert_close(jax.export.export(function, disabled_checks=checks)(x).call(x), x + 1)
    code = """
        import ctypes, pickle, sys, jax, numpy as np
        from jax.experimental.serialize_executable import deserialize_and_load
        stored = pickle.load(open(sys.argv[1], "rb"))
        try:
            deserialize_and_load(*stored)
        except jax.errors.JaxRuntimeError as error:
            print(str(error).split(";")[0])
        jax.ffi.register_ffi_target("CopyBytes", jax.ffi.pycapsule(ctypes.CDLL(sys.argv[2]).CopyBytes), platform="ROCM")
        print(deserialize_and_load(*stored)(np.float32([1, 2])))
    """
    lines = run_python(code, tmp_path / "stored", handlers_path, simulate="gfx1201").stdout.splitlines()
    assert lines == ["NOT_FOUND: no handler is registered for the custom call `CopyBytes`", "[2. 3.]"]


@isolated()
def test_handlers_may_be_registered_before_the_backend_starts(handlers_path):
    library = ctypes.CDLL(handlers_path)
    jax.ffi.register_ffi_target("Early", jax.ffi.pycapsule(library.CopyBytes), platform="ROCM")
    jax.ffi.register_ffi_target("Broken", print, platform="ROCM")
    assert_close(like("Early", random(3)), random(3))


def test_calls_that_release_0_2_stored_still_run(journal):
    """One has attributes of every kind, and the other is a Triton kernel that adds up an array into a zeroed result."""
    (device,) = gpus("gfx942")
    x = jax.device_put(random(300), device)
    data = device.client.serialize_executable(jax.jit(lambda x: x[:1]).lower(x).compile().runtime_executable())
    header = data[: data.index(b"__CLANG_OFFLOAD_BUNDLE__")]
    stored = Path(__file__).with_name("fixtures") / "release-0.2.bin"
    (total,) = device.client.deserialize_executable(header + stored.read_bytes(), [device]).execute([x])
    assert_close(total, x.sum(keepdims=True))
    assert journal() == ATTRIBUTES_AS_TEXT


def test_a_pending_run_with_side_effects_is_finished_although_its_result_is_dropped(journal):
    def step(i, x):
        effect("Note", jnp.float32([i]))
        return x @ x

    result = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, step, x))(np.eye(64, dtype="f"), 30)
    result.is_ready()
    del result
    jax.effects_barrier()
    assert journal().split() == list(map(str, range(30)))


@isolated("gfx942@64MiB", timeout=60)
def test_a_handlers_own_thread_is_refused_scratch_in_a_pending_run(handlers_path):
    library = ctypes.CDLL(handlers_path)
    library.TakeJournal.restype = ctypes.c_char_p
    jax.ffi.register_ffi_target("Hoard", jax.ffi.pycapsule(library.Hoard), platform="ROCM")
    result = jax.jit(lambda n: jax.lax.fori_loop(0, n, lambda i, x: effect("Hoard") or x + 1, 0))(1)
    # Once the run is waited for, an allocation would no longer wait for it.
    time.sleep(1)
    assert result == 1
    assert 16 < len(library.TakeJournal()) < 64
