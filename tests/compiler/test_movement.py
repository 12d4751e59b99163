"""Operations that move elements. The sanitizer fails any read out of range, even one whose value is dropped."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import WAVE_SIZES, check, on, random
from jax import lax

PROGRAMS = {
    "pad of concatenation": lambda x: lax.pad(jnp.concatenate([x, -x[:, :3]], 1), 9, [(2, -1, 1), (-3, 5, 2)]),
    "concatenation of pads": lambda x: jnp.concatenate([jnp.pad(x, ((0, 4), (0, 0))), x[::2]], 0).T,
    "many parts": lambda x: jnp.concatenate([x[:, :n] * n for n in range(20)], 1),
    "strided reverse": lambda x: x[::-3, 1::2].reshape(-1)[::-1],
    "roll": lambda x: jnp.roll(x, (5, -3), (0, 1)),
    "gather of a pad": lambda x: jnp.pad(x, 2)[x[:, 0] * 3, x[:, 1]],
    "gather out of range": lambda x: jnp.take(x, x[0] * 1000, axis=0, mode="clip"),
    "one update a row": lambda x: jax.vmap(lambda row, i: row.at[i].add(50, mode="drop"))(x, x[:, 0] * 4),
    "sum of one update a row": lambda x: jax.vmap(
        lambda row, i: (-jnp.zeros_like(row).at[i].add(row[1], mode="drop")).sum()
    )(x, x[:, 0] * 20),
    "one window": lambda x: x.at[x[0, 0] + 30, 2:5].set(x[1, :3], mode="drop"),
    "bits": lambda x: lax.bitcast_convert_type(lax.bitcast_convert_type(x, np.uint8)[..., 1:3], np.int16),
}

TRANSPOSES = [
    ((35, 67), (1, 0)),
    ((4, 40, 24), (2, 0, 1)),
    ((3, 700), (1, 0)),
    ((2, 171, 67), (0, 2, 1)),
    ((326, 53), (1, 0)),
]


@pytest.mark.parametrize("shape", [(7, 19), (132, 129)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_movement(name, shape):
    check(PROGRAMS[name], random(shape, np.int32))


@pytest.mark.parametrize("start", [np.int32(-5), np.int32(17), np.uint8(250), np.int64(1 << 40), np.uint64(1 << 63)])
@pytest.mark.parametrize("length", [300, 9000])
def test_dynamic_starts_are_clamped(start, length, x64):
    def shift(x, start):
        part = lax.dynamic_slice_p.bind(x, start, slice_sizes=(100,))
        return lax.dynamic_update_slice_p.bind(x, part[::-1], start)

    x = random(length)
    first = min(max(int(start), 0), length - 100)
    expected = np.concatenate([x[:first], x[first : first + 100][::-1], x[first + 100 :]])
    np.testing.assert_array_equal(jax.jit(shift)(x, start), expected)


@pytest.mark.parametrize("dtype", [jnp.int8, jnp.bfloat16, np.complex64])
@pytest.mark.parametrize(("shape", "order"), TRANSPOSES)
def test_transposes(dtype, shape, order):
    check(lambda x: x.transpose(order), random(shape, dtype))


@on(*WAVE_SIZES)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 131, 195), jnp.bfloat16), ((1, 192, 129), np.float32), ((1, 129, 130), np.bool_), ((3, 700, 3), np.uint8)],
)
def test_transposes_of_odd_extents(device, shape, dtype):
    check(lambda x: x.transpose(0, 2, 1), random(shape, dtype), tolerance=0)
    check(lambda x: (x + 0.5).astype(np.float16).mT, random(shape, dtype).mT, tolerance=0)
