"""The sampler that hands each proposal to whichever other suits the space and the history."""

from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from somatize_jax import scheme, splitmix, x64
from somatize_jax.goal import Goals
from somatize_jax.sampler._model import local
from somatize_jax.sampler._model.guided import Context, Guided, Propose, Request
from somatize_jax.sampler._model.observations import Observations
from somatize_jax.sampler.cmaes import Cmaes, Distribution
from somatize_jax.sampler.gp import Gp
from somatize_jax.sampler.history import History
from somatize_jax.sampler.nsga2 import Nsga2
from somatize_jax.sampler.tpe import Tpe
from somatize_jax.space import Space

_GP_ALONE, _GP_TRIALS = 128, 1024
# An optimum that lies on bounds takes more digits than the process has, and more candidates.
_GP_ALONE_UNDER_CONSTRAINTS, _CANDIDATES_UNDER_CONSTRAINTS = 32, 256

G = TypeVar("G", bound=Guided)


@scheme.scheme("auto:{seed}:{goal}")
class Auto(Guided):
    """`gp` at first, then with a local search beside it, and later a sampler that costs less.

    `Sampler.auto` makes one, and explains its fields.
    """

    _min_capacity = 1
    goal: Goals = scheme.direction(several=True)
    seed: splitmix.Seed = scheme.seed()

    def _delegate(self, history: History) -> Guided:
        if history.capacity <= _GP_TRIALS:
            return self._early(history)
        if x64.traced(history._size):
            return self  # `_propose` chooses
        return self._early(history) if len(history) <= _GP_TRIALS else self._after_gp(history)

    def _early(self, history: History) -> Guided:
        is_short = history.capacity <= _GP_ALONE and not history._shape.constraints
        alone = is_short or history._shape.objectives > 1
        return self._as(Gp if alone else _RefinedGp)

    def _after_gp(self, history: History) -> Guided:
        if history._shape.objectives > 1:
            return self._as(Nsga2)
        only_ranges = not any(slot.kind == "choice" or slot.when for slot in history.space.layout)
        if only_ranges and not history._shape.finite:
            return self._as(_WarmCmaes)
        return self._as(_RefinedTpe)

    def _as(self, kind: type[G]) -> G:
        """Another kind of sampler, with this one's goal and seed."""
        return kind.of_fields(goal=self.goal, seed=self.seed)

    def _propose(self, space: Space, index: Array, context: Context) -> tuple[Array, Array]:
        early, late = self._early(context.history), self._after_gp(context.history)
        is_early = context.history._size <= _GP_TRIALS
        return lax.cond(is_early, early._propose, late._propose, space, index, context)


@scheme.scheme("refined-gp:{seed}:{goal}")
class _RefinedGp(Gp):
    """The Gaussian process, which finds the best region, and the local search to refine it."""

    def _fit(self, observations: Observations, state: x64.Pairs | None) -> Propose:
        return _with_local_search(super()._fit(observations, state), observations)


@scheme.scheme("refined-tpe:{seed}:{goal}")
class _RefinedTpe(Tpe):
    """TPE and the local search."""

    def _fit(self, observations: Observations, state: x64.Pairs | None) -> Propose:
        return _with_local_search(super()._fit(observations, state), observations)


def _with_local_search(explore: Propose, observations: Observations) -> Propose:
    """Past the first trials, two in three are the local search's."""
    if len(observations.violations):
        start = _GP_ALONE_UNDER_CONSTRAINTS
        refine = local.fit(observations, _CANDIDATES_UNDER_CONSTRAINTS)
    else:
        start, refine = _GP_ALONE, local.fit(observations)

    def propose(request: Request) -> tuple[Array, Array]:
        refining = (request.trial % 3 > 0) & (observations.size > start)
        if len(observations.violations):
            refining &= observations.feasible.any()
        (far, far_merits), (near, near_merits) = explore(request), refine(request.rng)
        merits = (
            jnp.where(refining, -jnp.inf, far_merits),
            jnp.where(refining, near_merits, -jnp.inf),
        )
        return jnp.vstack([far, near]), jnp.concatenate(merits)

    return propose


@scheme.scheme("warm-cmaes:{seed}:{goal}")
class _WarmCmaes(Cmaes):
    """CMA-ES that takes over from the Gaussian process at its best point."""

    _warm_up = _GP_TRIALS

    def _first_state(self, observations: Observations) -> Distribution:
        early = observations.subset(observations.index[:_GP_TRIALS], _GP_TRIALS)
        best = early.lowest(early.sort_keys(), 1).positions
        mean = jnp.nan_to_num(early.units(best, jnp.float64)[0], nan=0.5)
        return self._distribution(mean, 0.1, self._first_population(len(mean)))
