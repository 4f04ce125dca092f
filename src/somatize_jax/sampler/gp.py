"""Bayesian optimisation with a Gaussian process."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import scheme, splitmix
from somatize_jax._jax import arrays
from somatize_jax._random.rng import Dice
from somatize_jax.goal import Goals
from somatize_jax.sampler.cube import Cube
from somatize_jax.sampler.evidence import Evidence
from somatize_jax.sampler.guided import Guided, Propose, Turn
from somatize_jax.sampler.process import acquisition, fitting
from somatize_jax.sampler.process.covariance import place
from somatize_jax.sampler.sobol import Sobol

_STARTUP = 4
_TRIALS, _LATEST = 128, 32  # the model sees the latest trials, and the best of the others
_ROOM = 0.02  # to leave around a running trial, however sure the model is
_CANDIDATES, _ROUNDS, _KEPT = 192, 4, 8
_WIDTHS = np.geomspace(0.01, 0.3, _CANDIDATES, dtype=np.float32)[:, None]
_BREADTHS = np.arange(_CANDIDATES)[:, None] * 0.618 % 1


@scheme.scheme("gp:{seed}:{goal}")
class Gp(Guided):
    """Proposes where a Gaussian process expects the most improvement."""

    least_capacity = 1  # its cost grows with the capacity, up to `_TRIALS`
    goal: Goals = scheme.direction(several=True)
    seed: splitmix.Seed = scheme.seed()

    def _fit(self, evidence: Evidence, summary: Any) -> Propose:
        cube, seen = evidence.cube, _chosen(evidence)
        units, present = seen.units(seen.index), seen.telling
        models = lax.map(lambda excess: fitting.fit(cube, units, excess, present), _targets(seen))
        each = [jax.tree.map(lambda x, at=at: x[at], models) for at in range(len(seen.losses))]
        starting = (seen.completed | seen.pruned).sum() < _STARTUP

        def propose(turn: Turn) -> tuple[Array, Array]:
            trials = place(cube, jnp.vstack([units, turn.running.units]))[0]
            known = jnp.append(present, turn.running.present)
            if len(each) == 1:
                worth = acquisition.improvement(each[0], trials, known)
            else:
                worth = acquisition.volume_gain(each, trials, known)

            def merit(candidates: Array) -> Array:
                numbers = cube.numbers(candidates)
                at = place(cube, cube.units(cube.masked(numbers)))[0]
                gaps = jnp.abs(at.position[:, None] - trials.position[len(units) :]).max(axis=2)
                found = worth(at) - 1e3 * ((gaps < _ROOM) & turn.running.present).any(axis=1)
                return jnp.where(turn.tried(numbers) | jnp.isnan(found), -jnp.inf, found)

            leaders = jnp.minimum(present.sum(dtype=jnp.float32), 10 if len(each) == 1 else 24)
            found, merits = _search(cube, merit, units, leaders, turn.dice)
            # The first points keep away from the bounds, where optima are rare.
            opening = Sobol.of_fields(seed=self.seed).units(cube.knobs, turn.trial)
            opening = jnp.where(
                cube.choice | (evidence.size > 2 * _STARTUP), opening, 0.1875 + 0.625 * opening
            )
            spares = turn.dice.uniform(*found.shape)
            found = jnp.where(starting, spares.at[0].set(opening.astype(jnp.float32)), found)
            return cube.numbers(found), jnp.where(starting, 0, merits)

        return propose


def _chosen(evidence: Evidence) -> Evidence:
    """The trials that the model sees, best first."""
    standing = evidence.standing()
    latest = evidence.telling & (evidence.index >= evidence.size - _LATEST)
    at, present = evidence.lowest(jnp.where(latest, -1, standing), min(evidence.capacity, _TRIALS))
    order = lax.top_k(-jnp.where(present, standing[at], jnp.inf), len(at))[1]
    return evidence.subset(at[order], present.sum(dtype=jnp.int32))


def _targets(seen: Evidence) -> Array:
    """`[objectives, trials]`: each loss above the lowest, in units of the lower quartile of that.

    A trial that failed counts as the worst, which keeps the search out of its region.
    """
    scored, excess = seen.completed, seen.excess
    if len(excess) == 1:  # scores from different steps can be compared only by their standing
        scored, standing = scored | seen.pruned, seen.standing()
        excess = jnp.where(
            seen.pruned.any(), (standing[:, None] > standing).sum(axis=1, dtype=jnp.float32), excess
        )
    excess = jnp.where(
        scored, excess, jnp.max(excess, axis=1, keepdims=True, where=scored, initial=0)
    )
    above = scored & (excess > 0)
    ordered = -lax.top_k(jnp.where(above, -excess, -jnp.inf), seen.capacity)[0]
    quartile = jnp.take_along_axis(
        ordered, above.sum(axis=1, keepdims=True) // 4, axis=1, mode="clip"
    )
    failed = seen.telling & ~scored
    return jnp.maximum(jnp.minimum(excess / quartile, 1e20), failed) * seen.telling


def _search(
    cube: Cube, merit: Callable[[Array], Array], trials: Array, leaders: Array, dice: Dice
) -> tuple[Array, Array]:
    """The best candidates from rounds of mutating the leading trials, and then the best so far."""
    shape = (_CANDIDATES, cube.knobs)
    chances = ((0.8 / cube.knobs) ** _BREADTHS).astype(np.float32)  # from one knob to all of them

    def improve(best: tuple[Array, Array], number: Array) -> tuple[tuple[Array, Array], None]:
        (kept, merits), roll, wide = best, dice.fork(number), number < _ROUNDS // 2
        pick = roll.uniform(_CANDIDATES) ** 4
        leader = arrays.look_up(trials, (pick * leaders).astype(jnp.int32))
        parent = jnp.where(wide, leader, arrays.look_up(kept, (pick * _KEPT).astype(jnp.int32)))
        luck = roll.uniform(*shape)
        changed = (luck < chances) | (luck == luck.min(axis=1, keepdims=True))
        widths = jnp.maximum(jnp.where(wide, _WIDTHS, 0.4 * _WIDTHS), 0.9 / cube.levels)
        moved = jnp.where(changed, jnp.clip(parent + roll.step(widths, *shape), 0, 1), parent)
        afresh = (
            jnp.isnan(parent)
            | (changed & cube.choice)
            | (wide & (roll.uniform(_CANDIDATES, 1) < 0.1))
        )
        candidates = jnp.where(afresh, roll.uniform(*shape), moved)
        merits, at = lax.top_k(jnp.append(merits, merit(candidates)), _KEPT)
        return (jnp.vstack([kept, candidates])[at], merits), None

    start = dice.uniform(_KEPT, cube.knobs), jnp.full(_KEPT, -1e29, jnp.float32)
    return lax.scan(improve, start, jnp.arange(_ROUNDS))[0]
