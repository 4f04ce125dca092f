"""Linear algebra for the models. Everything here runs inside a kernel."""

import functools
from collections.abc import Callable

import jax
from jax import Array, lax

from somatize_jax._jax import runtime


def _one_at_a_time(function: Callable[..., Array]) -> Callable[..., Array]:
    """On a CPU, make `vmap` a loop.

    A batched LAPACK call waits on XLA's thread pool from inside it, so as many such calls at once
    as there are cores hang for good.
    """
    looped = jax.custom_batching.sequential_vmap(function)
    return functools.partial(runtime.by_platform, cpu=looped, default=function)


@_one_at_a_time
def cholesky(matrix: Array) -> Array:
    """The lower triangular `factor` for which `factor @ factor.T` is `matrix`."""
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


@_one_at_a_time
def whiten(factor: Array, sides: Array) -> Array:
    """`inverse(factor) @ sides`."""
    return lax.linalg.triangular_solve(factor, sides, left_side=True, lower=True)


@_one_at_a_time
def solve(factor: Array, sides: Array) -> Array:
    """`inverse(factor @ factor.T) @ sides`."""
    by_factor = functools.partial(lax.linalg.triangular_solve, factor, left_side=True, lower=True)
    return by_factor(by_factor(sides), transpose_a=True)
