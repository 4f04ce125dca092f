"""The one 64-bit scope, and the means to carry 64 bits in and out of it.

Every decision of the library is a `Kernel`: a jitted function that computes in 64 bits. With
`jax_enable_x64` off, JAX cuts any 64-bit array that crosses a user's `jit` to 32 bits. So 64-bit
values travel as *pairs* of uint32, and are whole only inside a kernel.

>>> from somatize_jax import x64
>>> @x64.kernel()
... def halve(pairs):
...     return x64.pack(x64.unpack(pairs) / 2)
>>> float(x64.from_pairs(halve(x64.to_pairs(0.1))))
0.05
"""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import Array, lax

from somatize_jax._jax import runtime

P = ParamSpec("P")
R = TypeVar("R")

Pairs = Array | np.ndarray
"""float64 values as `uint32[..., 2]`."""


class Kernel(Generic[P, R]):
    """A jitted function that computes in 64 bits, whatever the caller's settings are."""

    def __init__(
        self, function: Callable[P, R], static: tuple[str, ...], effort: runtime.Effort
    ) -> None:
        self._function, self._static, self._effort = function, static, effort
        self._jitted = self._jit()
        self._host_jitted: dict[runtime.Effort, Callable[..., R]] = {}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run where the caller runs, under any trace."""
        with jax.disable_jit(False):  # schemes take their traced form only across a `jit`
            return runtime.watched(lambda: self._jitted(*args, **kwargs), args, kwargs)

    def on_host(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run now, on the CPU, and give the answer's arrays as numpy's."""
        return self._on_host(self._effort, *args, **kwargs)

    def on_host_unoptimized(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """`on_host`, for so little work in all that optimising the code would not pay."""
        return self._on_host("least", *args, **kwargs)

    def _on_host(self, effort: runtime.Effort, /, *args: object, **kwargs: object) -> R:
        if effort not in self._host_jitted:
            self._host_jitted[effort] = self._jit(runtime.compiler_options(effort))
        return runtime.call(self._host_jitted[effort], args, kwargs)

    def _jit(self, options: runtime.Options | None = None) -> Callable[..., R]:
        @functools.wraps(self._function)
        def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
            runtime.before_compiling()
            with (
                jax.enable_x64(True),
                jax.numpy_dtype_promotion("standard"),
                jax.numpy_rank_promotion("allow"),
            ):
                return self._function(*args, **kwargs)

        return jax.jit(scoped, static_argnames=self._static, compiler_options=options)


def kernel(
    *static: str, effort: runtime.Effort = "small"
) -> Callable[[Callable[P, R]], Kernel[P, R]]:
    """Make a function a `Kernel`.

    Args:
        *static: The names of the arguments that fix a shape.
        effort: How the function is compiled for `on_host`.

    Returns:
        The decorator.
    """
    return lambda function: Kernel(function, static, effort)


def traced(*trees: object) -> bool:
    """Whether any value in `trees` is known only to a trace."""
    return any(runtime.is_tracer(leaf) for leaf in jax.tree.leaves(trees))


def to_pairs(values: npt.ArrayLike) -> np.ndarray:
    """On the host: floats `[...]` as `uint32[..., 2]`."""
    return np.asarray(values, np.float64, order="C")[..., None].view(np.uint32)


def from_pairs(pairs: Pairs) -> np.ndarray:
    """On the host: `uint32[..., 2]` as float64 `[...]`."""
    return np.asarray(pairs, order="C").view(np.float64)[..., 0]


def pack(values: Array) -> Array:
    """In a kernel: float64 `[...]` as `uint32[..., 2]`."""
    return lax.bitcast_convert_type(values, jnp.uint32)


def unpack(values: Any) -> Array:
    """In a kernel: pairs, or floats of any width, as float64."""
    values = jnp.asarray(values)
    if values.dtype == jnp.uint32:
        return lax.bitcast_convert_type(values, jnp.float64)
    return values.astype(jnp.float64)


def widest(kind: type) -> np.dtype:
    """The widest dtype of a kind (`float` or `int`) that the caller's x64 setting allows."""
    return jax.dtypes.canonicalize_dtype(kind)


@kernel("dtype")
def _narrow(pairs: Pairs, dtype: np.dtype) -> Array:
    return unpack(pairs).astype(dtype)


def narrow(pairs: Pairs, dtype: np.dtype) -> Array:
    """Pairs as an array of `dtype`, rounded once. As an int, NaN is 0."""
    if runtime.is_tracer(pairs):
        return _narrow(pairs, dtype)
    values = from_pairs(pairs)
    if dtype.kind != "f":
        values = np.nan_to_num(values)
    with np.errstate(over="ignore"):
        return jax.device_put(values.astype(dtype))
