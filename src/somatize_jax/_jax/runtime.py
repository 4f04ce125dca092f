"""The CPU on which shells run their kernels."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeGuard

import jax
from jax import lax
from jaxlib import xla_client

_CONFIG: Any = jax.config


@functools.cache
def device() -> Any:
    """A CPU device of our own, made on first use. None of its arrays is handed to a user.

    JAX's own hands each call to another thread, which takes longer than most decisions do. Asking
    for it also starts every other backend, and so takes a GPU's memory from a torch loop.
    """
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return client.local_devices()[0]


@contextlib.contextmanager
def scope() -> Iterator[None]:
    """Run now and on the device, whatever trace, mesh or `disable_jit` the caller is in."""
    with (
        jax.default_device(device()),
        jax.core.eval_context(),
        jax.disable_jit(False),
        jax.set_mesh(None),
    ):
        yield


def eager() -> bool:
    """Whether the caller has turned `jit` off."""
    return _CONFIG.jax_disable_jit


def call(jitted: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A call in `scope`, less those of its parts that would change nothing."""
    if eager() or not jax.sharding.get_abstract_mesh().empty:
        with scope():
            return jitted(*args, **kwargs)
    with jax.default_device(device()), jax.core.eval_context():
        return jitted(*args, **kwargs)


@functools.lru_cache(32, typed=True)
def placed(value: Any) -> Any:
    """A hashable pytree with its leaves on the device, which saves copying them on every call."""
    with scope():
        return jax.device_put(value)


def by_platform(*args: Any, cpu: Callable[..., Any], default: Callable[..., Any]) -> Any:
    """`lax.platform_dependent`, less the time to trace both routes if the CPU has been chosen."""
    if getattr(_CONFIG.jax_default_device, "platform", None) == "cpu":
        return cpu(*args)
    return lax.platform_dependent(*args, cpu=cpu, default=default)


def is_tracer(value: object) -> TypeGuard[jax.Array]:
    """Whether a value is known only to a trace."""
    return isinstance(value, jax.core.Tracer)


def outside_trace() -> contextlib.AbstractContextManager[None]:
    """A context in which JAX computes at once, even if the caller is being traced."""
    return jax.core.eval_context()


_ALWAYS = {
    # Level 3 unrolls for twice as long, and gains nothing.
    "xla_backend_optimization_level": 2,
    # Left to itself XLA also hands this library its reductions, which are slow on short axes.
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    ),
}
_QUICK = _ALWAYS | {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 2}
_UNSPLIT = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_SERIAL = _QUICK | _UNSPLIT | {"xla_cpu_multi_thread_eigen": False}
_SMALL = _SERIAL | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter"}
_EFFORTS = {
    "full": _ALWAYS,
    "shared": _ALWAYS | _UNSPLIT,  # for programs that run side by side, and so fill the cores
    "quick": _QUICK,  # compiles in two thirds of the time, and may run a fifth slower
    # Unless the library gets a table's sums, XLA fuses them into each look-up: six times slower.
    "tables": {name: value for name, value in _QUICK.items() if "ynn" not in name},
    # Small operations lose more by being split between threads, or handed over, than they gain.
    "serial": _SERIAL | {"xla_cpu_experimental_ynn_fusion_type": ""},
    "small": _SMALL,  # for our own kernels, which have no long sums of floats to keep accurate
    "least": _SMALL | {"xla_backend_optimization_level": 0},  # a third, and three times slower
}
Effort = Literal["full", "shared", "quick", "tables", "serial", "small", "least"]


@functools.cache
def compiler_options(effort: Effort) -> dict[str, Any]:
    """The options for an effort, less any that `XLA_FLAGS` sets or this version of XLA lacks."""
    return {name: value for name, value in _EFFORTS[effort].items() if name in _usable()}


@functools.cache
def _usable() -> frozenset[str]:
    """XLA names the first option that it lacks. One that none has saves compiling to find out."""
    left: dict[str, Any] = {
        name: x for name, x in _SMALL.items() if name not in os.environ.get("XLA_FLAGS", "")
    }
    with scope():
        nothing = jax.jit(lambda: None).lower()
    while True:
        try:
            nothing.compile(left | {"xla_zzz": True})
        except jax.errors.JaxRuntimeError as error:
            if "xla_zzz" in str(error):
                return frozenset(left)
            if lacking := [name for name in left if name in str(error)]:
                del left[lacking[0]]
                continue
        return frozenset()
