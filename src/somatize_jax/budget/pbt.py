"""Population-based training (Jaderberg et al., arXiv 1711.09846)."""

from collections.abc import Sequence
from typing import NoReturn

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from somatize_jax import limits, scheme, splitmix, x64
from somatize_jax._jax import arrays
from somatize_jax.budget.base import Base
from somatize_jax.errors import BudgetError
from somatize_jax.goal import Goal, loss
from somatize_jax.space import Space, allowed, scale

_WORD = 4  # of a seed; the lower ones are for random search, the models and the guided samplers
_REACH = 0.15  # the furthest that a knob moves, as a share of its range on its own scale


@scheme.scheme("pbt:{goal}:every:{every}:share:{share}")
class Pbt(Base):
    """The budget that `Budget.pbt` makes. It ends no trial, so it has no `promote` or `verdict`."""

    goal: Goal = scheme.direction()
    every: int = scheme.count(1)
    share: float = scheme.real(0, 0.5, default=0.25)

    def _rungs(self, steps: int) -> list[int]:
        if self.every >= steps:
            raise BudgetError(
                f"every is {self.every}, but a trial makes only {steps} reports, so none would "
                "ever copy another. Lower it."
            )
        return [*range(self.every, steps, self.every), steps]

    def _survivors(self, trials: int, cuts: int) -> int:
        return trials

    def _refuse_alone(self) -> NoReturn:
        raise BudgetError(f"{self} copies states between trials, which only sweep can do.")

    def _warm_up(self, trials: int, space: Space) -> None:
        """Its kernel is compiled when it is first needed, for the size of each group."""

    def _exploit(
        self,
        space: Space,
        numbers: np.ndarray,
        scores: np.ndarray,
        trials: np.ndarray,
        static: Sequence[int],
        key: splitmix.Key,
        report: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """On the host: the position of the trial whose state each goes on from, and its numbers.

        The trials lie at `numbers[trials, knobs]`. The `static` knobs are never moved, and no knob
        is if the move would break a rule.
        """
        count, size = len(trials), limits.capacity(len(trials), 16)
        moves = ~np.isin(np.arange(len(space)), static)
        table = x64.to_pairs(arrays.padded(np.column_stack([scores, trials, numbers]), size))
        chosen, pairs = _exploit.on_host(
            self, space, table, moves, key, np.array([count, report], np.int32)
        )
        parents, moved = np.asarray(chosen)[:count], x64.from_pairs(pairs)[:count]
        obeys = allowed.holds(space.layout, moved)
        return parents, np.where(obeys[:, None], moved, numbers[parents])


@x64.kernel(effort="small")
def _exploit(
    budget: Pbt,
    space: Space,
    table: x64.Pairs,
    moves: np.ndarray,
    key: splitmix.Key,
    counts: np.ndarray,
) -> tuple[Array, Array]:
    """A row of `table` has a trial's score, its index and its numbers."""
    rows, (count, report) = x64.unpack(table), counts
    losses, trials, numbers = (
        loss(budget.goal, rows[:, 0]),
        rows[:, 1].astype(jnp.uint64),
        rows[:, 2:],
    )
    position = jnp.arange(len(rows), dtype=jnp.int32)
    keys = jnp.where(position < count, arrays.sortable_or_last(losses), arrays.LAST)
    order = lax.sort((keys, position), num_keys=2)[1]  # best first, and NaN last
    rank = arrays.put(order, order, position)

    # Any share above 0 moves at least one trial, and only a trial with a usable score is copied.
    share = x64.unpack(budget.share)
    worst = jnp.minimum(jnp.maximum(jnp.floor(share * count + 1e-9), share > 0), count // 2)
    best = jnp.minimum(worst, ((losses < jnp.inf) & (position < count)).sum())
    stream = splitmix.output(
        splitmix.output(splitmix.output(splitmix.state(key), _WORD), report), trials
    )
    draws = splitmix.unit(splitmix.output(stream[:, None], jnp.arange(1 + len(space))))
    parents = order[(draws[:, 0] * best).astype(jnp.int32)]
    copies = (rank >= count - worst) & (best > 0)

    forms, bounds = scale.Forms.of(space.layout), scale.rows(space.table)
    reach = jnp.maximum(_REACH, 0.75 / scale.levels(forms, bounds))  # so that a level can change
    units = scale.to_unit(forms, bounds, numbers[parents]) + (2 * draws[:, 1:] - 1) * reach
    moved = scale.from_unit(forms, bounds, jnp.clip(units, 0, 1 - 2.0**-53))
    moved = jnp.where(moves & ~jnp.isnan(numbers[parents]), moved, numbers[parents])
    return jnp.where(copies, parents, position), x64.pack(
        jnp.where(copies[:, None], moved, numbers)
    )
