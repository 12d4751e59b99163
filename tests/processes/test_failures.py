"""What the other processes see when one fails: an error that names it, and never a hang or a wrong value."""

import os
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import Mesh, NamedSharding
from processes.launch import launch, leave, meet, rccl_calls, transport

pytestmark = pytest.mark.once

PAIR = ["gfx942"] * 2
THREE = ["gfx942"] * 3
EACH_TRANSPORT = pytest.mark.parametrize("name", ["ucx", "rccl"])
# Without this, jaxlib ends every process once it learns that one has died.
SURVIVE = {"JAX_ENABLE_RECOVERABILITY": "1"}


def failure(pattern):
    return pytest.raises((RuntimeError, ValueError), match=pattern)


def program(body, devices=None):
    """`body` on a row of ones in each process, compiled, and that array."""
    sharding = NamedSharding(Mesh(devices or jax.devices(), "x"), P("x"))
    ones = jax.make_array_from_callback((sharding.num_devices, 1000), sharding, lambda _: np.ones((1, 1000), "f"))
    mapped = jax.shard_map(body, mesh=sharding.mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False)
    return jax.jit(mapped).lower(ones).compile(), ones


def total(x):
    return lax.psum(x, "x")


def first(array):
    return np.asarray(array.addressable_data(0))[0, 0]


def start(number, patterns):
    if patterns[number]:
        with failure(patterns[number]):
            jax.devices()


def test_a_process_that_fails_to_start():
    patterns = ["UNAVAILABLE: process 1 failed to start: .*no AMD GPU can be used", "no AMD GPU can be used"]
    launch(start, ["gfx942", "gfx942:broken+", "gfx942"], arguments={"patterns": [*patterns, patterns[0]]})


def test_a_process_that_never_starts():
    patterns = [r"process 1 did not start within 1s \(PJRT_ROCM_COLLECTIVE_TIMEOUT\)", None]
    launch(start, PAIR, arguments={"patterns": patterns}, PJRT_ROCM_COLLECTIVE_TIMEOUT=1)


def test_bad_settings():
    patterns = ["PJRT_ROCM_TRANSPORT is `mpi`, not rccl or ucx", "TIMEOUT is `-1`, not a number of seconds above 0"]
    each = {0: {"PJRT_ROCM_TRANSPORT": "mpi"}, 1: {"PJRT_ROCM_COLLECTIVE_TIMEOUT": -1}}
    launch(start, PAIR, arguments={"patterns": patterns}, each=each)


def test_another_version_of_the_plugin():
    """The deterministic mode is a part of the version, since it changes the code."""
    patterns = [r"process 1 has pjrt-rocm \S+ \(deterministic\), and process 0 has", "process 0 has pjrt-rocm [^ ]+,"]
    launch(start, PAIR, arguments={"patterns": patterns}, each={1: {"PJRT_ROCM_DETERMINISTIC": 1}})


def run_without_a_transport(number, pattern):
    double, ones = program(lambda x: 2 * x)
    for _ in range(2):
        with failure(pattern):
            program(total)[0](ones)
    assert first(double(ones)) == 2


def test_with_neither_library_the_error_says_what_to_install(tmp_path):
    (tmp_path / "libucp.so.0").write_text("")
    pattern = "FAILED_PRECONDITION.*Install RCCL.*libucx0.*UCX: in process 1, .*libucp.so.0"
    launch(run_without_a_transport, PAIR, arguments={"pattern": pattern}, each={1: {"LD_LIBRARY_PATH": tmp_path}})


def test_a_forced_transport_has_no_fallback(tmp_path):
    each = {0: transport("rccl", tmp_path), 1: {"PJRT_ROCM_TRANSPORT": "rccl", "PJRT_ROCM_RCCL_LIBRARY": "/none.so"}}
    pattern = "PJRT_ROCM_TRANSPORT is rccl.*in process 1, the library that PJRT_ROCM_RCCL_LIBRARY names"
    launch(run_without_a_transport, PAIR, arguments={"pattern": pattern}, each=each)


def disagree(number):
    def scaled(x):
        return lax.psum(x * (3 if number == 2 else 2), "x")

    def largest(x):
        return lax.pmax(x, "x")

    add, ones = program(total)
    with failure(["process 2 runs jit_largest where", "process 0 runs jit_total where"][number == 2]):
        program(largest if number == 2 else total)[0](ones)
    with failure(f"process {0 if number == 2 else 2} runs another jit_scaled"):
        program(scaled)[0](ones)
    too_long = jax.jit(lambda x: jnp.sort(jnp.tile(total(x), 2**12))[:, :1000])
    with failure("Out of memory" if number == 1 else "process 1 cannot run jit_.*Out of memory"):
        program(too_long)[0](ones)
    # None of that has moved an array, so the processes can go on.
    assert first(add(ones)) == 3

    def refuse(x):
        if number == 1:
            raise KeyError("no such batch")
        return x

    def halting(x):
        return total(jax.pure_callback(refuse, jax.typeof(x), total(x)))

    with failure("no such batch" if number == 1 else "(?s)process 1 failed in jit_halting: .*no such batch"):
        first(program(halting)[0](ones))
    with failure("(?s)process 1 failed in jit_halting.*No more programs can run"):
        add(ones)
    leave(number, [1, 2])


@EACH_TRANSPORT
def test_other_programs_a_refusal_and_an_exception_in_one_process(name, tmp_path):
    launch(disagree, ["gfx942", "gfx942@8MiB", "gfx942"], **transport(name, tmp_path))


def die_in_a_step(number, pattern):
    def maybe_die(x):
        if number == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    def step(x):
        return total(jax.pure_callback(maybe_die, jax.typeof(x), total(x)))

    function, ones = program(step)
    with failure(pattern):
        first(function(ones))
    add, ones = program(total, jax.devices()[:2])
    assert first(add(ones)) == 2
    leave(number, [1])


def test_the_frontends_word_of_a_death_ends_a_wait_in_rccl(tmp_path):
    options = {"arguments": {"pattern": "process 2 has died"}, "statuses": {2: -signal.SIGKILL}, "heartbeat": 6}
    launch(die_in_a_step, THREE, **options, **SURVIVE, **transport("rccl", tmp_path))
    assert "ncclCommAbort" in rccl_calls(tmp_path)


def stay_away(number):
    def step(x):
        return total(jax.pure_callback(lambda x: (number == 1 and meet("over")) or x, jax.typeof(x), total(x)))

    meet("imported")
    function, ones = program(step)
    meet("compiled")
    with failure(r"process [02] waited 5s \(PJRT_ROCM_COLLECTIVE_TIMEOUT\) in jit_step; process 1 did not answer"):
        first(function(ones))
    if number != 1:
        meet("over")
    leave(number, [1, 2])


@EACH_TRANSPORT
def test_a_process_that_stops_in_a_step_is_named_after_the_time_limit(name, tmp_path):
    launch(stay_away, THREE, PJRT_ROCM_COLLECTIVE_TIMEOUT=5, **transport(name, tmp_path))
