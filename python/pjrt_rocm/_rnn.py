"""The LSTM of `jax.experimental.rnn`, as loops that the compiler handles like any others.

The weights have the layout that the module documents, with the gates in the order input, forget, cell, output.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import rnn

_State = tuple[jax.Array, jax.Array]


def lstm(
    x: jax.Array,
    h_0: jax.Array,
    c_0: jax.Array,
    weights: jax.Array,
    seq_lengths: jax.Array,
    *,
    input_size: int,
    hidden_size: int,
    num_layers: int,
    dropout: float,
    bidirectional: bool,
    cudnn_allow_tf32: bool,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Computes `rnn.lstm`. Products are always in full precision, which `cudnn_allow_tf32` allows either way."""
    # Dropout comes between layers, so one layer has none.
    if dropout and num_layers > 1:
        raise NotImplementedError(
            "jax.experimental.rnn.lstm has no key to draw dropout from: call it for one layer at a time, and apply "
            "dropout between the calls"
        )
    sizes = input_size, hidden_size, num_layers, bidirectional
    directions = 2 if bidirectional else 1
    states = (num_layers * directions, x.shape[0], hidden_size)
    _expect("x", x, (*x.shape[:2], input_size))
    _expect("h_0", h_0, states)
    _expect("c_0", c_0, states)
    _expect("weights", weights, (rnn.get_num_params_in_lstm(*sizes),))
    _expect("seq_lengths", seq_lengths, (x.shape[0],))

    dtype = jnp.float64 if any(array.dtype == jnp.float64 for array in (x, h_0, c_0, weights)) else jnp.float32
    w_ih, w_hh, b_ih, b_hh = rnn.unpack_lstm_weights(weights.astype(dtype), *sizes)
    is_inside = jnp.arange(x.shape[1], dtype=seq_lengths.dtype)[:, None, None] < seq_lengths[None, :, None]
    # What follows the end of a sequence may be anything, and must not reach the gradients.
    sequence = jnp.where(is_inside, x.swapaxes(0, 1).astype(dtype), 0)
    finals = []
    for layer in range(num_layers):
        outputs = []
        for direction in range(directions):
            i = layer * directions + direction
            driven = jnp.matmul(sequence, w_ih[i].T, precision="highest") + (b_ih[i] + b_hh[i])[None, None]
            initial = h_0[i].astype(dtype), c_0[i].astype(dtype)
            final, output = _recur(initial, driven, w_hh[i], is_inside, reverse=direction == 1)
            finals.append(final)
            outputs.append(output)
        sequence = jnp.concatenate(outputs, axis=-1)
    h_n, c_n = map(jnp.stack, zip(*finals, strict=True))
    return sequence.swapaxes(0, 1).astype(x.dtype), h_n.astype(h_0.dtype), c_n.astype(c_0.dtype)


def lstm_gradients(
    dy: jax.Array,
    dh_n: jax.Array,
    dc_n: jax.Array,
    x: jax.Array,
    h_0: jax.Array,
    c_0: jax.Array,
    weights: jax.Array,
    y: jax.Array,
    reserve: jax.Array,
    seq_lengths: jax.Array,
    **params: Any,
) -> Any:
    """The gradients of `x`, `h_0`, `c_0` and `weights`. It runs the layers again, so it needs no `y` or `reserve`."""
    _, pull_back = jax.vjp(functools.partial(lstm, seq_lengths=seq_lengths, **params), x, h_0, c_0, weights)
    return pull_back((dy, dh_n, dc_n))


def _expect(name: str, array: jax.Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"jax.experimental.rnn.lstm needs `{name}` of shape {shape}, not {array.shape}")


def _recur(
    initial: _State, driven: jax.Array, w_hh: jax.Array, is_inside: jax.Array, *, reverse: bool
) -> tuple[_State, jax.Array]:
    """One direction of a layer, given the inputs' share of the gates. Outside its sequence, a state stands still."""

    def step(state: _State, given: tuple[jax.Array, jax.Array]) -> tuple[_State, jax.Array]:
        h, c = state
        drive, is_active = given
        i, f, g, o = jnp.split(drive + jnp.matmul(h, w_hh.T, precision="highest"), 4, axis=-1)
        new_c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        new_h = jax.nn.sigmoid(o) * jnp.tanh(new_c)
        return (jnp.where(is_active, new_h, h), jnp.where(is_active, new_c, c)), jnp.where(is_active, new_h, 0)

    return jax.lax.scan(step, initial, (driven, is_inside), reverse=reverse)
