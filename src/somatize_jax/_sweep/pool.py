"""Trials' states on the device, and the host's note of whose they are and how far they have got."""

import numpy as np

from somatize_jax._sweep.device import Device
from somatize_jax._sweep.program import Program
from somatize_jax._sweep.trees import Leaves
from somatize_jax.trials.curves import Rows

FREE = -1


class Pool:
    """A fixed number of slots for one group's states. Only one thread uses a pool at a time.

    A state is a function of its trial and its steps. So one that is lost or evicted costs only
    time: the trial starts again, and its reports are ignored until it has caught up.

    Attributes:
        arrays: Each leaf of the states, `[slots, runs, ...]`, or None while none is needed.
        trials: The trial in each slot.
        steps: How many steps each slot's state has taken. At 0 it holds nothing yet.
        lowest: The lowest loss that it has reported in those.
    """

    def __init__(self, program: Program, device: Device) -> None:
        self.program, self._device = program, device
        self.arrays: Leaves | None = None
        self.per_shard = program.fit.slots + 1
        size = device.shards * self.per_shard
        self.trials, self.steps = np.full(size, FREE), np.zeros(size, np.int64)
        self.lowest = np.zeros(size)
        # Slots are handed out across the shards in turn. The last of each is for idle lanes.
        self.usable = np.arange(size).reshape(device.shards, -1)[:, :-1].T.ravel()

    @property
    def nbytes(self) -> int:
        """What each shard of it takes."""
        return self.per_shard * self.program.state_bytes

    def slots_of(self, trials: Rows) -> np.ndarray:
        """The slots that hold any of some trials, in the order in which they are handed out."""
        return self.usable[np.isin(self.trials[self.usable], trials)]

    def admit(self, slots: np.ndarray, trials: Rows) -> None:
        """Give slots to trials, which start from the beginning."""
        self.trials[slots], self.steps[slots], self.lowest[slots] = trials, 0, np.inf

    def drop(self) -> None:
        """Let go of the states. The trials keep their slots."""
        self.arrays, self.steps[:], self.lowest[:] = None, 0, np.inf

    def read(self, slots: np.ndarray) -> Leaves:
        """Some slots' states, on the host."""
        return [self._device.get(array)[slots] for array in self.arrays or ()]

    def load(self, slots: np.ndarray, states: Leaves) -> None:
        """Fill some slots of a pool that holds no states yet."""
        arrays = [np.zeros(x.shape, x.dtype) for x in self.program.pool_shapes]
        for array, rows in zip(arrays, states, strict=True):
            array[slots] = rows
        self.arrays = self._device.put(arrays, spread=True)

    def chunks(self, slots: np.ndarray, width: int) -> list[np.ndarray]:
        """Slots in chunks, each with at most `width` of every shard."""
        shard = slots // self.per_shard
        turn = np.zeros(len(slots), int)
        for each in range(self._device.shards):
            turn[shard == each] = np.arange(np.count_nonzero(shard == each)) // width
        order = np.argsort(turn, kind="stable")
        return np.split(slots[order], np.flatnonzero(np.diff(turn[order])) + 1)

    def lanes(self, slots: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each lane's place among `slots`, its slot in its shard, and whether it is live.

        A spare lane repeats a live one of its shard. A shard with none takes no step at all.
        """
        places = np.zeros((self._device.shards, width), int)
        local = np.full(places.shape, self.per_shard - 1, np.int32)
        live = np.zeros(places.shape, bool)
        for shard in range(len(places)):
            own = np.flatnonzero(slots // self.per_shard == shard)
            if len(own):
                places[shard] = own[np.minimum(np.arange(width), len(own) - 1)]
                local[shard], live[shard, : len(own)] = slots[places[shard]] % self.per_shard, True
        return places.ravel(), local.ravel(), live.ravel()
