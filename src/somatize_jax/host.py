"""The CPU on which shells run their kernels."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jaxlib import xla_client


@functools.cache
def device() -> Any:
    """A CPU device of our own, made on first use. None of its arrays is handed to a user.

    JAX's own hands each call to another thread, which takes longer than most decisions do. Asking
    for it also starts every other backend, and so takes a GPU's memory from a torch loop.
    """
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return client.local_devices()[0]


@functools.lru_cache(32)
def placed(value: Any) -> Any:
    """A hashable pytree with its leaves on the device, which saves copying them on every call."""
    with jax.default_device(device()), jax.core.eval_context():
        return jax.device_put(value)


def by_platform(*args: Any, cpu: Callable[..., Any], default: Callable[..., Any]) -> Any:
    """`lax.platform_dependent`, less the time to trace a route that a shell cannot take."""
    config: Any = jax.config
    if device.cache_info().currsize and config.jax_default_device is device():
        return cpu(*args)
    return lax.platform_dependent(*args, cpu=cpu, default=default)
