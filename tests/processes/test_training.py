"""The transformer of the examples, trained by several processes and by one device."""

import importlib
import os
import pickle
import re
import signal
import sys

import jax
import numpy as np
import pytest
from harness import ROOT, assert_close, run_process
from processes.launch import free_address, launch, leave, run_commands

pytestmark = pytest.mark.once

STEPS = 2


def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        return importlib.import_module("sharded_training")


@pytest.fixture(scope="module")
def alone():
    state, losses = example().train(jax.devices()[:1], "data-parallel", STEPS)
    return jax.device_get(state[1]), losses


def train_and_lose_a_process(number, reference):
    moments, expected_losses = pickle.loads(reference.read_bytes())
    training = example()
    for strategy in ("data-parallel", "fully sharded"):
        state, losses = training.train(jax.devices(), strategy, STEPS)
        assert losses == pytest.approx(expected_losses, rel=1e-5)
        # Adam's moments are proportional to the gradients, while its steps magnify the rounding of tiny ones.
        for array, expected in zip(jax.tree.leaves(state[1]), jax.tree.leaves(moments), strict=True):
            for shard in array.addressable_shards:
                assert_close(shard.data, expected[shard.index])

    # The last process dies between the exchanges of one step.
    last = jax.process_count() - 1

    def die(x):
        if number == last:
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    def step(x):
        gathered = jax.lax.all_gather(x, "gpus", tiled=True)
        return jax.lax.psum(jax.pure_callback(die, jax.typeof(gathered), gathered), "gpus")

    weight = next(array for array in jax.tree.leaves(state[0]) if array.ndim == 2)
    mapped = jax.shard_map(step, mesh=weight.sharding.mesh, in_specs=jax.P("gpus"), out_specs=jax.P(), check_vma=False)
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"UNAVAILABLE: the connection to process {last} broke"):
        np.asarray(jax.jit(mapped)(weight))
    leave(number, range(1, last))


def test_four_processes_match_one_device_until_one_is_killed(alone, tmp_path):
    (tmp_path / "reference").write_bytes(pickle.dumps(alone))
    options = {"arguments": {"reference": tmp_path / "reference"}, "statuses": {3: -signal.SIGKILL}}
    launch(train_and_lose_a_process, ["gfx942"] * 4, **options, JAX_ENABLE_RECOVERABILITY=1)


def test_two_processes_run_the_example_as_its_slurm_script_starts_them(alone, tmp_path):
    """SLURM's commands are stand-ins, and `srun` only records what each task would run."""
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho 127.0.0.1; echo 127.0.0.2")
    (tmp_path / "srun").write_text(f"#!/bin/sh\nshift\nprintf '%s\\0' \"$@\" > {tmp_path}/task")
    for name in ("scontrol", "srun"):
        (tmp_path / name).chmod(0o755)
    path = f"{tmp_path}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    job = {"SLURM_JOB_NODELIST": "nodes", "SLURM_NTASKS": 2, "PORT": free_address().split(":")[1], "PATH": path}
    run_process(["bash", "examples/cluster_training.sbatch", f"--steps={STEPS}"], cwd=ROOT, **job)

    task = ["env", f"--chdir={ROOT}", *(tmp_path / "task").read_text().split("\0")[:-1]]
    each = {number: {"SLURM_PROCID": number, "SLURM_LOCALID": number} for number in range(2)}
    output = run_commands([task] * 2, ["gfx942,gfx1201"] * 2, job, each)[0]
    losses = " ".join(f"{loss:.3f}" for loss in alone[1])
    assert re.findall(r"^(data-parallel|fully sharded) .*loss (.*)", output, re.MULTILINE) == [
        ("data-parallel", losses),
        ("fully sharded", losses),
    ]
