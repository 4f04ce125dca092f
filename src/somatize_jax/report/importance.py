"""How much each knob matters."""

import numpy as np

from somatize_jax._util.extras import need
from somatize_jax.state import State
from somatize_jax.trials.ranking import in_order, thinned
from somatize_jax.trials.table import TrialTable


def importances(table: TrialTable, objective: int) -> dict[str, float]:
    """Each knob's share of the score's variation, interactions included, largest first.

    A forest is fitted to the trials, and a knob counts for as much as shuffling it moves the
    forest's predictions. With fewer than two different scores, nothing can be said.
    """
    rows = thinned(in_order(table, objective, State.COMPLETED, State.PRUNED), 2000)
    scores = table.scores[rows, objective]
    if len(np.unique(scores)) < 2:
        return {}
    if (table.states[rows] == State.PRUNED.code).any():
        scores = np.arange(len(rows), dtype=float)  # scores from different steps only have an order
    else:  # a few runs that blew up would otherwise be all that is explained
        bound = scores[int(0.95 * (len(rows) - 1) + 0.5)]
        scores = np.clip(scores, *sorted((scores[0], bound))) if bound != scores[0] else scores
    scores = scores / 2 - scores[0] / 2
    numbers = np.nan_to_num(table.points.own_numbers(rows), nan=-np.inf, neginf=-np.inf)
    places = np.stack([np.unique(column, return_inverse=True)[1] for column in numbers.T], axis=1)
    forest = need("sklearn.ensemble", "plots").ExtraTreesRegressor(
        32, min_samples_leaf=1 + len(rows) // 500, random_state=0
    )
    forest.fit(places, scores / np.abs(scores).max())
    rng = np.random.default_rng(0)
    probes, others = places[rng.integers(len(rows), size=(2, 1000))]
    usual, moved = forest.predict(probes), {}
    for knob, slot in enumerate(table.space.layout):
        shuffled = np.where(np.arange(places.shape[1]) == knob, others, probes)
        moved[slot.name] = float(np.mean((forest.predict(shuffled) - usual) ** 2))
    total = sum(moved.values()) or 1.0
    return {
        knob: moved[knob] / total for knob in sorted(moved, key=moved.__getitem__, reverse=True)
    }
