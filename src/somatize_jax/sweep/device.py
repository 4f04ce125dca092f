"""What a sweep needs to know of the device that it runs on."""

import dataclasses
import math
import os
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

_CPU_CHUNK = 2**25
"""Bytes of intermediate values in one call on a CPU: enough to hide the cost of the call."""
_CPU_STATES = 2**29
_WIDEST = 2**14


@dataclasses.dataclass(frozen=True)
class Device:
    """The device on which new arrays are made."""

    handle: Any

    @property
    def is_cpu(self) -> bool:
        """Whether its arrays are in the host's memory."""
        return bool(self.handle.platform == "cpu")

    @property
    def arrays(self) -> Any:
        """The module that slices and joins states. On a CPU, numpy does so without compiling."""
        return np if self.is_cpu else jnp

    @property
    def threads(self) -> int:
        """How many chunks to run at once. XLA alone leaves a CPU's cores idle on small arrays."""
        if not self.is_cpu:
            return 2
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )

    @property
    def room(self) -> int:
        """Bytes of states to keep from one rung to the next, and on an accelerator, for a chunk."""
        stats = None if self.is_cpu else self.handle.memory_stats()
        return stats["bytes_limit"] // 8 if stats else _CPU_STATES

    def widths(self, jaxpr: Any, runs: int, batch_size: int | None) -> tuple[int, int]:
        """The most trials in a chunk, and the number below which a smaller one saves nothing."""
        memory, traffic = (max(1, runs * size) for size in _footprint(jaxpr))
        narrowest = _power_of_two(_CPU_CHUNK // traffic)
        default = narrowest if self.is_cpu else max(_power_of_two(self.room // memory), narrowest)
        return batch_size or default, min(narrowest, batch_size or narrowest)


def _power_of_two(most: int) -> int:
    return 1 << (min(max(most, 1), _WIDEST).bit_length() - 1)


def _footprint(jaxpr: Any) -> tuple[int, int]:
    """The bytes of a program's intermediate values: each counted once, and once per loop turn."""
    memory = traffic = 0
    for equation in jaxpr.eqns:
        inner = [_footprint(sub) for sub in jax.extend.core.jaxprs_in_params(equation.params)]
        own = sum(4 * math.prod(getattr(out.aval, "shape", ())) for out in equation.outvars)
        memory += own + sum(size for size, _ in inner)
        traffic += (
            equation.params.get("length", 1) * sum(size for _, size in inner) if inner else own
        )
    return memory, traffic
