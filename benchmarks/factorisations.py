"""Dense linear algebra at further sizes, in further types, and through further functions than `models.py` has."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from workloads import Workload, normal, positive_definite

WORKLOADS: workloads.Suite = {}


def add(group: str, name: str, function: Callable[..., Any], make: Callable[..., Any], *shape: int) -> None:
    """At the small size, a workload has two matrices at most, whose sides are just beyond LDS."""

    def build(full: bool) -> Workload:
        small = (*(min(count, 2) for count in shape[:-2]), *(min(side, 140) for side in shape[-2:]))
        return function, (make(*(shape if full else small)),)

    WORKLOADS[name] = group, build


def double(*shape: int) -> np.ndarray:
    return positive_definite(*shape).astype(np.float64)


def hermitian(*shape: int) -> np.ndarray:
    a = normal(*shape) * shape[-1] ** -0.5 / 4
    return (positive_definite(*shape) + 1j * (a - a.swapaxes(-1, -2))).astype(np.complex64)


def inverse_root(a: jax.Array) -> jax.Array:
    """As in Shampoo."""
    values, vectors = jnp.linalg.eigh(a)
    return jnp.matmul(vectors * values[..., None, :] ** -0.25, vectors.mT.conj(), precision="highest")


def polar_factor(a: jax.Array) -> jax.Array:
    u, _, vh = jnp.linalg.svd(a, full_matrices=False)
    return jnp.matmul(u, vh, precision="highest")


def unsigned_qr(a: jax.Array) -> list[jax.Array]:
    return [jnp.abs(factor) for factor in jnp.linalg.qr(a)]


def least_squares(a: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return jnp.linalg.lstsq(a, jnp.sin(a[:, :4]))[0]


def log_determinant(a: jax.Array) -> jax.Array:
    return jnp.linalg.slogdet(a)[1]


cholesky = partial(add, "cholesky")
cholesky("cholesky_500", jnp.linalg.cholesky, positive_definite, 500, 500)
cholesky("upper_cholesky_4001", jax.scipy.linalg.cholesky, positive_definite, 4001, 4001)
cholesky("cholesky_2048_complex", jnp.linalg.cholesky, hermitian, 2048, 2048)
cholesky("cholesky_64_of_512", jnp.linalg.cholesky, positive_definite, 64, 512, 512)

lu = partial(add, "lu")
lu("inverse_1000", jnp.linalg.inv, positive_definite, 1000, 1000)
lu("inverse_4096_f64", jnp.linalg.inv, double, 4096, 4096)
lu("inverse_1500_complex", jnp.linalg.inv, hermitian, 1500, 1500)
lu("inverse_100_of_256", jnp.linalg.inv, positive_definite, 100, 256, 256)
lu("determinant_6000", log_determinant, positive_definite, 6000, 6000)

qr = partial(add, "qr")
qr("qr_2048", unsigned_qr, normal, 2048, 2048)
qr("qr_1000_f64", unsigned_qr, double, 1000, 1000)
qr("qr_million_by_32", unsigned_qr, normal, 1_000_000, 32)
qr("qr_32_of_512_by_256", unsigned_qr, normal, 32, 512, 256)

eigh = partial(add, "eigh")
eigh("inverse_root_300", inverse_root, positive_definite, 300, 300)
eigh("inverse_root_3000_f64", inverse_root, double, 3000, 3000)
eigh("inverse_root_1024_complex", inverse_root, hermitian, 1024, 1024)
eigh("inverse_root_24_of_512", inverse_root, positive_definite, 24, 512, 512)
eigh("inverse_root_256_of_128", inverse_root, positive_definite, 256, 128, 128)
eigh("eigenvalues_4096", jnp.linalg.eigvalsh, positive_definite, 4096, 4096)

svd = partial(add, "svd")
svd("polar_factor_256", polar_factor, positive_definite, 256, 256)
svd("polar_factor_8_of_768_by_256", polar_factor, normal, 8, 768, 256)
svd("singular_values_2000_f64", jnp.linalg.svdvals, double, 2000, 2000)
svd("least_squares_8000_by_500", least_squares, normal, 8000, 500)
