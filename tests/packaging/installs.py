"""Installs into fresh environments, outside the checkout. These download much, so only `make test-installs` runs them.

A Python is looked for on `PATH`, under pyenv and on conda-forge, and is skipped if it is in none of them.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, run_process


def make_environment(folder, version):
    """Returns its Python."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in filter(None, (shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python"))):
        if subprocess.run([python, "-m", "venv", folder], capture_output=True).returncode == 0:
            return folder / "bin" / "python"
        # A Python without `ensurepip` leaves half an environment, which the next one would keep.
        shutil.rmtree(folder, ignore_errors=True)
    if not shutil.which("micromamba"):
        pytest.skip(f"needs Python {version}")
    run_process(["micromamba", "create", "-y", "-p", folder, "-c", "conda-forge", f"python={version}", "pip"])
    return folder / "bin" / "python"


def pip(python, *arguments, **options):
    return run_process([python, "-m", "pip", "install", *arguments], timeout=7200, PYTHONPATH=None, **options)


def train(python, folder, **variables):
    """Runs a copy of the demo, which fails unless the loss falls."""
    script = shutil.copy(ROOT / "examples" / "train_transformer.py", folder)
    return run_process(
        [python, script, "--steps=4"], cwd=folder, simulate="gfx906,gfx908", PYTHONPATH=None, **variables
    )


@pytest.fixture
def wheel():
    return next(ROOT.glob("target/wheel/*.whl"))


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13", "3.14"])
def test_the_wheel_trains_and_has_its_command(tmp_path, wheel, version):
    python = make_environment(tmp_path / "environment", version)
    pip(python, wheel, "optax")
    assert train(python, tmp_path).stdout.count("The loss went") == 2
    assert "Nothing is wrong" in run_process([python.with_name("pjrt-rocm"), "doctor"], PYTHONPATH=None).stdout


@pytest.mark.parametrize(("version", "theirs"), [("3.11", "jax-rocm7-plugin"), ("3.12", "jax-rocm10-plugin")])
def test_ours_is_chosen_over_amds_every_time_unless_it_is_switched_off(tmp_path, wheel, version, theirs):
    python = make_environment(tmp_path / "environment", version)
    pip(python, wheel, "optax", "scipy", theirs)
    assert train(python, tmp_path).stderr.count("PJRT_ROCM_DISABLE") == 1

    # With AMD's package present, JAX's own rules would lower these to AMD's custom calls.
    code = """if True:
        import jax, numpy as np, scipy.special
        x = np.array([[4, 1], [1, 3]], np.float32)
        np.testing.assert_allclose(jax.lax.lgamma(x), scipy.special.gammaln(x), atol=1e-5)
        np.testing.assert_allclose(jax.numpy.linalg.inv(x), np.linalg.inv(x), atol=1e-5)
        print(jax.devices()[0].client.platform_version)
    """
    run = lambda **variables: run_process([python, "-c", code], JAX_PLATFORMS=None, PYTHONPATH=None, **variables)  # noqa: E731
    assert all("pjrt-rocm" in run(PYTHONHASHSEED=seed).stdout for seed in range(6))
    assert "pjrt-rocm" not in run(PJRT_ROCM_DISABLE=1).stdout


def test_a_build_from_git_says_what_is_missing_and_otherwise_trains(tmp_path):
    python = make_environment(tmp_path / "environment", "3.11")
    source, shared = f"git+file://{ROOT}", {"CARGO_TARGET_DIR": ROOT / "target" / "from-git"}
    failure = pip(python, source, LLVM_CONFIG="/no/such/llvm-config", status=1, **shared)
    assert "llvm-22-dev" in failure.stdout + failure.stderr
    pip(python, source, "optax", **shared)
    assert train(python, tmp_path).stdout.count("The loss went") == 2
