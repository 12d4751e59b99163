"""Collectives run beside kernels, as the schedule shows, and within the budget of memory."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import IS_SIMULATED, assert_close, random
from jax import P, lax
from jax.sharding import NamedSharding
from meshes import ALIKE, MIXED, check_sharded, mesh_of, place

from pjrt_rocm import simulator

pytestmark = pytest.mark.once

LAYERS = 4


@pytest.fixture
def schedule_of(tmp_path, monkeypatch):
    """Compiles for four gfx942. Gives the products, starts and ends of the schedule, and its bytes of temporaries."""

    def compile_(function, *arguments):
        mesh = mesh_of(ALIKE, x=4)
        with monkeypatch.context() as patch, jax.set_mesh(mesh):
            patch.setenv("PJRT_ROCM_DUMP", str(tmp_path))
            shapes = [
                [jax.ShapeDtypeStruct(shape, np.float32, sharding=NamedSharding(mesh, spec))] * count
                for count, shape, spec in arguments
            ]
            compiled = jax.jit(function).lower(*shapes).compile()
        [schedule] = tmp_path.glob("*/*.schedule")
        lines = re.findall(r"^(start #\d+ \w+|done #\d+|launch \w*dot_general)", schedule.read_text(), re.MULTILINE)
        steps = ["product" if line.startswith("launch") else line for line in lines]
        return steps, compiled.memory_analysis().temp_size_in_bytes

    return compile_


def forward(weights, x):
    for weight in weights:
        x = jnp.tanh(x @ weight)
    return x


def descend(weights, batch):
    gradients = jax.grad(lambda weights: forward(weights, batch[0]).sum())(weights)
    return [weight - 0.01 * gradient for weight, gradient in zip(weights, gradients, strict=True)]


def gather_and_apply(weights, batch):
    def local(weights, x):
        x = x.astype(jnp.bfloat16)
        for weight in weights:
            x = jnp.tanh(x @ lax.all_gather(weight.astype(jnp.bfloat16), "x", tiled=True))
        return x

    return jax.shard_map(local, in_specs=P("x"), out_specs=P("x"))(weights, batch[0])


def products_beside(steps, kind):
    """For each exchange of a kind that overlaps anything, how many products run between its start and its end."""
    starts = [(position, step.split()[1]) for position, step in enumerate(steps) if step.endswith(kind)]
    return [steps[position : steps.index(f"done {ticket}")].count("product") for position, ticket in starts]


def test_gradients_are_reduced_while_the_backward_pass_goes_on(schedule_of):
    steps, _ = schedule_of(descend, (LAYERS, (1024, 1024), P()), (1, (4096, 1024), P("x")))
    # The gradient of the first layer comes last, when no product is left.
    assert len([count for count in products_beside(steps, "all_reduce") if count > 0]) == LAYERS - 1


def test_weights_are_gathered_ahead_as_far_as_memory_allows(schedule_of):
    layers, width = 16, 4096
    steps, temporaries = schedule_of(gather_and_apply, (layers, (width, width), P("x")), (1, (4096, width), P("x")))
    beside = products_beside(steps, "all_gather")
    assert len([count for count in beside if count > 0]) == layers - 1
    # Without overlap, a layer holds its weight, whole and as a shard, and two batches.
    weight, batch = 2 * width * width, 2 * 1024 * width
    alone = 1.25 * weight + 2 * batch
    assert temporaries <= alone + (alone + layers * weight / 2 + 3 * batch) / 8


def test_no_weight_is_gathered_ahead_if_one_more_would_break_the_budget(schedule_of):
    steps, temporaries = schedule_of(gather_and_apply, (2, (8192, 8192), P("x")), (1, (64, 8192), P("x")))
    assert steps.count("product") >= 2
    assert not any(products_beside(steps, "all_gather"))
    assert temporaries < 2 * (2 * 8192 * 8192)


@pytest.mark.parametrize("targets", [ALIKE, MIXED], ids=["read", "copied"])
def test_overlapped_programs_give_the_same_results(targets):
    mesh = mesh_of(targets, x=4)
    weights, batch = [random((288, 288), seed=seed) / 17 for seed in range(3)], [random((16, 288))]
    check_sharded(mesh, descend, (weights, batch), ([P()] * 3, [P("x")]))

    def repeatedly(weights, batch):
        def layers(_, x):
            for weight in weights:
                x = jnp.tanh(x @ lax.all_gather(weight + x[0, 0] * 0, "x", tiled=True))
            return x

        return lax.fori_loop(0, 3, layers, batch[0])

    mapped = jax.shard_map(repeatedly, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    assert_close(jax.jit(mapped)(weights, batch), jax.jit(forward)(weights * 3, batch[0]))


@pytest.mark.skipif(not IS_SIMULATED, reason="needs the simulator")
def test_a_failure_as_an_exchange_starts_ends_the_run_and_the_next_works():
    mesh, x = mesh_of(ALIKE, x=4), random((4, 2**17))
    local = jax.shard_map(lambda x: (lax.psum(x, "x"), jnp.cumsum(x > 0, 1)), in_specs=P("x"), out_specs=(P(), P("x")))
    with jax.set_mesh(mesh):
        function, shares = jax.jit(local), place(mesh, x, P("x"))
        jax.block_until_ready(function(shares))
        for name in ("hipStreamWaitEvent", "hipEventRecord", "hipModuleLaunchKernel"):
            simulator.fail_next(name)
            with pytest.raises(ValueError, match=name):
                function(shares)
        assert_close(function(shares), (x.sum(0, keepdims=True), np.cumsum(x > 0, 1, np.int32)))
