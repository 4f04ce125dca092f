"""What a sweep needs to know of the device that it runs on."""

import dataclasses
import math
import os
from typing import Any, NamedTuple

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

from somatize_jax import compiler, limits

# Work is measured in bytes of intermediate values. A core gets through about 2^35 a second.
_CPU_CALL = 2**26  # enough to hide the cost of a call
_CPU_CACHE = 2**26
_BRIEF = 2**35  # a sweep with less than this spends more on compiling than on running
_CPU_STATES = 2**29
_WIDEST = 2**14


class Load(NamedTuple):
    """What a sweep asks of the device."""

    wave: int  # the most trials at once
    steps: int  # of all trials together
    batch_size: int | None


class Fit(NamedTuple):
    """How a program suits the device."""

    widest: int  # the most trials in a chunk
    narrowest: int  # below this, a smaller chunk saves less than compiling it costs
    effort: compiler.Effort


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
        """How many chunks to run at once.

        XLA alone leaves a CPU's cores idle on small arrays. The spare thread keeps them all busy
        while another is in Python.
        """
        if not self.is_cpu:
            return 2
        affinity = getattr(os, "sched_getaffinity", None)
        return 1 + (len(affinity(0)) if affinity else os.cpu_count() or 1)

    @property
    def room(self) -> int:
        """Bytes of states to keep from one rung to the next, and on an accelerator, for a chunk."""
        stats = None if self.is_cpu else self.handle.memory_stats()
        return stats["bytes_limit"] // 8 if stats else _CPU_STATES

    def fit(self, jaxpr: Any, runs: int, load: Load) -> Fit:
        """How to run a step, given its program for one run of one trial."""
        memory, traffic = (max(1, runs * size) for size in _footprint(jaxpr))
        narrowest = _power_of_two(max(_CPU_CALL // traffic, min(_CPU_CACHE // memory, 4)))
        widest = narrowest if self.is_cpu else max(_power_of_two(self.room // memory), narrowest)
        widest = min(load.batch_size or widest, limits.capacity(load.wave))
        return Fit(
            widest, min(narrowest, widest), "quick" if traffic * load.steps < _BRIEF else "full"
        )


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
