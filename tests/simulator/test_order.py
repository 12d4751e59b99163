"""Other orders of workgroups and waves change the results of the kernels that depend on one, and of no others."""

import harness
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from simulator import clang
from simulator.hip import Hip, HipError

# Each wave draws a ticket, before a barrier and after it.
SOURCE = """
    #include "ids.h"
    __attribute__((reqd_work_group_size(320, 1, 1)))
    kernel void queue(global int *next, global int *tickets) {
      global int *own = tickets + 2 * ((GROUP_ID(y) * 3 + GROUP_ID(x)) * 5 + LOCAL_ID(x) / 64);
      for (int round = 0; round < 2; round++) {
        if (LOCAL_ID(x) % 64 == 0) own[round] = __atomic_fetch_add(next, 1, __ATOMIC_RELAXED);
        BARRIER();
      }
    }
"""


def tickets(order):
    """By workgroup, round and wave."""
    hip, drawn = Hip().start("gfx906", PJRT_ROCM_SIMULATOR_ORDER=order), np.full((21, 5, 2), -1, np.int32)
    hip.run(clang.compile_source(SOURCE, "gfx906"), "queue", (3, 7), 320, np.zeros(1, np.int32), drawn)
    return drawn.transpose(0, 2, 1)


def test_ascending_and_reversed():
    ascending = np.arange(210).reshape(21, 2, 5)
    np.testing.assert_array_equal(tickets(""), ascending)
    np.testing.assert_array_equal(tickets("ascending"), ascending)
    np.testing.assert_array_equal(tickets("reversed"), ascending[::-1, :, ::-1])


def test_a_seed_shuffles_workgroups_and_each_round_of_waves():
    drawn = tickets("shuffled:1")
    assert sorted(drawn.flat) == list(range(210))
    assert (drawn[:, 0].max(1) < drawn[:, 1].min(1)).all()
    assert len(set(np.diff(drawn.min((1, 2))) % 210)) > 5
    assert len({tuple(waves) for waves in drawn.reshape(-1, 5).argsort()}) > 10
    np.testing.assert_array_equal(tickets("shuffled:1"), drawn)
    assert (tickets("shuffled:2") != drawn).any()


@pytest.mark.parametrize("order", ["backwards", "shuffled", "shuffled:-1"])
def test_an_unknown_order_is_refused(order):
    with pytest.raises(HipError, match=r"PJRT_ROCM_SIMULATOR_ORDER=.* is not ascending, reversed or shuffled:SEED"):
        tickets(order)


def sample(x, indices):
    square = x[:48, :48] @ x[:48, :48].T + 48 * jnp.eye(48)
    return {
        "reductions": (x.sum(), x.sum(0), x.argmax(1), jax.nn.softmax(x)),
        "scan": jnp.cumsum(x.ravel()),
        "sorts": (jnp.argsort(indices), jax.lax.top_k(x.ravel(), 20)),
        "scatters": (x[0].at[indices].set(x.ravel()[:3000]), jnp.bincount(indices, length=200)),
        "product": x.astype(jnp.float16) @ x.T.astype(jnp.float16),
        "loop": jax.lax.fori_loop(0, 5, lambda _, v: jnp.tanh(square @ v / 100), x[:48, 0]),
        "linalg": (jnp.linalg.cholesky(square), jax.scipy.linalg.lu_factor(square), jnp.linalg.qr(square)),
    }


def sample_results(device):
    indices = np.random.default_rng(0).integers(0, 200, 3000, np.int32)
    return jax.tree.leaves(harness.run_on(device, sample, harness.random((150, 200)), indices))


@pytest.mark.skipif(not harness.IS_SIMULATED, reason="compares with simulated devices")
@pytest.mark.parametrize(("target", "order"), [("gfx942", "reversed"), ("gfx1100", "shuffled:7")])
def test_our_kernels_give_the_same_bits_in_any_order(target, order, tmp_path):
    code = """
        import sys, jax, numpy as np
        from simulator.test_order import sample_results
        np.savez(sys.argv[1], *sample_results(jax.devices()[0]))
    """
    path = tmp_path / "results.npz"
    harness.run_python(code, path, simulate=target, cwd=harness.ROOT / "tests", PJRT_ROCM_SIMULATOR_ORDER=order)
    with np.load(path) as reordered:
        for actual, expected in zip(reordered.values(), sample_results(harness.gpu(target)), strict=True):
            np.testing.assert_array_equal(actual, expected)
