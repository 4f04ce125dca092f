"""What a sweep needs to know of the device that it runs on."""

import dataclasses
import functools
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from somatize_jax._sweep.cohort import Cohort, packed_on_device, packed_on_host
from somatize_jax.errors import SweepError

_CPU_STATES = 2**29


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

    def jitted(self, function: Any, own: int, common: int, donated: Any = ()) -> Any:
        """`function`, with its `own` first arguments shared out, and each device working alone."""
        if not self.mesh:
            return jax.jit(function, donate_argnums=donated)
        specs = (P("trials"),) * own + (P(),) * common
        each = jax.shard_map(
            function, mesh=self.mesh, in_specs=specs, out_specs=P("trials"), check_vma=False
        )
        shardings = tuple(NamedSharding(self.mesh, spec) for spec in specs)
        return jax.jit(each, in_shardings=shardings, donate_argnums=donated)

    @property
    def is_cpu(self) -> bool:
        """Whether its arrays are in the host's memory."""
        return bool(self.handle.platform == "cpu")

    @property
    def arrays(self) -> Any:
        """The module that slices states. On a CPU, numpy does so without compiling."""
        return np if self.is_cpu else jnp

    def packed(self, hand: list[Cohort]) -> list[Any]:
        """The states of several cohorts as one chunk's. Those from a store are on the host."""
        stored = all(isinstance(x, np.ndarray) for cohort in hand for x in cohort.arrays or ())
        return packed_on_host(hand) if self.is_cpu or stored else packed_on_device(hand)

    @functools.cached_property
    def threads(self) -> int:
        """How many chunks to run at once.

        XLA alone leaves a CPU's cores idle on small arrays. The spare thread keeps them all busy
        while another is in Python.
        """
        if not self.is_cpu:
            return 2
        affinity = getattr(os, "sched_getaffinity", None)
        return 1 + (len(affinity(0)) if affinity else os.cpu_count() or 1)

    @functools.cached_property
    def room(self) -> int:
        """Bytes of states to keep from one rung to the next, and on an accelerator, for a chunk."""
        stats = None if self.is_cpu else self.handle.memory_stats()
        return (stats["bytes_limit"] - stats["bytes_in_use"]) // 8 if stats else _CPU_STATES
