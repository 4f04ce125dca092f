"""The one 64-bit scope, and the means to carry 64 bits in and out of it.

With `jax_enable_x64` off, JAX cuts any 64-bit array that crosses a user's `jit` to 32 bits. So
64-bit values travel as pairs of uint32, and are whole only inside a `Kernel`.
"""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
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
        @functools.wraps(function)
        def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
            with (
                jax.enable_x64(True),
                jax.numpy_dtype_promotion("standard"),
                jax.numpy_rank_promotion("allow"),
            ):
                return function(*args, **kwargs)

        self._effort = effort
        self._jitted = jax.jit(scoped, static_argnames=static)
        self._with_effort = functools.cache(
            lambda effort: jax.jit(
                scoped, static_argnames=static, compiler_options=runtime.compiler_options(effort)
            )
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run where the caller runs, under any trace."""
        with jax.disable_jit(False):  # schemes take their traced form only across a `jit`
            return self._jitted(*args, **kwargs)

    def on_host(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run now, on the CPU, and give the answer's arrays as numpy's."""
        return self._now(self._effort, args, kwargs)

    def on_host_unoptimized(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """`on_host`, for so little work in all that optimising the code would not pay."""
        return self._now("least", args, kwargs)

    def _now(self, effort: runtime.Effort, args: Any, kwargs: Any) -> R:
        answer = runtime.call(self._with_effort(effort), args, kwargs)
        return np.asarray(answer) if hasattr(answer, "dtype") else jax.tree.map(np.asarray, answer)  # type: ignore[return-value]


def kernel(
    *static: str, effort: runtime.Effort = "quick"
) -> Callable[[Callable[P, R]], Kernel[P, R]]:
    """Make a function a `Kernel`. `static` names the arguments that fix a shape."""
    return lambda function: Kernel(function, static, effort)


def bound(
    kernel: Kernel[..., Any], *fixed: Any, like: np.ndarray, effort: runtime.Effort
) -> Callable[[np.ndarray], Any]:
    """A kernel on the CPU with all but its last argument given, which halves the cost of a call."""
    leaves, structure = jax.tree.flatten(fixed)
    shapes = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (*leaves, like))
    call = functools.partial(_compiled(kernel, structure, shapes, effort), *leaves)
    return lambda last: runtime.call(call, (last,), {}) if runtime.eager() else call(last)


@functools.lru_cache(256)
def _compiled(kernel: Kernel[..., Any], fixed: Any, shapes: Any, effort: runtime.Effort) -> Any:
    """Compiled code is tied to its device and ignores any trace, so it needs no scope to call."""
    flat = jax.jit(lambda *leaves: kernel(*fixed.unflatten(leaves[:-1]), leaves[-1]))
    options = runtime.compiler_options(effort)
    with runtime.scope():
        return flat.lower(*shapes).compile(options)


def traced(*trees: Any) -> bool:
    """Whether any value in `trees` is known only to a trace."""
    return any(runtime.is_tracer(leaf) for leaf in jax.tree.leaves(trees))


def to_pairs(values: Any) -> np.ndarray:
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
    with np.errstate(over="ignore"):
        return jax.device_put(
            (values if dtype.kind == "f" else np.nan_to_num(values)).astype(dtype)
        )
