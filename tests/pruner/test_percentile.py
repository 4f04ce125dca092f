import math

import jax
import numpy as np
import pytest

from somatize_jax import Curves, Pruner

FIELD = [[1.0, 0.8, 0.6], [2.0, 1.8, 1.6], [3.0, 2.8, 2.6]]
MEDIAN = Pruner.median("min", startup=3)


def test_the_median_drops_what_is_behind_and_keeps_what_is_not():
    assert MEDIAN.verdict([2.5, 1.9], FIELD).kind == "percentile"
    assert MEDIAN.verdict([2.5, 1.7], FIELD) is None


def test_a_trial_that_ties_is_not_pruned():
    assert MEDIAN.verdict([2.5, 1.8], FIELD) is None
    assert MEDIAN.verdict([2.5, math.nextafter(1.8, 2)], FIELD)


def test_host_scores_keep_all_their_bits_across_a_users_jit():
    pruned = jax.jit(lambda mine, others: MEDIAN.judge(mine, others).pruned)
    mine = Curves([[2.5, 1.8], [2.5, math.nextafter(1.8, 2)]])
    assert pruned(mine, Curves(FIELD)).tolist() == [False, True]


def test_warmup_buys_a_slow_starter_its_reports():
    patient = Pruner.median("min", warmup=2, startup=1)
    assert patient.verdict([9, 9], FIELD) is None
    assert patient.verdict([9, 9, 9], FIELD)


def test_startup_stops_the_first_finisher_becoming_the_bar():
    assert MEDIAN.verdict([9], FIELD[:2]) is None
    assert Pruner.median("min", startup=0).verdict([9], []) is None
    assert not Pruner.median("min", startup=0).judge([[9], [8]], []).pruned.any()


def test_only_the_trials_that_got_this_far_have_a_say():
    others = [*FIELD, [0.1], [0.1], [0.1], [0.1]]
    assert MEDIAN.verdict([1.5], others)
    assert MEDIAN.verdict([1.5, 1.5], others) is None
    assert MEDIAN.verdict([9] * 4, others) is None


def test_a_run_that_touched_a_good_number_survives_a_bad_report():
    assert MEDIAN.verdict([0.5, 50], FIELD) is None


def test_a_smaller_p_prunes_more():
    pruned = [
        bool(Pruner.percentile(p, "min", startup=1).verdict([2], FIELD)) for p in (0, 25, 75, 100)
    ]
    assert pruned == [True, True, False, False]


def test_an_infinity_among_the_others_does_not_spoil_the_bar():
    assert MEDIAN.verdict([9], [[0.2], [0.4], [math.inf]]).bar == 0.4
    assert Pruner.percentile(75, "min", startup=3).verdict([9], [[0.2], [0.4], [math.inf]]) is None
    assert (
        Pruner.percentile(25, "min", startup=3).verdict([0], [[-math.inf], [1], [2]]).bar
        == -math.inf
    )


def test_a_nan_among_the_others_is_skipped():
    reason = MEDIAN.verdict([9, 9], [[1, math.nan], [math.nan, 2], [3, 3], [math.nan, math.nan]])
    assert (reason.bar, reason.count) == (2, 3)


@pytest.mark.parametrize("seed", range(10))
def test_the_bar_is_numpys_percentile_from_either_end(seed):
    rng = np.random.default_rng(seed)
    others = [rng.normal(size=length).tolist() for length in rng.integers(1, 9, 40)]
    p, reports = rng.uniform(0, 100), int(rng.integers(1, 7))
    field = [min(curve[:reports]) for curve in others if len(curve) >= reports]
    low = Pruner.percentile(p, "min").verdict([99] * reports, others)
    high = Pruner.percentile(p, "max").verdict([-99] * reports, [np.negative(c) for c in others])
    assert low.bar == -high.bar == pytest.approx(np.percentile(field, p), 1e-12)
    assert low.count == len(field)


def test_lists_that_are_passed_again_are_read_as_they_now_stand():
    rng, pruner, others = np.random.default_rng(0), Pruner.median("min", startup=1), []
    for turn in range(60):
        others.append(rng.random(rng.integers(1, 6)).tolist())
        if turn % 7 == 3:
            others[rng.integers(len(others))][0] = -1.0
        if turn % 11 == 5:
            others[rng.integers(len(others))].append(0.0)
        if turn % 13 == 12:
            others = others[:-3]
        if turn == 40:
            others.append([changing := np.array(0.5), 0.5])
        if turn > 40:
            changing -= 0.1
        expected = pruner.verdict([2.0, 2.0], Curves.of(others))
        assert pruner.verdict([2.0, 2.0], others) == expected
