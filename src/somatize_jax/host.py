"""The CPU on which shells run their kernels."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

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
