"""`compiled.as_text()`: what one device runs, which jaxlib verifies and prints as HLO."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import count, random, run_python
from jax import P, lax
from jax.experimental.layout import Format, Layout
from jax.sharding import SingleDeviceSharding
from meshes import MIXED, mesh_of, place


def text_of(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().as_text()


def sharded_text(function, *specs):
    mesh = mesh_of(MIXED, x=4)
    with jax.set_mesh(mesh):
        return text_of(function, *place(mesh, (random((16, 16)),) * len(specs), specs))


def test_it_is_the_simplified_program_with_the_users_names(device):
    def model(x):
        return jnp.tanh(x.T.T) + jnp.tanh(x)

    text = text_of(model, random((3, 5)))
    assert text.startswith("HloModule jit_model")
    assert (text.count(" tanh("), text.count(" transpose(")) == (1, 0)
    assert 'op_name="jit(model)/tanh"' in text


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: lax.fori_loop(0, 9, lambda i, y: lax.cond(i > y[0, 0], jnp.sin, jnp.cos, y) @ x, x), "conditional("),
        (jax.grad(lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (2, 3), (2, 2), "SAME").sum()), "select-and-scat"),
        (lambda x: lax.conv_transpose(x[None], x[:3, :, None], (2,), "SAME"), "lhs_dilate=2"),
        (lambda x: x.at[x.argsort(0)[0]].add(jnp.take_along_axis(x, x.argsort(1), 1)), "scatter("),
        (lambda x: (x.cumsum(0), lax.top_k(x, 2), jnp.arccos(x), jax.random.normal(jax.random.key(0))), '"scan"'),
        (lambda x: (jnp.linalg.inv(x), jnp.linalg.cholesky(x), jnp.fft.irfft(x * 1j)), "triangular-solve("),
        (lambda x: jax.pure_callback(np.sort, x, x) + lax.rng_uniform(0.0, 1.0, x.shape), "is_host_transfer=true"),
        (lambda x: jnp.where(np.eye(6, dtype=bool), x.astype(jnp.int4), np.eye(6, dtype=jnp.int4)), "s4[6,6]"),
        (lambda x: (x[:0], jnp.pad(x, 1)[::2, 1::3], abs(x.astype(np.uint8))), "pad("),
    ],
)
def test_every_kind_of_operation_is_shown(device, function, words):
    assert words in text_of(function, random((6, 6)))


def test_a_sharded_program_has_the_shapes_of_one_device_and_its_collectives():
    assert re.search(r"f32\[16,16\]\S* all-reduce\(", sharded_text(jnp.dot, P(None, "x"), P("x")))
    assert re.search(r"f32\[16,16\]\S* all-gather\(", sharded_text(jnp.dot, P("x"), P("x")))
    assert "collective-permute(" in sharded_text(lambda x: jnp.roll(x, 1, 0), P("x"))
    local = sharded_text(jnp.dot, P("x"), P())
    assert re.search(r"f32\[4,16\]\S* dot\(", local)
    assert "all-" not in local


def test_host_memory_and_layouts_are_marked(device):
    on_device, on_host = (SingleDeviceSharding(device, memory_kind=kind) for kind in ("device", "pinned_host"))
    by_columns = Format(Layout((1, 0)), on_device)

    def function(x, y):
        return x + jax.device_put(y, on_device), jax.device_put(x * 2, on_host)

    x = jax.ShapeDtypeStruct((2, 3), np.float32)
    placed = jax.jit(function, in_shardings=(on_device, on_host), out_shardings=(by_columns, on_host))
    header, body = placed.lower(x, x).compile().as_text().split("\n", 1)
    assert re.findall(r'(parameter|result)_(\d)="?({.*?})', header) == [
        ("parameter", "1", "{1,0:S(5)}"),
        ("result", "0", "{0,1}"),
        ("result", "1", "{1,0:S(5)}"),
    ]
    assert set(re.findall(r"to=(S\(\d\))", body)) == {"S(0)", "S(5)"}
    assert "frontend_attributes" not in text_of(jnp.sin, x)


def test_what_a_sink_is_given_is_computed(device):
    def function(x):
        lax.fori_loop(0, 3, lambda i, _: lax.dce_sink(jnp.sin(x + i), prevent_mlir_dce=True), None)

    assert all(words in text_of(function, random(1000)) for words in ("dce_sink", " sine("))
    assert count(function, random(1000))["global_bytes_written"] >= 3 * 4000


@pytest.mark.skipif(not hasattr(jnp, "float8_e5m3fnu"), reason="needs JAX 0.12")
def test_there_is_none_for_a_type_that_hlo_lacks(device):
    assert text_of(lambda x: x.astype(jnp.float8_e5m3fnu).astype(np.float32), random(3)) is None


def test_xlas_flag_dumps_it_for_a_compile_and_for_a_hit_in_the_cache(tmp_path):
    code = """
        import jax
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        jax.jit(jax.numpy.sin)(1.0)
        print(jax.jit(jax.numpy.tanh).lower(1.0).compile().as_text(), end="")
    """
    for run in ("compiled", "cached"):
        flags = f"--xla_dump_to={tmp_path / run} --xla_dump_hlo_module_re=tanh"
        shown = run_python(code, XLA_FLAGS=flags, JAX_COMPILATION_CACHE_DIR=tmp_path / "cache").stdout
        (dump,) = (tmp_path / run).iterdir()
        assert (dump.name, dump.read_text()) == ("module_0000.jit_tanh.after_optimizations.txt", shown)


def test_a_dump_has_a_safe_name_and_a_proto_on_request(device, tmp_path):
    def function(x):
        return x + 1

    function.__name__ = "../up"
    compiled = jax.jit(function).lower(1.0).compile({"xla_dump_to": str(tmp_path), "xla_dump_hlo_as_proto": True})
    (proto,) = tmp_path.glob("module_*up.after_optimizations.hlo.pb")
    (module,) = compiled.runtime_executable().hlo_modules()
    size = len(module.as_serialized_hlo_module_proto())
    assert proto.read_bytes()[:3] == bytes([0x0A, size % 128 + 128, size // 128])
    assert proto.stat().st_size == 3 + size


def test_a_dump_that_cannot_be_written_is_a_warning(device, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert jax.jit(jnp.negative, compiler_options={"xla_dump_to": str(tmp_path / "file")})(1.0) == -1
    assert "xla_dump_to: [Errno 17] File exists" in caplog.text
