"""The `pjrt-rocm` command."""

import json
import sys

import jax
import ml_dtypes
import numpy as np
import pytest
from harness import IS_SIMULATED, ROOT, assert_close, random, run_process

pytestmark = pytest.mark.once

AFFINE = ROOT / "examples" / "affine.mlir"
X, W = random((2, 3)), random((3, 2))


def command(*arguments, **options):
    return run_process([sys.executable, "-m", "pjrt_rocm", *arguments], **options)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder. It holds `affine`, compiled with no GPU, and its arguments."""
    monkeypatch.chdir(tmp_path)
    command("compile", AFFINE, "--arch", "gfx908,gfx1100", "-o", "affine", simulate=None)
    np.save("x.npy", X)
    np.save("w.npy", np.asfortranarray(W).astype(">f4"))
    return tmp_path


def test_help_version_and_usage_errors():
    assert all(name in command("--help").stdout for name in ("doctor", "compile", "inspect", "run"))
    assert command("--version").stdout.startswith("pjrt-rocm 0.")
    assert "--arch" in command("compile", AFFINE, status=2).stderr
    assert "Usage" in command(status=2).stderr


def test_inspect_shows_targets_kernels_registers_and_assembly(folder):
    report = json.loads(command("inspect", "affine", "--json").stdout)
    assert (report["parameters"], report["has_source"]) == (["f32[2,3]", "f32[3,2]"], False)
    kernels = {target["target"]: target["kernels"][0] for target in report["targets"]}
    assert {name: kernel["wave_size"] for name, kernel in kernels.items()} == {"gfx908": 64, "gfx1100": 32}
    assert all(kernel["vgprs"] > 0 for kernel in kernels.values())
    assert "s_endpgm" in command("inspect", "affine").stdout
    summary = command("inspect", "affine", "--no-assembly").stdout
    assert "s_endpgm" not in summary
    assert all(target["schedule"] in summary for target in report["targets"])
    assert f"launch {kernels['gfx908']['name']}<<<" in summary


def test_the_text_of_each_stage_is_what_a_dump_holds(folder):
    compile = ["compile", AFFINE, "--arch", "gfx908,gfx1100"]
    command(*compile, "-o", "affine", simulate=None, PJRT_ROCM_DUMP="dump")
    command(*compile, "--emit", "text", "-o", "text", simulate=None)
    (dump,) = (folder / "dump").iterdir()
    dumped = {path.name: path.read_text() for path in dump.iterdir() if path.suffix not in (".mlir", ".hsaco", ".s")}
    assert {path.name: path.read_text() for path in (folder / "text").iterdir()} == dumped
    assert {"simplified.ir", "gfx908.schedule", "gfx1100.ll"} <= set(dumped)
    assert "cannot write" in command(*compile, "--emit", "text", "-o", "affine", status=1).stderr
    assert "standard output" in command(*compile, "--emit", "text", "-o", "-", status=1).stderr
    assert "--with-source" in command(*compile, "--emit", "text", "--with-source", "-o", "text", status=1).stderr


def test_a_device_with_no_code_is_skipped_and_the_others_run(folder):
    machine = "gfx906,gfx1100,gfx908"
    for choice in ([], ["--device", "2"]):
        process = command("run", "affine", "x.npy", "w.npy", *choice, "-o", "y.npz", simulate=machine)
        assert process.stderr.count("skipped") == 1
        assert_close(np.load("y.npz")["arr_0"], X @ W + 1)
    error = command("run", "affine", "x.npy", "w.npy", "--device", "0", simulate=machine, status=1).stderr
    assert all(words in error.splitlines()[-1] for words in ("AMD Radeon VII", "gfx906", "gfx908, gfx1100"))


def test_an_embedded_source_is_compiled_for_a_device_with_no_code(folder):
    command("compile", "-", "--arch", "gfx908", "--with-source", "-o", "affine", stdin=AFFINE.read_text())
    np.save("x.npy", np.zeros_like(X))
    assert command("run", "affine", "x.npy", "w.npy", simulate="gfx1201").stdout == "f32[2,2] = [1.0, 1.0, 1.0, 1.0]\n"


def test_commands_form_a_pipe(folder):
    # This text begins as a proto does, and has a control character.
    (folder / "odd.mlir").write_text("\n// \x1b[1m\n" + AFFINE.read_text())
    pipe = '"$0" -m pjrt_rocm compile odd.mlir --arch gfx942 -o - | "$0" -m pjrt_rocm run - x.npy w.npy -o - > y.npz'
    run_process(["bash", "-o", "pipefail", "-c", pipe, sys.executable])
    assert_close(np.load("y.npz")["arr_0"], X @ W + 1)


def test_an_hlo_proto_runs_on_scalars_empty_arrays_and_types_that_numpy_lacks(folder):
    arrays = [random(3, ml_dtypes.bfloat16), random((), np.int8), random((0, 2)), random((2, 1), np.complex64)]
    lowered = jax.jit(lambda *arrays: [-array for array in arrays]).lower(*arrays)
    (folder / "negate").write_bytes(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto())
    for index, array in enumerate(arrays):
        np.save(f"{index}.npy", array)
    command("compile", "negate", "--arch", "gfx942", "-o", "negate.bin")
    command("run", "negate.bin", "0.npy", "1.npy", "2.npy", "3.npy", "-o", "y.npz")
    results = np.load("y.npz").values()
    assert_close([y.view(x.dtype) for x, y in zip(arrays, results, strict=True)], [-array for array in arrays])


def test_bad_input_gets_one_clear_line(folder):
    (folder / "cut").write_bytes((folder / "affine").read_bytes()[:-9])
    (folder / "cut.npy").write_bytes((folder / "x.npy").read_bytes()[:-1])
    (folder / "typo.mlir").write_text("func.func @main() {\n  ?\n}")
    np.save("double.npy", X.astype(np.float64))
    for arguments, words in {
        "compile nothing --arch gfx908 -o y": "cannot read nothing",
        "compile typo.mlir --arch gfx908 -o y": "typo.mlir: syntax error at line 2, column 3",
        "compile typo.mlir --arch sm_90 -o y": "does not know the target `sm_90`",
        "compile affine --arch gfx908 -o y": "compiled already",
        "compile typo.mlir --arch gfx908 -o ./typo.mlir": "would overwrite",
        "inspect x.npy": "not a pjrt-rocm executable",
        "run cut": "truncated",
        "run affine x.npy": "takes 2 arrays (f32[2,3], f32[3,2])",
        "run affine w.npy x.npy": "w.npy: it holds float32 with the shape [3, 2], and the program takes f32[2,3]",
        "run affine double.npy w.npy": "it holds float64",
        "run affine cut.npy w.npy": "23 bytes of data",
        "run affine affine w.npy": "not a .npy file",
        "run affine x.npy w.npy --device 4": "no usable device 4",
        "run affine x.npy w.npy -o no/y": "cannot write no/y",
    }.items():
        (line,) = command(*arguments.split(), simulate="gfx908", status=1).stderr.splitlines()
        assert words in line
    assert not (folder / "y").exists()


def test_no_command_writes_over_one_of_its_inputs(folder):
    (folder / "p.mlir").write_text(AFFINE.read_text())
    (folder / "soft").symlink_to("x.npy")
    (folder / "hard").hardlink_to("p.mlir")
    (folder / "here").symlink_to(".")
    (folder / "gfx908.ll").symlink_to("p.mlir")
    (folder / "simplified.ir").write_text(AFFINE.read_text())
    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    for line in (
        "run affine x.npy w.npy -o affine",
        "run affine x.npy w.npy -o here/w.npy",
        "run affine x.npy w.npy -o soft",
        "run affine soft w.npy -o x.npy",
        "run - x.npy w.npy -o affine < affine",
        "run affine x.npy w.npy >> w.npy",
        "compile p.mlir --arch gfx908 -o hard",
        "compile - --arch gfx908 -o p.mlir < p.mlir",
        "compile p.mlir --arch gfx908 -o - 1<> p.mlir",
        "compile p.mlir --arch gfx908 --emit text -o here",
        "compile simplified.ir --arch gfx942 --emit text -o .",
        "inspect affine >> affine",
    ):
        process = run_process(["bash", "-c", f'"$0" -m pjrt_rocm {line}', sys.executable], simulate="gfx908", status=1)
        assert "would overwrite the input" in process.stderr
    assert {path: path.read_bytes() for path in folder.iterdir() if path.is_file()} == before


def test_a_dump_never_goes_into_the_folder_of_an_earlier_process_with_the_same_id(folder):
    script = """
        mkdir -p dump/$$-0000 && cp "$1" dump/$$-0000/imported.ir
        exec "$0" -m pjrt_rocm compile dump/$$-0000/imported.ir --arch gfx908 -o again
    """
    run_process(["bash", "-c", script, sys.executable, AFFINE], PJRT_ROCM_DUMP="dump")
    earlier, own = sorted((folder / "dump").iterdir())
    assert [path.read_text() for path in earlier.iterdir()] == [AFFINE.read_text()]
    assert (own / "imported.ir").exists()


def test_doctor_tests_each_kind_of_kernel_on_each_device():
    report = json.loads(command("doctor", "--json", simulate="gfx908,gfx1151@96GiB").stdout)
    assert (report["ok"], report["jax"], report["hip"]["simulated"]) == (True, jax.__version__, True)
    first, second = report["devices"]
    assert (first["name"], second["target"], second["memory_bytes"]) == ("AMD Instinct MI100", "gfx1151", 96 << 30)
    assert (first["compute_units"], second["compute_units"], report["jax_devices"]) == (120, 40, 2)
    assert [test["passed"] for test in first["self_test"] + second["self_test"]] == [True] * 34


def test_doctor_explains_what_hides_or_disguises_a_device():
    variables = {"HIP_VISIBLE_DEVICES": "0,1", "HSA_OVERRIDE_GFX_VERSION": "10.3.0"}
    text = command("doctor", "--no-self-test", simulate="gfx1399:unknown+,gfx906,gfx908", **variables).stdout
    assert "Device 1: AMD Radeon VII, gfx906" in text
    assert "MI100" not in text
    warnings = [line for line in text.splitlines() if line.startswith("Warning")]
    assert all(words in line for words, line in zip([*variables, "gfx1399"], warnings, strict=True))


def test_doctor_explains_an_old_jax(tmp_path):
    (tmp_path / "jax-0.9.1.dist-info").mkdir()
    (tmp_path / "jax-0.9.1.dist-info" / "METADATA").write_text("Name: jax\nVersion: 0.9.1\n")
    assert "jax 0.9.1 is too old" in command("doctor", "--no-self-test", cwd=tmp_path, status=1).stdout


def test_doctor_names_what_is_left_of_amds_plugin(tmp_path):
    (tmp_path / "jax_rocm7_pjrt-0.10.2.dist-info").mkdir()
    (tmp_path / "jax_rocm7_pjrt-0.10.2.dist-info" / "METADATA").write_text("Name: jax-rocm7-pjrt\nVersion: 0.10.2\n")
    assert "AMD's jax-rocm7-pjrt is installed too" in command("doctor", "--no-self-test", cwd=tmp_path).stdout


@pytest.mark.skipif(not IS_SIMULATED, reason="needs a machine with no GPU")
def test_doctor_explains_a_missing_library_and_driver():
    text = command("doctor", simulate=None, PJRT_ROCM_HIP_LIBRARY="/no/such.so", status=1).stdout
    assert all(words in text for words in ("HIP library: not found", "/no/such.so", "PJRT_ROCM_SIMULATE", "/dev/kfd"))


def test_bench_gives_each_time_beside_its_estimate():
    report = json.loads(command("bench", "--json", "--size", 32, "--device", 1, simulate="gfx906,gfx942").stdout)
    (device,) = report["devices"]
    measured = {each["name"]: each for each in device["measurements"]}
    assert (report["simulated"], device["index"]) == (True, 1)
    assert {"launch", "bandwidth", "gemm bf16"} <= set(measured)
    assert measured["attention bf16"]["kernels"][0].startswith("attention")
    assert all(each["microseconds"] > 0 and each["estimated_microseconds"] > 0 for each in measured.values())
    assert "say nothing of any GPU" in command("bench", "--size", 16).stdout
    assert "no usable device 5" in command("bench", "--device", 5, status=1).stderr


def test_doctor_tells_which_transports_between_processes_can_be_loaded():
    report = json.loads(command("doctor", "--json", "--no-self-test").stdout)
    assert report["rccl"] == {"usable": False, "detail": "RCCL does not run on simulated GPUs"}
    assert report["ucx"] == {"usable": True, "detail": "libucp.so.0"}
    text = command("doctor", "--no-self-test", PJRT_ROCM_RCCL_LIBRARY="/no/such.so").stdout
    assert "RCCL, for several processes: none: the library that PJRT_ROCM_RCCL_LIBRARY names" in text
