"""What a sweep needs to know of the device that it runs on."""

import dataclasses
import math
import os
from typing import Any, NamedTuple

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from somatize_jax import compiler, limits
from somatize_jax.errors import SweepError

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
    mesh: Mesh | None = None
    """With a mesh, the devices that share each chunk, along one axis."""

    @classmethod
    def of(cls, default: Any, mesh: Mesh | None) -> "Device":
        """The default device, or all those of a user's mesh."""
        if mesh is None:
            return cls(default)
        if not isinstance(mesh, Mesh) or mesh.is_multi_process:
            raise SweepError(
                f"mesh= takes a jax.sharding.Mesh of this process's devices, not {mesh!r}."
            )
        return cls(mesh.devices.flat[0], Mesh(mesh.devices.ravel(), ("trials",)))

    @property
    def count(self) -> int:
        """How many devices share a chunk."""
        return self.mesh.size if self.mesh else 1

    def everywhere(self, tree: Any) -> Any:
        """A copy of some arrays on each device."""
        return jax.device_put(tree, NamedSharding(self.mesh, P())) if self.mesh else tree

    def spread(self, tree: Any) -> Any:
        """A chunk's arrays, with a share of its trials on each device."""
        return jax.device_put(tree, NamedSharding(self.mesh, P("trials"))) if self.mesh else tree

    def jitted(self, function: Any, own: int, common: int) -> Any:
        """`function`, with its `own` first arguments shared out, and each device working alone."""
        if not self.mesh:
            return jax.jit(function)
        specs = (P("trials"),) * own + (P(),) * common
        each = jax.shard_map(
            function, mesh=self.mesh, in_specs=specs, out_specs=P("trials"), check_vma=False
        )
        return jax.jit(each, in_shardings=tuple(NamedSharding(self.mesh, spec) for spec in specs))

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
        widest = min(load.batch_size or widest * self.count, limits.capacity(load.wave))
        return Fit(
            widest, min(narrowest, widest), "serial" if traffic * load.steps < _BRIEF else "full"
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
