import numpy as np
import pytest

from somatize_jax import Budget, BudgetError
from tests import reference

HYPERBAND = Budget.hyperband("min", min_steps=1)


def test_the_brackets_are_those_of_the_paper():
    plan = HYPERBAND.plan(143, 81)
    assert [bracket[0] for bracket in plan] == [(81, 1), (34, 3), (15, 9), (8, 27), (5, 81)]
    assert plan[1] == [(34, 3), (11, 9), (3, 27), (1, 81)]
    assert len(HYPERBAND.plan(1000, 243)) == 6


def test_trials_take_the_slots_in_the_order_of_the_shuffle_with_seed_0():
    slots = np.repeat(range(5), [81, 34, 15, 8, 5])
    assert HYPERBAND.brackets(81).tolist() == slots[reference.shuffled(0, 143)].tolist()


@pytest.mark.parametrize("trials", [1, 7, 143, 1000])
def test_any_number_of_trials_is_shared_out(trials):
    assert sum(bracket[0][0] for bracket in HYPERBAND.plan(trials, 50)) == trials


def test_a_trial_is_judged_only_at_its_own_rungs_and_against_its_own_bracket():
    brackets = HYPERBAND.brackets(9)
    mine, rival = np.flatnonzero(brackets == 1)[:2].tolist()
    strangers = {int(trial): [0.0] * 9 for trial in np.flatnonzero(brackets != 1)}

    def spoken(others):
        return [
            n for n in range(1, 10) if HYPERBAND.verdict([1.0] * n, others, trial=mine, steps=9)
        ]

    assert spoken(strangers) == []
    assert spoken(strangers | {rival: [0.0] * 9}) == [3]


def test_a_cycle_too_long_to_hold_is_refused():
    with pytest.raises(BudgetError, match="Raise min_steps"):
        Budget.hyperband("min", factor=10**9).plan(10, 5)
