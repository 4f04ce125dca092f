"""Threshold and patience, and what holds of every pruner."""

import math

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch

from somatize_jax import Curves, GoalError, Pruner, PrunerError, ScoreError

FIELD = [[0.5] * 6] * 5
ALL = [Pruner.median("min", warmup=3), Pruner.threshold(-1, 1.5), Pruner.patience(3, "min", 0.1)]
every = pytest.mark.parametrize("pruner", ALL, ids=str)


def test_a_threshold_needs_no_other_trial_and_looks_strictly_at_the_latest_report():
    pruner = Pruner.threshold(lower=0.1, upper=2.5)
    assert [pruner.verdict(mine) for mine in ([2.5], [0.1], [9, 1])] == [None] * 3
    assert (pruner.verdict([1, 2.6]).bar, pruner.verdict([0]).bar) == (2.5, 0.1)


def test_patience_prunes_a_trial_that_the_field_has_no_complaint_about():
    flat = [0.2, 0.1, 0.1, 0.15, 0.1]
    assert Pruner.median("min").verdict(flat, FIELD) is None
    assert Pruner.patience(3, "min").verdict(flat[:-1]) is None
    assert Pruner.patience(3, "min").verdict(flat).kind == "patience"


def test_a_delta_stops_noise_from_looking_like_progress():
    creeping = [1.0, 0.99, 0.98, 0.97]
    assert Pruner.patience(3, "min").verdict(creeping) is None
    assert Pruner.patience(3, "min", min_delta=0.1).verdict(creeping)
    assert Pruner.patience(3, "min", min_delta=0.025).verdict(creeping) is None  # gains add up


def test_patience_counts_from_the_first_report_that_is_a_number():
    assert Pruner.patience(2, "max").verdict([math.nan, math.nan, 1, 1]) is None
    assert Pruner.patience(2, "max").verdict([math.nan, 1, math.nan, 0]).bar == 1


@pytest.mark.parametrize("pruner", [*ALL, Pruner.diverged()], ids=str)
def test_nan_is_pruned_by_every_scheme_even_in_the_warmup(pruner):
    reason = pruner.verdict([0.1, math.nan])
    assert (reason.kind, reason.step, reason.bar) == ("diverged", 2, None)
    assert pruner.verdict([]) is None


def test_infinity_is_pruned_only_in_the_bad_direction():
    for make in (Pruner.median, lambda goal: Pruner.patience(9, goal)):
        assert (
            make("min").verdict([math.inf]).kind
            == make("max").verdict([-math.inf]).kind
            == "diverged"
        )
        assert make("max").verdict([math.inf]) is None
    assert Pruner.diverged().verdict([math.inf]) is None


def test_every_reason_says_enough_to_act_on():
    assert [str(pruner.verdict([1, 1, 1, 2], FIELD)) for pruner in ALL] == [
        "percentile at step 4: the best so far, 1, is worse than the bar of 0.5 set by 5 others",
        "threshold at step 4: the score, 2, is beyond the bound of 1.5",
        "patience at step 4: 3 reports have not improved on 1; the latest is 2",
    ]


@every
def test_a_population_is_judged_as_its_members_would_be(pruner):
    rng = np.random.default_rng(1)
    values, lengths = rng.normal(size=(200, 9)), rng.integers(0, 10, 200)
    values[rng.random(values.shape) < 0.05] = np.nan
    ragged = [row[:length] for row, length in zip(values, lengths, strict=True)]
    alone = [str(pruner.verdict(mine, ragged[:60])) for mine in ragged]
    for mine in (Curves(values, lengths), ragged):
        verdicts = pruner.judge(mine, ragged[:60])
        assert [str(verdicts.reason(trial)) for trial in range(200)] == alone
        assert verdicts.pruned.tolist() == [reason != "None" for reason in alone]
    assert 30 < alone.count("None") < 170


FORMS = [
    lambda curve: tuple(map(np.float32, curve)),
    lambda curve: list(map(jnp.float32, curve)),
    lambda curve: jnp.array(curve, jnp.bfloat16),
    lambda curve: [torch.tensor(x, requires_grad=True) * 1 for x in curve],
    lambda curve: [torch.tensor([x], dtype=torch.bfloat16) for x in curve],
    lambda curve: torch.tensor(curve, requires_grad=True),
    lambda curve: pd.Series(curve, index=range(9, 9 + len(curve))),
]


@every
@pytest.mark.parametrize("form", FORMS, ids=range(len(FORMS)))
def test_scores_of_any_type_give_the_same_verdict(pruner, form):
    mine = [1.0, 1.25, 1.0, 2.0]
    assert (
        pruner.verdict(form(mine), list(map(form, FIELD)))
        == pruner.verdict(mine, FIELD)
        is not None
    )


def test_a_pruned_trial_simply_stops_being_stepped_and_a_good_one_runs_to_the_end():
    def steps_taken(level):
        reported = []
        for _ in range(6):
            reported.append(level)
            if Pruner.median("min", warmup=1).verdict(reported, FIELD):
                break
        return len(reported)

    assert (steps_taken(0.9), steps_taken(0.4)) == (2, 6)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: Pruner.percentile(101, "min"), PrunerError),
        (lambda: Pruner.percentile(-1, "min"), PrunerError),
        (lambda: Pruner.median("min", warmup=-1), PrunerError),
        (lambda: Pruner.threshold(2, 1), PrunerError),
        (lambda: Pruner.threshold(upper=math.nan), PrunerError),
        (lambda: Pruner.patience(0, "min"), PrunerError),
        (lambda: Pruner.patience(1, "min", math.nan), PrunerError),
        (lambda: Pruner.patience(1, "min", -0.1), PrunerError),
        (lambda: Pruner.median("mni"), GoalError),
        (lambda: Pruner.median(None), GoalError),
        (lambda: Pruner.diverged().verdict(0.5), ScoreError),
        (lambda: Pruner.diverged().verdict(["0.5"]), ScoreError),
        (lambda: Pruner.diverged().verdict([0.5, None]), ScoreError),
        (lambda: Pruner.median("min").verdict([0.5], [0.1, 0.2]), ScoreError),
        (lambda: Pruner.median("min").verdict([0.5], [[0.1, None]]), ScoreError),
        (lambda: Curves(np.zeros((2, 3)), [1, 4]), ScoreError),
    ],
)
def test_bad_settings_and_scores_are_refused(make, error):
    with pytest.raises(error):
        make()


def test_the_long_names_of_the_goals_mean_the_same():
    assert (Pruner.median("minimize"), Pruner.median(" Maximize")) == (
        Pruner.median("min"),
        Pruner.median("max"),
    )
