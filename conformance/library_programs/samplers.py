"""A linear regression, sampled by NumPyro and by BlackJAX.

A chain is chaotic, so these are short and in f64: they must follow the CPU's draw by draw.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def observations() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((40, 3))
    return x, x @ [1.0, -2.0, 0.5] + 0.3 * rng.standard_normal(40)


def numpyro_nuts() -> object:
    import numpyro
    from numpyro import distributions, infer

    def regression(x: jax.Array, y: jax.Array) -> None:
        weights = numpyro.sample("weights", distributions.Normal(jnp.zeros(3), 1))
        noise = numpyro.sample("noise", distributions.HalfNormal(1))
        numpyro.sample("y", distributions.Normal(x @ weights, noise), obs=y)

    with jax.enable_x64(True):
        chain = infer.MCMC(infer.NUTS(regression, max_tree_depth=5), num_warmup=20, num_samples=10, progress_bar=False)
        chain.run(jax.random.key(0), *observations(), extra_fields=("num_steps",))
        return jax.device_get((chain.get_samples(), chain.get_extra_fields()))


def blackjax_nuts() -> object:
    """Adapts the step and the masses, and then runs two chains under `vmap`."""
    import blackjax

    x, y = observations()

    def log_density(weights: jax.Array) -> jax.Array:
        return -(jnp.sum(weights**2) + jnp.sum((x @ weights - y) ** 2) / 0.3**2) / 2

    with jax.enable_x64(True):
        adaptation = blackjax.window_adaptation(blackjax.nuts, log_density, max_num_doublings=5)
        (start, parameters), _ = adaptation.run(jax.random.key(0), jnp.zeros(3), num_steps=20)
        sampler = blackjax.nuts(log_density, **parameters)

        def draw(state: Any, key: jax.Array) -> tuple[Any, tuple[jax.Array, jax.Array]]:
            state, info = sampler.step(key, state)
            return state, (state.position, info.num_integration_steps)

        chains = jax.jit(jax.vmap(lambda keys: jax.lax.scan(draw, start, keys)[1]))
        return jax.device_get((parameters, chains(jax.random.split(jax.random.key(1), (2, 10)))))


PROGRAMS = (numpyro_nuts, blackjax_nuts)
