"""The examples, run as a user would run them."""

import re
import shutil
import sys

import pytest
from harness import ROOT, run_process

import pjrt_rocm

EXAMPLES = ROOT / "examples"
AFFINE_ON_BOTH = "AMD Radeon VII: [11.0, 14.0, 29.0, 41.0]\nAMD Instinct MI100: [11.0, 14.0, 29.0, 41.0]\n"


def test_the_transformer_learns_on_each_gpu_or_says_that_it_simulates():
    command = [sys.executable, EXAMPLES / "train_transformer.py", "--steps=4"]
    text = run_process(command, simulate=None, JAX_PLATFORMS=None).stdout
    assert ("simulating gfx906,gfx908" in text) == (not pjrt_rocm.has_gpu())
    losses = re.findall(r"went from (\S+) to (\S+)\.$", text, re.MULTILINE)
    assert len(losses) == text.count("Training on") > 0
    # The CPU backend's losses.
    assert all((float(first), float(last)) == pytest.approx((4.446, 3.585), abs=0.002) for first, last in losses)


def test_the_hip_kernel_and_its_gradient_agree_with_jax_on_each_gpu():
    text = run_process([sys.executable, EXAMPLES / "hip_kernel" / "rms_norm.py"], simulate="gfx942,gfx1201").stdout
    lines = re.findall(r"^(\w+): the values are off by (\S+), and the gradients by (\S+)$", text, re.MULTILINE)
    assert [target for target, *_ in lines] == ["gfx942", "gfx1201"]
    assert all(float(error) < 2e-6 for _, *errors in lines for error in errors)


@pytest.mark.once
def test_the_pypjrt_client():
    process = run_process([sys.executable, EXAMPLES / "pypjrt_client.py"], simulate="gfx906,gfx908")
    assert (process.stdout, process.stderr.count("error")) == (AFFINE_ON_BOTH, 0)


@pytest.mark.once
@pytest.mark.skipif(not shutil.which("protoc"), reason="the pjrt crate needs protoc and libclang to build")
def test_the_rust_client_which_speaks_api_0_54():
    command = ["cargo", "run", "--quiet", "--locked", "--", pjrt_rocm.library_path()]
    process = run_process(command, cwd=EXAMPLES / "rust_client", simulate="gfx906,gfx908", timeout=800)
    assert process.stdout == AFFINE_ON_BOTH
