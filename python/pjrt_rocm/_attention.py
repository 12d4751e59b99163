"""What `jax.nn.dot_product_attention` asks of cuDNN, in plain operations, which our compiler fuses like any others."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def as_cudnn(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    bias: jax.Array | None,
    mask: jax.Array | None,
    query_lengths: jax.Array | None,
    key_lengths: jax.Array | None,
    *,
    scale: float,
    mask_type: Any,
    sliding_window_length: int | None,
    return_residual: bool,
) -> Any:
    """cuDNN's window counts the query's own position, and its residual has the heads before the queries."""
    attention: Callable[..., Any] = jax.nn.dot_product_attention
    result = attention(
        query,
        key,
        value,
        bias,
        mask,
        scale=scale,
        is_causal="CAUSAL" in mask_type.name,
        query_seq_lengths=query_lengths,
        key_value_seq_lengths=key_lengths,
        local_window_size=None if sliding_window_length is None else (sliding_window_length - 1, 0),
        implementation="xla",
        return_residual=return_residual,
    )
    return (result[0], jnp.swapaxes(result[1], 1, 2)) if return_residual else result
