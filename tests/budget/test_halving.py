import math

import numpy as np
import pytest

from somatize_jax import Budget, BudgetError

HALVING = Budget.halving("min", min_steps=1)


def test_rungs_are_powers_of_the_factor_and_then_the_last_step():
    assert HALVING.plan(100, 50) == [[(100, 1), (33, 3), (11, 9), (3, 27), (1, 50)]]
    assert Budget.halving("max", 2, min_steps=4).plan(3, 16) == [[(3, 4), (1, 8), (1, 16)]]
    assert HALVING.plan(5, 1) == [[(5, 1)]]


@pytest.mark.parametrize("seed", range(10))
def test_the_best_share_goes_on_with_ties_to_the_lower_index_and_never_a_nan(seed):
    rng = np.random.default_rng(seed)
    scores = rng.choice([0.0, -0.0, 1, 2, math.inf, -math.inf, math.nan, math.nan], 30)
    reached, factor = rng.random(30) < rng.random(), int(rng.integers(2, 5))
    ranked = sorted((scores[i], i) for i in range(30) if reached[i] and not np.isnan(scores[i]))
    expected = sorted(i for _, i in ranked[: max(1, reached.sum() // factor)])
    assert (
        np.flatnonzero(Budget.halving("min", factor).promote(scores, reached)).tolist() == expected
    )
    assert (
        np.flatnonzero(Budget.halving("max", factor).promote(-scores, reached)).tolist() == expected
    )


def test_host_scores_are_ranked_at_full_precision():
    assert HALVING.promote([1 + 1e-12, 1.0]).tolist() == [False, True]


def test_a_verdict_comes_only_at_a_rung_before_the_last():
    others = [[0.1] * 9] * 5
    spoken = [n for n in range(10) if HALVING.verdict([0.5] * n, others, trial=5, steps=9)]
    assert spoken == [1, 3]


def test_a_verdict_counts_the_trials_that_reached_the_rung():
    others = [[1, 1, 0.1], [0.0], [0.0], [0.0], [1, 1, 0.3]]
    reason = HALVING.verdict([1, 1, 0.2], others, trial=5, steps=9)
    assert (reason.kind, reason.step, reason.value, reason.bar, reason.count) == (
        "halving",
        3,
        0.2,
        0.1,
        3,
    )
    assert HALVING.verdict([0.0, 1, 0.2], others, trial=5, steps=9, score="best") is None


def test_a_tie_goes_to_the_lower_index_whichever_ran_first():
    assert HALVING.verdict([1.0], {7: [1.0]}, trial=3, steps=9) is None
    assert HALVING.verdict([1.0], {2: [1.0]}, trial=3, steps=9)


def test_the_first_trial_goes_on_unless_it_is_nan():
    mine = [5.0]
    assert HALVING.verdict(mine, [mine], trial=1, steps=9) is None
    assert HALVING.verdict([math.nan], [], trial=0, steps=9).kind == "diverged"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Budget.halving("min", factor=1), "factor must be from 2"),
        (lambda: Budget.halving("min", factor=2.5), "whole number"),
        (lambda: Budget.halving("min", min_steps=0), "min_steps"),
        (
            lambda: Budget.halving("min", min_steps=10).plan(9, 5),
            "min_steps is 10, but a trial has only 5",
        ),
        (lambda: HALVING.plan(0, 5), "n_trials"),
        (lambda: HALVING.promote(0.5), "population"),
    ],
)
def test_what_cannot_be_shared_out_is_refused(make, message):
    with pytest.raises(BudgetError, match=message):
        make()
