"""Where a sweep runs: on one device, on a mesh of them, or on a mesh that spans processes.

Across processes, each runs the same loop on the same table. So whatever steers it and could differ,
such as a clock, a signal or free memory, goes through `agree`.
"""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, SingleDeviceSharding
from jax.sharding import PartitionSpec as P

from somatize_jax._sweep.training import PyTree
from somatize_jax.errors import SweepError

CPU_ROOM = 2**29
_SPREAD, _EVERYWHERE = P("trials"), P()


@dataclasses.dataclass(frozen=True)
class Device:
    """A device, or the devices that each take a shard of every chunk."""

    handle: Any
    mesh: Mesh | None = None

    @classmethod
    def of(cls, mesh: Mesh | None) -> "Device":
        """The default device, or all those of a user's mesh."""
        if mesh is None:
            return cls(jax.device_put(np.zeros(0, np.int32)).device)
        if not isinstance(mesh, Mesh):
            raise SweepError(f"mesh= takes a jax.sharding.Mesh, not {mesh!r}.")
        processes = {device.process_index for device in mesh.devices.flat}
        if mesh.is_multi_process and len(processes) != jax.process_count():
            raise SweepError(f"the mesh has devices of only {len(processes)} of the processes.")
        return cls(mesh.local_devices[0], Mesh(mesh.devices.ravel(), ("trials",)))

    @property
    def shards(self) -> int:
        """How many devices share a chunk."""
        return self.mesh.size if self.mesh else 1

    @property
    def is_cpu(self) -> bool:
        """Whether it is the host's own processor."""
        return bool(self.handle.platform == "cpu")

    @property
    def spans_processes(self) -> bool:
        """Whether other processes run the same sweep."""
        return bool(self.mesh and self.mesh.is_multi_process)

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes the store."""
        return not self.spans_processes or jax.process_index() == 0

    @functools.cached_property
    def threads(self) -> int:
        """How many chunks to run at once. XLA alone leaves a CPU's cores idle on small arrays."""
        if self.mesh or not self.is_cpu:
            return 1
        return cores() + 1

    @functools.cached_property
    def room(self) -> int:
        """The bytes of states that each shard may keep from one rung to the next."""
        stats = None if self.is_cpu else self.handle.memory_stats()
        room = (stats["bytes_limit"] - stats["bytes_in_use"]) // 4 if stats else CPU_ROOM
        return -int(self.agree(-(room >> 20))[0]) << 20 if self.spans_processes else room

    def agree(self, *numbers: int) -> list[int]:
        """The largest that any process has of each of some numbers."""
        if not self.spans_processes:
            return list(numbers)
        from jax.experimental import multihost_utils

        return multihost_utils.process_allgather(np.array(numbers, np.int32)).max(axis=0).tolist()

    def share(self, data: bytes) -> bytes:
        """The leading process's bytes."""
        if not self.spans_processes:
            return data
        from jax.experimental import multihost_utils

        (size,) = self.agree(len(data) if self.leads else 0)
        buffer = np.frombuffer(data, np.uint8) if self.leads else np.zeros(size, np.uint8)
        return multihost_utils.broadcast_one_to_all(buffer).astype(np.uint8).tobytes()

    def sharding(self, spread: bool) -> jax.sharding.Sharding:
        """For an array with a share of its rows on each device, or a copy on each."""
        if self.mesh is None:
            return SingleDeviceSharding(self.handle)
        return NamedSharding(self.mesh, _SPREAD if spread else _EVERYWHERE)

    def put(self, tree: PyTree, spread: bool = False) -> PyTree:
        """Some arrays on the devices."""
        sharding = self.sharding(spread)
        if not self.spans_processes:
            return jax.device_put(tree, sharding)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__),
            tree,
        )

    def get(self, tree: PyTree) -> PyTree:
        """Some arrays on the host, whole."""
        if not self.spans_processes:
            return jax.device_get(tree)
        from jax.experimental import multihost_utils

        return multihost_utils.process_allgather(tree, tiled=True)

    def jit(self, function: Callable[..., Any], donate: bool) -> Any:
        """`function(pool, chunk, common)`, with each device working alone on its share of two."""
        specs = _SPREAD, _SPREAD, _EVERYWHERE
        if self.mesh:
            function = jax.shard_map(
                function, mesh=self.mesh, in_specs=specs, out_specs=_SPREAD, check_vma=False
            )
        shardings = tuple(self.sharding(spec == _SPREAD) for spec in specs)
        return jax.jit(function, in_shardings=shardings, donate_argnums=(0,) if donate else ())


def cores() -> int:
    """How many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
