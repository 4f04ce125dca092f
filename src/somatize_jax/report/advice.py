"""What a search's trials suggest doing next."""

import math

import numpy as np

from somatize_jax._util import notation
from somatize_jax.space.knob import Knob
from somatize_jax.state import State
from somatize_jax.trials import ranking
from somatize_jax.trials.curves import Rows
from somatize_jax.trials.table import TrialTable

_LEAST_TRIALS, _BEST_FEW = 8, 5
_AT_THE_BOUND, _NEAR_THE_BOUND = 0.1, 0.25  # shares of a range
_TAIL = 10  # reports from which a curve's noise is read


def advice(table: TrialTable) -> list[str]:
    """A sentence or two for each thing that is worth knowing."""
    completed, contenders = table.having(State.COMPLETED), table.contenders()
    if len(completed) and not len(contenders):
        return [
            f"None of the {len(completed):,} completed trials meets {table.constraints}. "
            "Run more, or loosen the constraints."
        ]
    found = _on_bounds(table, contenders) if len(contenders) >= _LEAST_TRIALS else []
    if len(table.objectives.goals) == 1 and len(contenders) > 1:
        found += _within_noise(table, *ranking.top(table, 2).tolist())
    return found


def _on_bounds(table: TrialTable, contenders: Rows) -> list[str]:
    ranked = ranking.top(table, len(contenders))
    few = min(_BEST_FEW, len(ranked) // 4)
    if (table.scores[ranked[0]] == table.scores[ranked[-1]]).all():
        return []
    numbers, found = table.numbers(ranked), []
    for knob, column in zip(table.space.knobs, numbers.T, strict=True):
        if knob.slot.options or knob.high - knob.low <= knob.step or np.isnan(column[0]):
            continue
        units = _units(knob, column)
        for side, bound, gaps in (("lower", knob.low, units), ("upper", knob.high, 1 - units)):
            best, others = gaps[:few][~np.isnan(gaps[:few])], gaps[~np.isnan(gaps)]
            close = best[0] <= _AT_THE_BOUND and np.median(best) <= _NEAR_THE_BOUND
            if close and _nearer_is_better(others):
                found.append(
                    f"The best trials lie at the {side} bound of {notation.write(knob.slot.name)}, "
                    f"{knob.write(bound)}. If it can go further, widen its range."
                )
    return found


def _units(knob: Knob, numbers: np.ndarray) -> np.ndarray:
    """From 0 to 1: where numbers lie on a knob's scale."""
    if knob.slot.scale == "linear":
        return (numbers - knob.low) / (knob.high - knob.low)
    reverse = knob.slot.scale == "reverse_log"
    along = knob.low + (knob.high - numbers) if reverse else numbers
    units = np.log(along / knob.low) / math.log(knob.high / knob.low)
    return 1 - units if reverse else units


def _nearer_is_better(gaps: np.ndarray) -> bool:
    """Whether trials, best first, lie further from a bound as they get worse, beyond chance."""
    if len(gaps) < _LEAST_TRIALS // 2 or gaps.min() == gaps.max():
        return False
    return bool(np.corrcoef(np.arange(len(gaps)), gaps)[0, 1] * math.sqrt(len(gaps) - 1) > 1.5)


def _within_noise(table: TrialTable, first: int, second: int) -> list[str]:
    gap = abs(table.scores.item(first, 0) - table.scores.item(second, 0))
    folds = [table.fold_scores.values(row) for row in (first, second)]
    with np.errstate(invalid="ignore", over="ignore"):
        if len(folds[0]) == len(folds[1]) > 1:  # what a fold does to both of them is no noise
            noise = np.std(folds[0] - folds[1], ddof=1) / math.sqrt(len(folds[0]))
            source = "their folds or repeats"
        else:
            noise = math.hypot(_jitter(table, first), _jitter(table, second))
            source = "their last reports"
    if not gap < 2 * noise:
        return []
    best, next_ = (table.trial(row).index for row in (first, second))
    return [
        f"The winner, trial {best}, is within the noise of trial {next_}: it leads by {gap:.2g}, "
        f"and {source} give a standard error of {noise:.2g}. To tell them apart, run the best "
        "few again with confirm."
    ]


def _jitter(table: TrialTable, row: int) -> float:
    """The standard deviation of a curve's last reports around their trend, or NaN if unknown."""
    column = table.first_curve(row)
    if column is None or column.lengths[row] < _TAIL:
        return math.nan
    tail = column.values(row)[-_TAIL:]
    if not np.isfinite(tail).all() or len(set(np.sign(np.diff(tail)))) == 1:
        return math.nan
    return float(np.sqrt(np.mean(np.diff(tail, 2) ** 2) / 6))
