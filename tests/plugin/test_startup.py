"""How JAX finds the plugin, and what happens when it should not or cannot use it."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import IS_SIMULATED, assert_close, isolated, random, run_python

needs_no_gpu = pytest.mark.skipif(not IS_SIMULATED, reason="needs a machine with no GPU")


@isolated("gfx908,gfx906", PATH="")
def test_one_function_runs_on_unlike_gpus_with_an_empty_path():
    devices = jax.devices()
    assert devices == jax.devices("gpu")
    assert [device.device_kind for device in devices] == ["AMD Instinct MI100", "AMD Radeon VII"]
    assert [device.compute_capability for device in devices] == ["gfx908", "gfx906"]
    multiply, a = jax.jit(jnp.matmul), random((10, 10))
    for device in devices:
        product = multiply(jax.device_put(a, device), a)
        assert product.devices() == {device}
        assert_close(product, a @ a)


@pytest.mark.parametrize(
    ("simulate", "library", "words"),
    [
        pytest.param(None, None, "libamdhip64", marks=needs_no_gpu),
        (None, "/no/such/libamdhip64.so", "/no/such/libamdhip64.so"),
        ("gfx906,radeon", None, "radeon"),
    ],
)
def test_a_backend_that_cannot_start_names_the_cause_and_the_simulator(simulate, library, words):
    code = "import jax; jax.devices()"
    message = run_python(code, simulate=simulate, PJRT_ROCM_HIP_LIBRARY=library, status=1).stderr.splitlines()[-1]
    assert words in message
    assert "PJRT_ROCM_SIMULATE" in message


@needs_no_gpu
def test_with_no_gpu_jax_runs_and_profiles_on_the_cpu_and_says_nothing(tmp_path):
    code = """
        import sys, jax
        with jax.profiler.trace(sys.argv[1]):
            print(jax.default_backend(), jax.numpy.ones(3).sum())
    """
    process = run_python(code, tmp_path, simulate=None, JAX_PLATFORMS=None)
    assert (process.stdout, process.stderr) == ("cpu 3.0\n", "")


@isolated(JAX_PLATFORMS=None, PJRT_ROCM_DISABLE="1")
def test_a_variable_switches_the_plugin_off():
    assert jax.default_backend() == "cpu"


@pytest.mark.parametrize("name", ["before", "zzz_after"])
def test_ours_wins_over_another_rocm_plugin_and_says_so_once(tmp_path, name):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins" / f"{name}.py").write_text(
        "from jax._src import xla_bridge\n"
        "def initialize(): xla_bridge.register_plugin('rocm', priority=500, library_path=__import__('pjrt_rocm')"
        ".library_path(), options={'visible_devices': [1]})\n"
    )
    code = "import sys; sys.path.append(sys.argv[1]); import jax; print(len(jax.devices()), len(jax.devices()))"
    process = run_python(code, tmp_path, simulate="gfx906,gfx908")
    assert process.stdout == "2 2\n"
    assert process.stderr.count("PJRT_ROCM_DISABLE") == 1


@isolated("gfx906,gfx908,gfx1100", JAX_PLATFORMS=None)
def test_jax_can_choose_among_the_devices():
    jax.config.update("jax_rocm_visible_devices", "2")
    assert [(device.id, device.compute_capability) for device in jax.devices()] == [(2, "gfx1100")]
    assert jnp.arange(4).sum() == 6


@isolated(JAX_PJRT_CLIENT_CREATE_OPTIONS="num_nodes:2;node_id:0")
def test_several_processes_without_a_store_are_refused():
    with pytest.raises(RuntimeError, match="2 processes need a key-value store"):
        jax.devices()


@pytest.mark.once
def test_importing_the_package_does_not_import_jax():
    code = "import sys, pjrt_rocm; pjrt_rocm.simulator.library_path(); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_dump_holds_each_stage_under_a_safe_name(device, tmp_path, monkeypatch):
    def function(x):
        return jnp.sin(x) * 3

    function.__name__ = "../escape"
    monkeypatch.setenv("PJRT_ROCM_DUMP", str(tmp_path / "dump"))
    jax.jit(function).lower(np.ones(8, np.float32)).compile()
    (folder,) = tmp_path.glob("*/*")
    assert folder.name.endswith("escape")
    assert {path.suffix for path in folder.iterdir()} >= {".mlirbc", ".ir", ".ll", ".s"}
    assert "s_endpgm" in next(folder.glob("*.s")).read_text()
