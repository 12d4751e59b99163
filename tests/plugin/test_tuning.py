"""Measured tuning, and its table."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import run_python

pytestmark = pytest.mark.once

# On two compute units, a product that the simulator can finish counts as costly.
GPU = "gfx1036"
PRODUCT = """
    import sys, jax, numpy as np
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-4, 5, shape).astype("f") for shape in [(int(sys.argv[1]), 128), (128, 128)])
    assert np.array_equal(jax.jit(lambda a, b: jax.nn.relu(a @ b))(a, b), np.maximum(a @ b, 0))
    print(jax.devices()[0].client.platform_version)
"""


def run(rows=256, simulate=GPU, **options):
    return run_python(PRODUCT, rows, simulate=simulate, **options)


def choices(path):
    (of_gpu,) = json.loads(path.read_text())["choices"].values()
    return of_gpu


def plans(folder):
    return "".join(path.read_text() for path in folder.glob("*/*.fusions"))


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """The text of a table with one choice, which was made in the user's cache folder."""
    cache = tmp_path_factory.mktemp("cache")
    run(PJRT_ROCM_AUTOTUNE=1, XDG_CACHE_HOME=cache)
    return (cache / "pjrt-rocm" / "tuning.json").read_text()


@pytest.fixture
def table(measured, tmp_path):
    path = tmp_path / "table.json"
    path.write_text(measured)
    return path


def test_a_compile_takes_the_tables_choice_and_keys_the_cache_with_it(table, tmp_path):
    (winner,) = choices(table).values()
    table.write_text("\ufeff" + table.read_text(), newline="\r\n")
    tuned = run(PJRT_ROCM_TUNING=table, PJRT_ROCM_DUMP=tmp_path / "dump")
    assert winner in plans(tmp_path / "dump")
    assert "tuning table" in tuned.stdout
    assert "tuning table" not in run().stdout


def test_processes_that_share_a_table_keep_each_others_choices(table):
    before = choices(table)
    with ThreadPoolExecutor() as pool:
        options = {"PJRT_ROCM_AUTOTUNE": 1, "PJRT_ROCM_TUNING": table, "PJRT_ROCM_LOG": "info"}
        known, *new = pool.map(lambda rows: run(rows, **options), [256, 224, 288])
    assert " tuned" not in known.stderr
    assert all(" tuned" in process.stderr for process in new)
    assert len(choices(table)) == 3
    assert before.items() <= choices(table).items()


def test_a_choice_that_is_no_candidate_is_reported_and_not_used(table):
    table.write_text(table.read_text().replace("tile=", "tile=7"))
    assert "no candidate" in run(PJRT_ROCM_TUNING=table).stderr


def test_a_table_from_other_gpus_is_reported(table):
    assert "has nothing for gfx906" in run(16, "gfx906", PJRT_ROCM_TUNING=table).stderr


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda text: text[:-40], "EOF"), (lambda text: text.replace('"format": 1', '"format": 7'), "has format 7")],
)
def test_a_damaged_table_is_named_and_left_as_it_is(table, damage, cause):
    text = damage(table.read_text())
    table.write_text(text)
    message = run(PJRT_ROCM_TUNING=table, PJRT_ROCM_AUTOTUNE=1, status=1).stderr
    assert str(table) in message
    assert cause in message
    assert table.read_text() == text


def test_a_missing_table_is_an_error(tmp_path):
    assert "No such file" in run(PJRT_ROCM_TUNING=tmp_path / "missing.json", status=1).stderr


def test_masked_attention_in_a_loop_is_tuned_and_stays_right(tmp_path):
    code = """
        import jax, numpy as np
        attend = lambda x, _: (jax.nn.dot_product_attention(x, x, x, is_causal=True), None)
        layers = jax.jit(lambda x: jax.lax.scan(attend, x, length=2)[0])
        x = np.random.default_rng(0).standard_normal((1, 192, 2, 32), "f")
        np.testing.assert_allclose(layers(x), layers(jax.device_put(x, jax.devices("cpu")[0])), atol=1e-4)
    """
    table = tmp_path / "table.json"
    run_python(code, simulate=GPU, JAX_PLATFORMS="rocm,cpu", PJRT_ROCM_AUTOTUNE=1, PJRT_ROCM_TUNING=table)
    assert [choice.split()[0] for choice in choices(table).values()] == ["attention"]
