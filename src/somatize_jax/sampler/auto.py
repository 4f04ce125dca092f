"""The sampler that suits the space and the history so far."""

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import scheme, splitmix, x64
from somatize_jax.goal import Goals
from somatize_jax.sampler.cmaes import Cmaes, Run
from somatize_jax.sampler.evidence import Evidence
from somatize_jax.sampler.gp import Gp
from somatize_jax.sampler.guided import Guided, Told
from somatize_jax.sampler.history import History
from somatize_jax.sampler.nsga2 import Nsga2
from somatize_jax.sampler.tpe import Tpe
from somatize_jax.space import Space

_EARLY = 1024


@scheme.scheme("auto:{seed}:{goal}")
class Auto(Guided):
    """`gp` for the first 1024 trials, and then a sampler whose trials cost less.

    That is `nsga2` for several goals, `cmaes` from the best point so far if every knob is a range
    that always exists, and `tpe` otherwise.
    """

    least_capacity = 1
    goal: Goals = scheme.direction(several=True)
    seed: splitmix.Seed = scheme.seed()

    def _for(self, history: History) -> Guided:
        if history.capacity <= _EARLY:
            return self._like(Gp)
        if x64.traced(history.size):
            return self
        return self._like(Gp) if history.size <= _EARLY else self._late(history)

    def _late(self, history: History) -> Guided:
        if history.shape.objectives > 1:
            return self._like(Nsga2)
        ranges = not any(slot.kind == "choice" or slot.when for slot in history.space.layout)
        return self._like(_Warm if ranges and not history.shape.finite else Tpe)

    def _propose(self, space: Space, index: Array, told: Told) -> tuple[Array, Array]:
        early, late = self._like(Gp), self._late(told.history)
        return lax.cond(
            told.history.size <= _EARLY, early._propose, late._propose, space, index, told
        )


@scheme.scheme("warm-cmaes:{seed}:{goal}")
class _Warm(Cmaes):
    """CMA-ES that takes over from the Gaussian process at its best point."""

    def _start(self, evidence: Evidence) -> tuple[Run, int]:
        early = evidence.subset(jnp.arange(_EARLY, dtype=jnp.int32), _EARLY)
        best = early.units(early.lowest(early.standing(), 1).at, jnp.float64)[0]
        return self._run(jnp.nan_to_num(best, nan=0.5), 0.1, self._population(len(best))), _EARLY
