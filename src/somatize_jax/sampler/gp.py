"""Bayesian optimisation with a Gaussian process, whose arithmetic is in `_gp`.

See Snoek et al., "Practical Bayesian Optimization of Machine Learning Algorithms" (arXiv
1206.2944).
"""

import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import scheme, splitmix, x64
from somatize_jax._jax import arrays
from somatize_jax._random.rng import Rng
from somatize_jax.goal import Goals
from somatize_jax.sampler._gp import acquisition, feasibility, fitting
from somatize_jax.sampler._gp.covariance import Features, featurize
from somatize_jax.sampler._model.cube import Cube
from somatize_jax.sampler._model.failures import FailureRegions
from somatize_jax.sampler._model.guided import Guided, Propose, Request
from somatize_jax.sampler._model.observations import Observations
from somatize_jax.sampler.sobol import Sobol

_STARTUP = 4
_TRIALS, _LATEST = 128, 32  # the model sees the latest trials, and the best of the others
_ROOM = 0.02  # to leave around a running trial, however sure the model is
_CANDIDATES, _ROUNDS, _KEPT = 192, 4, 8
_WIDTHS = np.geomspace(0.01, 0.3, _CANDIDATES, dtype=np.float32)[:, None]
_BREADTHS = np.arange(_CANDIDATES)[:, None] * 0.618 % 1


@scheme.scheme("gp:{seed}:{goal}")
class Gp(Guided):
    """Proposes where a Gaussian process expects the most improvement.

    `Sampler.gp` makes one, and explains its fields.
    """

    _min_capacity = 1  # its cost grows with the capacity, up to `_TRIALS`
    goal: Goals = scheme.direction(several=True)
    seed: splitmix.Seed = scheme.seed()

    def _fit(self, observations: Observations, state: x64.Pairs | None) -> Propose:
        cube, seen = observations.cube, _training_set(observations)
        units = seen.units(seen.index)
        # A failure in a region that fails counts as the worst score. Any other says nothing.
        failures = FailureRegions.of(observations)
        fitted = seen.scored | (seen.failed & (failures.risk(cube.embed(units)) > 0.99))
        constraints = feasibility.Constraints.of(seen) if len(seen.violations) else None
        models, constraint_models = _models(seen, units, fitted, constraints)
        scored = seen.scored.sum(dtype=jnp.float32)
        # Where most trials fail, one score is enough to start from.
        starting = scored < jnp.where(seen.size < 2 * _STARTUP, _STARTUP, 1)
        leaders = jnp.minimum(scored, 10 if len(models) == 1 else 24)

        def propose(request: Request) -> tuple[Array, Array]:
            running = request.running
            trials = featurize(cube, jnp.vstack([units, running.units]))[0]
            known = jnp.append(fitted, running.present)
            feasible, log_chance = known, None
            if constraints:
                hoped, log_chance = feasibility.log_chance(
                    constraints, constraint_models, trials, running.present
                )
                feasible = jnp.append(seen.feasible, hoped)
            if len(models) == 1:
                acquire = acquisition.improvement(models[0], trials, known, feasible)
            else:
                acquire = acquisition.volume_gain(models, trials, known, feasible)

            def worth(at: Features, safety: Array) -> Array:
                if log_chance is None:
                    return acquire(at, safety, 0.0)
                chance = log_chance(at)  # which is all that counts until a trial is feasible
                to_find_one = chance + 3 * jnp.log(safety + 1e-30)
                return jnp.where(feasible.any(), acquire(at, safety, chance), to_find_one)

            def merit(candidates: Array) -> Array:
                numbers = cube.numbers(candidates)
                features = featurize(cube, cube.active_units(numbers))[0]
                gaps = jnp.abs(features.position[:, None] - trials.position[len(units) :])
                crowded = ((gaps.max(axis=2) < _ROOM) & running.present).any(axis=1)
                merits = worth(features, 1 - failures.risk(features.position)) - 1e3 * crowded
                return jnp.where(request.is_tried(numbers) | jnp.isnan(merits), -jnp.inf, merits)

            found, merits = _maximize(cube, merit, units, leaders, request.rng)
            # The first points keep away from the bounds, where optima are rare.
            sobol = Sobol.of_fields(seed=self.seed)._unit_points(cube.knobs, request.trial)
            inset = ~cube.choice & (observations.size <= 2 * _STARTUP)
            first = jnp.where(inset, 0.1875 + 0.625 * sobol, sobol).astype(jnp.float32)
            found = jnp.where(starting, request.rng.uniform(*found.shape).at[0].set(first), found)
            return cube.numbers(found), jnp.where(starting, 0, merits)

        return propose


def _training_set(observations: Observations) -> Observations:
    """The trials that the model sees, best first."""
    keys = observations.sort_keys()
    latest = observations.ended & (observations.index >= observations.size - _LATEST)
    count = min(observations.capacity, _TRIALS)
    positions, present = observations.lowest(jnp.where(latest, -1, keys), count)
    order = lax.top_k(-jnp.where(present, keys[positions], jnp.inf), count)[1]
    return observations.subset(positions[order], present.sum(dtype=jnp.int32))


def _models(
    seen: Observations, units: Array, fitted: Array, constraints: feasibility.Constraints | None
) -> tuple[list[fitting.Model], list[fitting.Model]]:
    """A process for each objective, and one for each constraint. One loop fits them all."""
    targets, objectives = _targets(seen), len(seen.losses)
    present = jnp.broadcast_to(fitted, targets.shape)
    if constraints:
        targets = jnp.vstack([targets, constraints.targets])
        present = jnp.vstack([present, constraints.present])
    stacked = lax.map(
        lambda each: fitting.fit(seen.cube, units, each[0], seen.doubts, each[1]),
        (targets, present),
    )
    models = [jax.tree.map(operator.itemgetter(i), stacked) for i in range(len(targets))]
    return models[:objectives], models[objectives:]


def _targets(seen: Observations) -> Array:
    """`[objectives, trials]`: each loss above the lowest, in units of the lower quartile of that.

    A trial with no score to compare gets the worst.
    """
    comparable, excess = seen.completed, seen.excess
    if len(excess) == 1:  # scores from different steps can be compared only by their ranks
        comparable, keys = seen.scored, seen.score_keys()
        ranks = (keys[:, None] > keys).sum(axis=1, dtype=jnp.float32)
        excess = jnp.where(seen.pruned.any(), ranks, excess)
    worst = jnp.max(excess, axis=1, keepdims=True, where=comparable, initial=0)
    excess = jnp.where(comparable, excess, worst)
    quartile = fitting.lower_quartile(excess, comparable)
    return jnp.maximum(jnp.minimum(excess / quartile, 1e20), ~comparable) * seen.ended


def _maximize(
    cube: Cube, merit: Callable[[Array], Array], trials: Array, leaders: Array, rng: Rng
) -> tuple[Array, Array]:
    """The units of the best candidates, and their merits.

    The first rounds mutate the first `leaders` of the trials, and the others the best so far.
    """
    shape = (_CANDIDATES, cube.knobs)
    chances = ((0.8 / cube.knobs) ** _BREADTHS).astype(np.float32)  # from one knob to all of them

    def improve(best: tuple[Array, Array], number: Array) -> tuple[tuple[Array, Array], None]:
        kept, merits = best
        draws = rng.fork(number)
        exploring = number < _ROUNDS // 2
        pick = draws.uniform(_CANDIDATES) ** 4
        from_trials = arrays.look_up(trials, (pick * leaders).astype(jnp.int32))
        from_kept = arrays.look_up(kept, (pick * _KEPT).astype(jnp.int32))
        parents = jnp.where(exploring, from_trials, from_kept)
        luck = draws.uniform(*shape)
        changed = (luck < chances) | (luck == luck.min(axis=1, keepdims=True))
        widths = jnp.maximum(jnp.where(exploring, _WIDTHS, 0.4 * _WIDTHS), 0.9 / cube.levels)
        moved = jnp.where(changed, jnp.clip(parents + draws.step(widths, *shape), 0, 1), parents)
        anywhere = exploring & (draws.uniform(_CANDIDATES, 1) < 0.1)
        afresh = jnp.isnan(parents) | (changed & cube.choice) | anywhere
        candidates = jnp.where(afresh, draws.uniform(*shape), moved)
        merits, order = lax.top_k(jnp.append(merits, merit(candidates)), _KEPT)
        return (jnp.vstack([kept, candidates])[order], merits), None

    start = rng.uniform(_KEPT, cube.knobs), jnp.full(_KEPT, -1e29, jnp.float32)
    return lax.scan(improve, start, jnp.arange(_ROUNDS))[0]
