"""Small networks in Flax, Keras and Equinox, trained for a few steps."""

import os
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import jax
import numpy as np

STEPS = 3


def joined(parameters: Any) -> np.ndarray:
    """One vector, so that a parameter which stays near zero is held to the scale of the others."""
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(parameters)])


def train(
    apply: Callable[[Any, jax.Array], jax.Array], parameters: Any, inputs: np.ndarray, labels: np.ndarray
) -> object:
    """The losses of a few steps of Optax, and the parameters after them."""
    import optax

    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-2, eps=1e-3))

    @jax.jit
    def step(parameters: Any, state: Any, inputs: jax.Array, labels: jax.Array) -> tuple[Any, Any, jax.Array]:
        def loss(parameters: Any) -> jax.Array:
            return optax.softmax_cross_entropy_with_integer_labels(apply(parameters, inputs), labels).mean()

        value, gradient = jax.value_and_grad(loss)(parameters)
        updates, state = optimizer.update(gradient, state, parameters)
        return optax.apply_updates(parameters, updates), state, value

    state, losses = optimizer.init(parameters), []
    for _ in range(STEPS):
        parameters, state, value = step(parameters, state, inputs, labels)
        losses.append(value)
    return losses, joined(parameters)


def train_flax(model: Any, inputs: np.ndarray, labels: np.ndarray) -> object:
    return train(model.apply, jax.jit(model.init)(jax.random.key(0), inputs), inputs, labels)


def flax_cnn() -> object:
    import flax.linen as nn

    model = nn.Sequential(
        [
            nn.Conv(8, (3, 3)),
            nn.GroupNorm(2),
            nn.relu,
            partial(nn.max_pool, window_shape=(2, 2), strides=(2, 2)),
            nn.Conv(16, (3, 3), strides=2, feature_group_count=2),
            nn.relu,
            partial(nn.avg_pool, window_shape=(2, 2)),
            lambda x: x.reshape(len(x), -1),
            nn.Dense(10),
        ]
    )
    rng = np.random.default_rng(0)
    return train_flax(model, rng.standard_normal((4, 12, 12, 3), np.float32), rng.integers(0, 10, 4, np.int32))


def flax_transformer() -> object:
    import flax.linen as nn

    class Transformer(nn.Module):
        @nn.compact
        def __call__(self, tokens: jax.Array) -> jax.Array:
            embedding = nn.Embed(50, 32)
            x = embedding(tokens) + self.param("positions", nn.initializers.normal(), (tokens.shape[1], 32))
            for _ in range(2):
                x += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens))
                x += nn.Dense(32)(nn.gelu(nn.Dense(64)(nn.LayerNorm()(x))))
            return embedding.attend(nn.LayerNorm()(x))

    tokens = np.random.default_rng(0).integers(0, 50, (2, 13), np.int32)
    return train_flax(Transformer(), tokens[:, :-1], tokens[:, 1:])


def equinox_classifier() -> object:
    import equinox as eqx

    class Classifier(eqx.Module):
        convolution: Any
        attention: Any
        norm: Any
        cell: Any
        head: Any

        def __call__(self, signal: jax.Array) -> jax.Array:
            x = jax.nn.gelu(self.convolution(signal)).T
            x = jax.vmap(self.norm)(x + self.attention(x, x, x))
            state, _ = jax.lax.scan(lambda state, row: (self.cell(row, state), None), x[0], x[1:])
            return self.head(state)

    keys = jax.random.split(jax.random.key(0), 4)
    model = Classifier(
        convolution=eqx.nn.Conv1d(3, 16, 3, key=keys[0]),
        attention=eqx.nn.MultiheadAttention(2, 16, key=keys[1]),
        norm=eqx.nn.RMSNorm(16),
        cell=eqx.nn.GRUCell(16, 16, key=keys[2]),
        head=eqx.nn.MLP(16, 5, 24, 1, key=keys[3]),
    )
    parameters, structure = eqx.partition(model, eqx.is_array)

    def apply(parameters: Any, signals: jax.Array) -> jax.Array:
        return eqx.filter_vmap(eqx.combine(parameters, structure))(signals)

    rng = np.random.default_rng(0)
    return train(apply, parameters, rng.standard_normal((4, 3, 10), np.float32), rng.integers(0, 5, 4, np.int32))


def seeded_keras() -> ModuleType:
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    keras.utils.set_random_seed(0)
    return keras


def fit(keras: ModuleType, layers: list[Any], inputs: np.ndarray) -> object:
    """The losses of a few steps of `fit`, and the weights and predictions after them."""
    model = keras.Sequential(
        [keras.Input(inputs.shape[1:], dtype=inputs.dtype.name), *layers, keras.layers.Dense(5, "softmax")]
    )
    model.compile(keras.optimizers.Adam(1e-2, epsilon=1e-3), "sparse_categorical_crossentropy")
    labels = np.random.default_rng(1).integers(0, 5, len(inputs), np.int32)
    history = model.fit(inputs, labels, batch_size=len(inputs), epochs=STEPS, shuffle=False, verbose=0).history
    return np.array(history["loss"]), joined(model.get_weights()), model.predict(inputs, verbose=0)


def keras_dense() -> object:
    keras = seeded_keras()
    layers = [
        keras.layers.Dense(32, "relu"),
        keras.layers.Dropout(0.25),
        keras.layers.Dense(24, "gelu"),
        keras.layers.LayerNormalization(),
    ]
    return fit(keras, layers, np.random.default_rng(0).standard_normal((8, 20), np.float32))


def keras_convolutional() -> object:
    keras = seeded_keras()
    layers = [
        keras.layers.Conv2D(8, 3, padding="same", use_bias=False),
        keras.layers.BatchNormalization(),
        keras.layers.ReLU(),
        keras.layers.MaxPooling2D(),
        keras.layers.SeparableConv2D(12, 3, activation="silu"),
        keras.layers.Conv2DTranspose(6, 3, strides=2),
        keras.layers.GlobalAveragePooling2D(),
    ]
    return fit(keras, layers, np.random.default_rng(0).standard_normal((4, 12, 12, 3), np.float32))


def keras_recurrent() -> object:
    """On a GPU, Keras hands an LSTM without a mask to `jax.experimental.rnn`. On the CPU it runs its own loop."""
    keras = seeded_keras()
    layers = [
        keras.layers.Embedding(30, 8),
        keras.layers.LSTM(12, return_sequences=True),
        keras.layers.Bidirectional(keras.layers.LSTM(6, return_sequences=True)),
        keras.layers.GRU(10, return_sequences=True),
        keras.layers.SimpleRNN(8),
    ]
    return fit(keras, layers, np.random.default_rng(0).integers(0, 30, (4, 7), np.int32))


PROGRAMS = (flax_cnn, flax_transformer, equinox_classifier, keras_dense, keras_convolutional, keras_recurrent)
