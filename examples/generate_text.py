#!/usr/bin/env python3
"""Continues a text with GPT-2, written in Flax NNX, and a cache of keys and values.

It needs `pip install flax huggingface_hub safetensors 'tokenizers>=1'`. Nothing here is particular to pjrt-rocm:
it runs on JAX's first device, which `PJRT_ROCM_SIMULATE=gfx942` makes a simulated one.
"""

import argparse
import dataclasses
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from flax import nnx
from tokenizers import CompiledTokenizer, Tokenizer

MODEL = "distilbert/distilgpt2"
FILES = ("config.json", "model.safetensors", "tokenizer.json")

Cache = tuple[jax.Array, jax.Array]
"""A layer's keys and values, by position, head and feature."""


@dataclasses.dataclass(frozen=True)
class Config:
    """The fields of `config.json` that matter here."""

    vocab_size: int
    n_positions: int
    n_embd: int
    n_head: int
    n_layer: int
    layer_norm_epsilon: float
    eos_token_id: int


# The modules' attributes have the names that their weights have in the file.
class Attention(nnx.Module):
    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        self.c_attn = nnx.Linear(config.n_embd, 3 * config.n_embd, rngs=rngs)
        self.c_proj = nnx.Linear(config.n_embd, config.n_embd, rngs=rngs)

    def __call__(self, x: jax.Array, cache: Cache, positions: jax.Array) -> tuple[jax.Array, Cache]:
        keys, values = cache
        q, k, v = jnp.unstack(self.c_attn(x).reshape(len(x), 3, *keys.shape[1:]), axis=1)
        keys = jax.lax.dynamic_update_slice_in_dim(keys, k, positions[0], axis=0)
        values = jax.lax.dynamic_update_slice_in_dim(values, v, positions[0], axis=0)
        visible = jnp.arange(len(keys)) <= positions[:, None]
        mixed = jax.nn.dot_product_attention(q, keys, values, mask=visible)
        return self.c_proj(mixed.reshape(x.shape)), (keys, values)


class FeedForward(nnx.Module):
    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        self.c_fc = nnx.Linear(config.n_embd, 4 * config.n_embd, rngs=rngs)
        self.c_proj = nnx.Linear(4 * config.n_embd, config.n_embd, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.c_proj(jax.nn.gelu(self.c_fc(x)))


class Block(nnx.Module):
    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        self.ln_1 = nnx.LayerNorm(config.n_embd, epsilon=config.layer_norm_epsilon, rngs=rngs)
        self.attn = Attention(config, rngs)
        self.ln_2 = nnx.LayerNorm(config.n_embd, epsilon=config.layer_norm_epsilon, rngs=rngs)
        self.mlp = FeedForward(config, rngs)

    def __call__(self, x: jax.Array, cache: Cache, positions: jax.Array) -> tuple[jax.Array, Cache]:
        attended, cache = self.attn(self.ln_1(x), cache, positions)
        x += attended
        return x + self.mlp(self.ln_2(x)), cache


class Gpt2(nnx.Module):
    def __init__(self, config: Config, rngs: nnx.Rngs) -> None:
        self.config = config
        self.wte = nnx.Embed(config.vocab_size, config.n_embd, rngs=rngs)
        self.wpe = nnx.Embed(config.n_positions, config.n_embd, rngs=rngs)
        self.h = nnx.List([Block(config, rngs) for _ in range(config.n_layer)])
        self.ln_f = nnx.LayerNorm(config.n_embd, epsilon=config.layer_norm_epsilon, rngs=rngs)

    def empty_caches(self, length: int) -> list[Cache]:
        shape = (length, self.config.n_head, self.config.n_embd // self.config.n_head)
        return [(jnp.zeros(shape), jnp.zeros(shape)) for _ in self.h]

    def __call__(self, tokens: jax.Array, caches: list[Cache], start: jax.Array) -> tuple[jax.Array, list[Cache]]:
        """Reads tokens that begin at the position `start`, and gives the logits of the one after them."""
        positions = start + jnp.arange(len(tokens))
        x = self.wte(tokens) + self.wpe(positions)
        updated = []
        for block, cache in zip(self.h, caches, strict=True):
            x, cache = block(x, cache, positions)
            updated.append(cache)
        return self.wte.attend(self.ln_f(x[-1])), updated


def load(source: str) -> tuple[Gpt2, CompiledTokenizer]:
    """`source` is a folder that holds `FILES`, or else the name of a model on the Hugging Face Hub."""
    is_folder = Path(source).is_dir()
    paths = [Path(source, name) if is_folder else Path(huggingface_hub.hf_hub_download(source, name)) for name in FILES]
    settings = json.loads(paths[0].read_text())
    if settings.get("model_type") != "gpt2":
        raise ValueError(f"{source} is not a GPT-2 model")
    config = Config(**{field.name: settings[field.name] for field in dataclasses.fields(Config)})

    model = nnx.eval_shape(lambda: Gpt2(config, nnx.Rngs(0)))
    with safetensors.safe_open(paths[1], "numpy") as file:
        prefix = "transformer." if "transformer.wte.weight" in file.keys() else ""  # noqa: SIM118 (not a dict)
        for (*module, kind), parameter in nnx.to_flat_state(nnx.state(model)):
            name = ".".join([*map(str, module), "bias" if kind == "bias" else "weight"])
            parameter.set_value(jnp.asarray(file.get_tensor(prefix + name), np.float32))
    return model, Tokenizer.from_file(paths[2]).compile()


@jax.jit(donate_argnames="caches")
def predict(
    model: Gpt2, tokens: jax.Array, caches: list[Cache], start: jax.Array
) -> tuple[jax.Array, jax.Array, list[Cache]]:
    logits, caches = model(tokens, caches, start)
    return jnp.argmax(logits), logits, caches


def generate(model: Gpt2, prompt: Sequence[int], count: int) -> Iterator[tuple[int, jax.Array]]:
    """Yields the likeliest next token and its logits, up to `count` times.

    Two programs are compiled: one reads the whole prompt, and the other one token.
    """
    if not prompt or count < 1 or len(prompt) + count > model.config.n_positions:
        raise ValueError(
            f"the prompt and the new text take 1 token or more each, and {model.config.n_positions} at most"
        )
    caches = model.empty_caches(len(prompt) + count)
    unread = list(prompt)
    start = 0
    for _ in range(count):
        token, logits, caches = predict(model, np.array(unread, np.int32), caches, np.int32(start))
        if int(token) == model.config.eos_token_id:
            return
        yield int(token), logits
        start += len(unread)
        unread = [int(token)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=8, help="how many to add")
    parser.add_argument("--model", default=MODEL, help=f"a name on the Hub, or a folder with {', '.join(FILES)}")
    options = parser.parse_args()
    print(f"Running {options.model} on {jax.devices()[0].device_kind}.", flush=True)
    try:
        model, tokenizer = load(options.model)
        prompt = tokenizer.encode(options.prompt).ids
        start = time.perf_counter()
        tokens = [token for token, _ in generate(model, prompt, options.tokens)]
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(tokenizer.decode([*prompt, *tokens]))
    print(f"{len(tokens)} tokens took {time.perf_counter() - start:.1f} s, with their compiles.")


if __name__ == "__main__":
    main()
