import ctypes
import subprocess
from pathlib import Path

import jax
import pytest
from hip_kernel.rms_norm import hip_library


@pytest.fixture(scope="session")
def handlers_path(tmp_path_factory):
    """handlers.cpp, built against the headers of the installed jaxlib."""
    path = tmp_path_factory.mktemp("handlers") / "handlers.so"
    options = ["-std=c++17", "-shared", "-fPIC", "-w", "-isystem", jax.ffi.include_dir()]
    subprocess.run(["c++", *options, Path(__file__).with_name("handlers.cpp"), hip_library(), "-o", path], check=True)
    return str(path)


@pytest.fixture(scope="session")
def handlers(handlers_path):
    library = ctypes.CDLL(handlers_path)
    library.TakeJournal.restype = ctypes.c_char_p
    library.TallyId.restype = library.TallyInfo.restype = ctypes.c_void_p
    capsule = lambda name: jax.ffi.pycapsule(getattr(library, name))  # noqa: E731
    names = "CopyBytes Buffers Attributes InPlace Note ThroughScratch Later Fail Surroundings"
    for number, name in enumerate(names.split()):
        jax.ffi.register_ffi_target(name, capsule(name), platform=("ROCM", "rocm")[number % 2])
    jax.ffi.register_ffi_target("Legacy", capsule("Legacy"), platform="ROCM", api_version=0)
    stages = {stage.lower(): capsule(stage) for stage in ("Instantiate", "Prepare", "Initialize")}
    jax.ffi.register_ffi_target("Count", stages | {"execute": capsule("Count")}, platform="ROCM")
    parts = {"type_id": jax.ffi.pycapsule(library.TallyId()), "type_info": jax.ffi.pycapsule(library.TallyInfo())}
    jax.ffi.register_ffi_type("Tally", parts, platform="ROCM")
    return library


@pytest.fixture
def journal(handlers):
    """Takes what the handlers have written since it was last called."""
    handlers.TakeJournal()
    return lambda: handlers.TakeJournal().decode().strip()
