"""Chooses the devices that the tests run on: the machine's GPUs or, where it has none, simulated ones."""

import os

import pypjrt
import pytest

import pjrt_rocm

pytest.register_assert_rewrite("harness")

# One of each family, and three more gfx942 for meshes of like devices.
SIMULATED = "gfx942,gfx906,gfx908,gfx1100,gfx900,gfx90a,gfx950,gfx1010,gfx1030,gfx1151,gfx1201,gfx942,gfx942,gfx942"

if not os.environ.get("PJRT_ROCM_SIMULATE") and not pjrt_rocm.has_gpu():
    os.environ["PJRT_ROCM_SIMULATE"] = SIMULATED
if os.environ.get("PJRT_ROCM_SIMULATE"):
    # The sanitizer knows only HIP's allocations, so each buffer gets one of its own.
    os.environ.setdefault("XLA_PYTHON_CLIENT_ALLOCATOR", "platform")
os.environ.setdefault("PJRT_ROCM_SANITIZE", "strict")
os.environ.setdefault("PJRT_ROCM_VERIFY", "1")
os.environ["JAX_PLATFORMS"] = "rocm,cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "8"


@pytest.fixture
def device(request):
    """The first GPU or, under `@harness.on(...)`, each that it names. It is JAX's default device meanwhile."""
    import harness
    import jax

    chosen = harness.gpu(getattr(request, "param", None))
    with jax.default_device(chosen):
        yield chosen


@pytest.fixture
def x64():
    import jax

    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def plugin():
    return pypjrt.Plugin(pjrt_rocm.library_path())


@pytest.fixture
def client(plugin):
    """Of pypjrt, a frontend that knows nothing of JAX."""
    with pypjrt.Client.create(plugin) as client:
        yield client
