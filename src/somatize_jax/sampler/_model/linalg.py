"""The one factorisation that the models need. Everything here runs inside a kernel.

On a CPU it is written in plain XLA operations, since `lax.linalg` calls LAPACK there. LAPACK's
threads spin while they wait for each other, which on a busy machine makes a proposal fifty times
slower, and a batch of such calls under `vmap` can hang.
"""

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax._jax import runtime
from somatize_jax._jax.arrays import dot

_BLOCK = 16


def cholesky(matrix: Array) -> tuple[Array, Array]:
    """The lower triangular `factor` for which `factor @ factor.T` is `matrix`, and its inverse.

    Both hold NaN if the matrix is not positive definite.
    """
    return runtime.by_platform(matrix, cpu=_by_elimination, default=_by_library)


def _by_library(matrix: Array) -> tuple[Array, Array]:
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return factor, lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)


def _by_elimination(matrix: Array) -> tuple[Array, Array]:
    """Gaussian elimination turns `[A, I]` into `[L.T, inverse(L)]`.

    Both halves are triangular, so they share one square: each column of `A` that is eliminated
    makes room for a column of the inverse. The rows go a block at a time, which leaves most of
    the work to matrix products.
    """
    size = len(matrix)
    block = min(size, _BLOCK)
    padded = size + -size % block
    column = jnp.arange(padded, dtype=jnp.int32)

    def eliminate_block(number: Array, square: Array) -> Array:
        start = number * block
        row = start + column[:block, None]

        def eliminate_row(offset: Array, panel: Array) -> Array:
            pivot = start + offset
            pivot_row = _slice(panel, offset, 1, axis=0)
            scale = lax.rsqrt(_slice(pivot_row, pivot, 1, axis=1))
            pivot_row = jnp.where(column == pivot, 1, pivot_row) * scale
            multiples = _slice(pivot_row, start, block, axis=1).T
            reduced = jnp.where(column == pivot, 0, panel) - multiples * pivot_row
            return jnp.where(row > pivot, reduced, jnp.where(row == pivot, pivot_row, panel))

        panel = _slice(square, start, block, axis=0)
        panel = lax.fori_loop(jnp.int32(0), jnp.int32(block), eliminate_row, panel)
        later = column >= start + block
        multiples = jnp.where(later, panel, 0).T
        update = dot(multiples, jnp.where(later | (column <= row), panel, 0))
        freed = later[:, None] & (column >= start) & ~later
        square = jnp.where(freed, 0, square) - update
        return lax.dynamic_update_slice_in_dim(square, panel, start, axis=0)

    square = jnp.eye(padded, dtype=matrix.dtype).at[:size, :size].set(matrix)
    # A model with few trials pads its covariance with rows of the identity, which need no work.
    is_padding = (square == jnp.eye(padded, dtype=matrix.dtype)).all(axis=1)
    blocks = jnp.where(is_padding, 0, column // block + 1).max()
    square = lax.fori_loop(jnp.int32(0), blocks, eliminate_block, square)
    square = square[:size, :size]
    return jnp.triu(square, 1).T + jnp.diag(1 / jnp.diag(square)), jnp.tril(square)


def _slice(array: Array, start: Array, size: int, axis: int) -> Array:
    return lax.dynamic_slice_in_dim(array, start, size, axis, allow_negative_indices=False)
