"""What a compiled program says about itself, and compiling for GPUs that are not there."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import assert_close, gpus, random, run_python
from jax._src.lib import xla_client
from jax.experimental import serialize_executable, topologies
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P


def test_cost_analysis_counts_arithmetic_and_bytes(device):
    compiled = jax.jit(lambda a, b: jnp.tanh(a @ b)).lower(random((16, 32)), random((32, 8))).compile()
    assert compiled.cost_analysis() == {
        "flops": 2 * 16 * 32 * 8,
        "transcendentals": 16 * 8,
        "bytes accessed": 4 * (16 * 32 + 32 * 8 + 16 * 8),
    }


def test_an_option_that_is_not_xlas_is_refused(device):
    lowered = jax.jit(jnp.negative).lower(random(3))
    assert_close(lowered.compile({"xla_gpu_enable_triton_gemm": False})(random(3)), -random(3))
    with pytest.raises(jax.errors.JaxRuntimeError, match="No such compile option: 'deterministic'"):
        lowered.compile({"deterministic": True})


def test_results_are_sharded_as_reported_on_a_mesh_in_any_order():
    mesh = Mesh(np.array(gpus(None, None, None, None)[::-1]).reshape(2, 2), ("x", "y"))
    x = jax.device_put(random((4, 6)), NamedSharding(mesh, P("y")))
    compiled = jax.jit(lambda x: (x.T, x.sum())).lower(x).compile()
    transposed, total = compiled.output_shardings
    assert transposed.is_equivalent_to(NamedSharding(mesh, P(None, "y")), 2)
    assert total.is_fully_replicated
    assert_close(compiled(x), (random((4, 6)).T, random((4, 6)).sum()))


def test_jax_compiles_for_a_topology_with_no_gpu_and_the_result_runs_on_one(device, tmp_path):
    code = """
        import pickle, sys, jax
        from jax.experimental import serialize_executable, topologies
        (device,) = topologies.get_topology_desc(sys.argv[1], "rocm").devices
        argument = jax.ShapeDtypeStruct((5,), "float32", sharding=jax.sharding.SingleDeviceSharding(device))
        serialized, *_ = serialize_executable.serialize(jax.jit(lambda x: x * x).lower(argument).compile())
        open(sys.argv[2], "wb").write(serialized)
    """
    run_python(code, device.compute_capability, tmp_path / "square", simulate=None, JAX_PLATFORMS=None)
    trees = jax.tree.structure(((0,), {})), jax.tree.structure(0)
    serialized = (tmp_path / "square").read_bytes()
    square = serialize_executable.deserialize_and_load(serialized, *trees, execution_devices=[device])
    assert_close(square(random(5)), random(5) ** 2)


def test_a_topology_of_an_unknown_target_is_refused():
    with pytest.raises(jax.errors.JaxRuntimeError, match="does not know the target `gfx1`"):
        topologies.get_topology_desc("gfx906,gfx1", "rocm")


def test_xlas_option_makes_a_scatter_use_no_float_atomics(tmp_path, monkeypatch):
    (device,) = gpus("gfx942")
    arguments = jax.device_put((random(4096), random(4096, np.int32)), device)
    lowered = jax.jit(lambda values, places: jnp.zeros(10).at[places].add(values)).lower(*arguments)
    for deterministic in (False, True):
        monkeypatch.setenv("PJRT_ROCM_DUMP", str(tmp_path / str(deterministic)))
        lowered.compile({"xla_gpu_deterministic_ops": deterministic})
        (assembly,) = tmp_path.glob(f"{deterministic}/*/*.s")
        assert ("add_f32" in "".join(line for line in assembly.open() if "atomic" in line)) != deterministic


def test_the_cache_spares_every_gpu_of_a_mixed_machine_its_compile(tmp_path):
    code = """
        import jax, numpy as np
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        print([float(jax.jit(jax.numpy.square)(jax.device_put(np.float32(3), device))) for device in jax.devices()])
    """
    options = {"simulate": "gfx906,gfx1100,gfx906", "JAX_COMPILATION_CACHE_DIR": tmp_path / "cache"}
    for run, compiles in (("first", 2), ("second", 0)):
        process = run_python(code, PJRT_ROCM_DUMP=tmp_path / run, **options)
        assert (process.stdout, process.stderr) == ("[9.0, 9.0, 9.0]\n", "")
        assert len(list(tmp_path.glob(f"{run}/*"))) == compiles


def test_gpus_of_one_target_with_other_compute_units_get_their_own_kernels_and_cache_entries(tmp_path):
    code = """
        import jax, numpy as np
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        for device in jax.devices():
            x = jax.ShapeDtypeStruct((1024, 1024), np.float32, sharding=jax.sharding.SingleDeviceSharding(device))
            jax.jit(jax.numpy.matmul).lower(x, x).compile()
    """
    options = {"simulate": "gfx942,gfx942:cus=38", "JAX_COMPILATION_CACHE_DIR": tmp_path / "cache"}
    run_python(code, PJRT_ROCM_DUMP=tmp_path / "first", **options)
    whole, part = (re.search(r"tile=(\d+)x(\d+)", path.read_text()) for path in sorted(tmp_path.glob("*/*/*.fusions")))
    assert int(whole[1]) * int(whole[2]) < int(part[1]) * int(part[2])
    run_python(code, PJRT_ROCM_DUMP=tmp_path / "second", **options)
    assert not (tmp_path / "second").exists()


@pytest.mark.skipif(not hasattr(jnp, "float8_e5m3fnu"), reason="needs JAX 0.12")
def test_a_result_of_a_type_that_pjrt_lacks_is_refused_and_does_not_abort(device):
    with pytest.raises(jax.errors.JaxRuntimeError, match="PJRT has no type for"):
        jax.jit(lambda x: x.astype(jnp.float8_e5m3fnu))(random(3))


def test_a_topology_can_be_made_from_the_target_config_of_another():
    pair = topologies.get_topology_desc("gfx942,gfx1201", "rocm").devices
    config = xla_client.get_topology_for_devices(pair).target_config
    devices = topologies.get_topology_desc(platform="rocm", target_config=config, topology="1x2x2").devices
    found = [(device.process_index, device.compute_capability) for device in devices]
    assert found == [(0, "gfx942"), (0, "gfx1201"), (1, "gfx942"), (1, "gfx1201")]
    with pytest.raises(jax.errors.JaxRuntimeError, match="PARTITIONSxHOSTSxDEVICES"):
        topologies.get_topology_desc(platform="rocm", target_config=config, topology="100000x100000x2")
