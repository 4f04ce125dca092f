"""How many trials to put in a chunk and in a pool, and how hard to optimise their program.

Work is measured in bytes of intermediate values, of which a core gets through about 2^35 a second.
No clock is read, so on one machine the same sweep gets the same chunks every time.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax

from somatize_jax import limits
from somatize_jax._jax import runtime
from somatize_jax._sweep.device import Device

_WIDEST = 2**14
_POOL_CHUNKS = 16  # if no state is kept for a later rung: enough to repack what pruners leave
_FEW = 8  # thin chunks for each thread

_CPU_SPEED = 2**35
_CPU_CALL = 2**26  # enough work to hide the cost of a step's dispatch
_CPU_THIN = 2**22  # as much work as that cost
_CPU_CACHE = 2**26
_CPU_COMPILATION = 2**32

_GPU_SPEED = 2**42
_GPU_LAUNCH = 2**22  # the work that fits in the latency of one operation
_GPU_COMPILATION = 2**43


class Cost(NamedTuple):
    """What one step of one trial takes."""

    memory: int  # each intermediate value counted once
    traffic: int  # each counted once for every turn of its loops, and the arithmetic of products
    operations: int
    known: bool  # False if a loop has no fixed length, or the host is called
    callbacks: frozenset[str]


class Load(NamedTuple):
    """What a group of trials asks of the device."""

    wave: int  # the most trials at once
    stretches: list[tuple[int, int]]  # the trials and steps of each, in such a wave
    waves: float  # how many such waves all its trials would make
    room: int  # its share of the memory for states
    pruned: bool  # whether pruners may leave a few trials to run alone
    together: bool  # whether all of a wave's states are worth keeping
    batch_size: int | None


class Fit(NamedTuple):
    """How a program suits the device. Sizes are of one shard."""

    width: int  # the trials in a chunk
    thin: int  # a narrower chunk for the last few trials, if that repays its compilation; or 0
    pools: int
    slots: int  # the trials in a pool
    effort: runtime.Effort
    seconds: float  # a guess at one step of a chunk


def fit(cost: Cost, state_bytes: int, load: Load, device: Device) -> Fit:
    """How to run a group's steps."""
    wave = -(-load.wave // device.shards)
    stretches = [(-(-count // device.shards), steps) for count, steps in load.stretches]
    work = cost.traffic * load.waves * sum(count * steps for count, steps in stretches)
    if device.is_cpu:
        usual = _power_of_two(max(_CPU_CALL // cost.traffic, min(_CPU_CACHE // cost.memory, 4)))
        widths = list(range(usual + usual // 4, usual - 1, -1))
        overhead, speed, compilation = _CPU_THIN, _CPU_SPEED, _CPU_COMPILATION
    else:
        most = _power_of_two(4 * device.room // cost.memory)  # few intermediates live at once
        widths = [2**power for power in range(most.bit_length())]
        overhead, speed, compilation = cost.operations * _GPU_LAUNCH, _GPU_SPEED, _GPU_COMPILATION

    def total(width: int) -> float:
        calls = sum(-(-count // width) * steps for count, steps in stretches)
        if device.is_cpu:  # a multiple of 16 has measured a fifth slower, likely from the cache
            return calls * width * (1.2 if width % 16 == 0 else 1)
        return calls * (overhead + width * cost.traffic)

    width = -(-load.batch_size // device.shards) if load.batch_size else min(widths, key=total)
    width = min(width, limits.capacity(wave))
    thin = _power_of_two(overhead // cost.traffic)
    few = wave <= _FEW * device.threads * thin
    if device.is_cpu and load.pruned and few and not load.batch_size:
        # A chunk runs until its last trial ends, so wider ones would stand mostly empty.
        width = min(width, max(thin // 2, 1))
    tail = sum(steps for count, steps in stretches if load.pruned or count <= 2 * thin)
    repays = load.waves * tail * (width - thin) * cost.traffic > compilation
    pools = min(device.threads, -(-wave // width))
    chunks = -(-wave // (pools * width))
    chunks = min(
        chunks if load.together else min(chunks, _POOL_CHUNKS),
        load.room // (pools * width * state_bytes + 1),
    )
    return Fit(
        width=width,
        thin=thin if repays and thin < width else 0,
        pools=pools,
        slots=width * max(chunks, 1),
        effort=_effort(device, work / compilation, crowded=wave >= 16 * device.threads * width),
        seconds=(overhead + width * cost.traffic) / speed,
    )


def measure(jaxpr: Any, runs: int = 1) -> Cost:
    """The cost of a traced function, for so many runs."""
    memory = traffic = operations = 0
    known, callbacks = True, frozenset[str]()
    for equation in jaxpr.eqns:
        name, turns = equation.primitive.name, equation.params.get("length", 1)
        parts = [measure(x) for x in inner(equation)]
        own = sum(4 * math.prod(getattr(out.aval, "shape", ())) for out in equation.outvars)
        memory += own + sum(each.memory for each in parts)
        if parts:
            traffic += turns * sum(each.traffic for each in parts)
            operations += turns * sum(each.operations for each in parts)
        else:
            traffic += max(own, own * _terms(equation) // 128)
            operations += 1
        if "callback" in name or name == "debug_print":
            callbacks |= {name}
        callbacks = callbacks.union(*(each.callbacks for each in parts))
        known &= name != "while" and not callbacks and all(each.known for each in parts)
    return Cost(max(1, runs * memory), max(1, runs * traffic), operations, known, callbacks)


def equations(jaxprs: Iterable[Any]) -> Iterator[Any]:
    """Every operation of some traced functions, with those inside their loops and calls."""
    for jaxpr in jaxprs:
        for equation in jaxpr.eqns:
            yield equation
            yield from equations(inner(equation))


def inner(equation: Any) -> list[Any]:
    """The traced functions that an operation runs."""
    return [x for x in jax.tree.leaves(list(equation.params.values())) if hasattr(x, "eqns")]


def _terms(equation: Any) -> int:
    """How many products are summed for each number of a matrix product or a convolution."""
    if equation.primitive.name == "dot_general":
        (axes, _), _ = equation.params["dimension_numbers"]
        return math.prod(equation.invars[0].aval.shape[axis] for axis in axes)
    if equation.primitive.name == "conv_general_dilated":
        kernel = equation.invars[1].aval.shape
        return math.prod(kernel) // kernel[equation.params["dimension_numbers"].rhs_spec[0]]
    return 1


def _effort(device: Device, compilations: float, crowded: bool) -> runtime.Effort:
    """The compiler's effort, given how many compilations the work ahead is worth."""
    if compilations <= 8:
        return "serial"
    return "shared" if crowded and device.is_cpu else "full"


def _power_of_two(most: int) -> int:
    return 1 << (min(max(most, 1), _WIDEST).bit_length() - 1)
