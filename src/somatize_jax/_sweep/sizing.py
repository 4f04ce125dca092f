"""How many trials to put in a chunk, and how hard to optimise their program.

Work is measured in bytes of intermediate values, of which a core gets through about 2^35 a second.
No clock is read, so on one CPU the same sweep is cut into the same chunks every time.
"""

import math
from typing import Any, NamedTuple

import jax

from somatize_jax import limits
from somatize_jax._jax import runtime
from somatize_jax._sweep.device import Device

_CALL = 2**26  # enough to hide the cost of a call
_THIN_CALL = 2**22  # as much as a call costs
_CACHE = 2**26
_COMPILATION = 2**32
_WIDEST = 2**14


class Load(NamedTuple):
    """What a group of trials asks of the device."""

    wave: int  # the most trials at once
    stretches: list[tuple[int, int]]  # the trials and steps of each, in such a wave
    trials: int
    steps: int  # of all trials together
    tails: int  # how many steps may be taken with few trials left
    batch_size: int | None


class Fit(NamedTuple):
    """How a program suits the device."""

    widest: int  # the most trials in a chunk
    narrowest: int  # below this, a smaller chunk saves less than compiling it costs
    thin: int  # for the last few trials, if there are enough such steps to pay for it
    init: runtime.Effort
    step: runtime.Effort

    def width(self, trials: int) -> int:
        """One of a few sizes of chunk, for this many trials."""
        if trials <= 2 * self.thin:
            return min(self.thin, self.widest)
        width = self.widest
        while width // 4 >= max(trials, self.narrowest):
            width //= 4
        return width


def fit(jaxpr: Any, runs: int, load: Load, device: Device) -> Fit:
    """How to run a step, given its program for one run of one trial."""
    memory, traffic = (max(1, runs * size) for size in _footprint(jaxpr))
    narrowest = _power_of_two(max(_CALL // traffic, min(_CACHE // memory, 4)))
    widest = _snug(narrowest, load) if device.is_cpu else _power_of_two(device.room // memory)
    widest = min(load.batch_size or widest * device.count, limits.capacity(load.wave))
    thin = _power_of_two(_THIN_CALL // traffic)
    pays = device.is_cpu and load.tails * traffic * (min(narrowest, widest) - thin) > _COMPILATION
    init: runtime.Effort = "quick" if traffic * load.trials > 4 * _COMPILATION else "least"
    step: runtime.Effort = "shared" if load.wave >= 16 * device.threads * widest else "full"
    step = step if traffic * load.steps > 8 * _COMPILATION else "serial"
    return Fit(widest, narrowest, thin if pays else 0, init, step)


def _snug(about: int, load: Load) -> int:
    """The width, up to a quarter above `about`, that leaves the fewest lanes idle.

    A multiple of 16 has measured a fifth slower for each lane, likely from conflicts in the cache.
    """

    def cost(width: int) -> float:
        lanes = sum((trials + -trials % width) * steps for trials, steps in load.stretches)
        return lanes * (1.2 if width % 16 == 0 else 1)

    return min(range(about + about // 4, about - 1, -1), key=cost)


def _power_of_two(most: int) -> int:
    return 1 << (min(max(most, 1), _WIDEST).bit_length() - 1)


def _footprint(jaxpr: Any) -> tuple[int, int]:
    """The bytes of a program's intermediate values: each counted once, and once per loop turn."""
    memory = traffic = 0
    for equation in jaxpr.eqns:
        settings = jax.tree.leaves(equation.params)
        inner = [_footprint(sub) for sub in settings if hasattr(sub, "eqns")]
        own = sum(4 * math.prod(getattr(out.aval, "shape", ())) for out in equation.outvars)
        memory += own + sum(size for size, _ in inner)
        traffic += (
            equation.params.get("length", 1) * sum(size for _, size in inner) if inner else own
        )
    return memory, traffic
