import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from somatize_jax import History, HistoryError, Sampler, Space
from tests.schemes import space

SPACE, TPE = space(0), Sampler.tpe("min", startup=4)
POINTS = Sampler.random(9).ask_many(SPACE, range(20))
SCORES = np.arange(20.0) % 7
WHOLE = History.empty(SPACE).add(POINTS, SCORES)


def test_every_way_of_adding_gives_the_same_history():
    def scanned():
        return jax.lax.scan(
            lambda h, row: (h.add(*row), None), History.empty(SPACE), (POINTS, SCORES)
        )[0]

    singly = mappings = History.empty(SPACE)
    for point, score in zip(POINTS, SCORES, strict=True):
        singly = singly.add(point, score)
        mappings = mappings.add(dict(point), torch.tensor(score, requires_grad=True))
    batch = jax.jit(lambda history: history.add(POINTS, SCORES))(History.empty(SPACE))
    chex.assert_trees_all_equal(
        WHOLE, singly, mappings, batch, scanned(), pickle.loads(pickle.dumps(WHOLE))
    )


def test_adding_leaves_the_old_history_and_its_other_descendants_as_they_were():
    base = History.empty(SPACE).add(POINTS, SCORES)
    first = base.add(TPE.ask(SPACE, 20, base), -1.0)
    before = TPE.ask(SPACE, 21, first)
    second = base.add(TPE.ask(SPACE, 30, base), -2.0)
    chex.assert_trees_all_equal(base, WHOLE)
    assert TPE.ask(SPACE, 20, base) == TPE.ask(SPACE, 20, WHOLE)
    assert TPE.ask(SPACE, 21, first) == before != TPE.ask(SPACE, 21, second)


def test_it_grows_on_the_host_and_overflows_under_a_trace():
    small = History.empty(SPACE, capacity=8)
    assert (len(small.add(POINTS, SCORES)), small.add(POINTS, SCORES).overflowed) == (20, False)
    full = jax.jit(lambda history: history.add(POINTS, SCORES))(small)
    assert full.overflowed
    assert not jax.jit(TPE.draw)(SPACE, 20, full).valid
    for use in (lambda: TPE.ask(SPACE, 20, full), lambda: full.add(POINTS, SCORES)):
        with pytest.raises(HistoryError, match="capacity=20"):
            use()


def test_a_list_of_pairs_is_a_history_however_the_list_is_changed_between_asks():
    def agrees(pairs):
        history = History.empty(SPACE)
        for point, score in pairs:
            history = history.add(point, score)
        return TPE.ask(SPACE, 50, pairs) == TPE.ask(SPACE, 50, history)

    pairs = list(zip(POINTS, SCORES.tolist(), strict=True))
    assert agrees(pairs)
    pairs.append((TPE.ask(SPACE, 20, pairs), None))
    assert agrees(pairs)
    pairs[-1], pairs[1] = (pairs[-1][0], -5.0), (dict(pairs[1][0]), np.array(-9.0))
    assert agrees(pairs)
    pairs[1][0]["shift"] = 0.0
    assert agrees(pairs)
    pairs[1][1][...] = 99
    assert agrees(pairs)
    assert agrees(pairs[5:12])
    assert TPE.ask(SPACE, 50, iter(pairs)) == TPE.ask(SPACE, 50, pairs)


def test_dicts_are_read_and_checked_as_points_are():
    plain = Space().real("x", 0, 1).int("n", 1, 9).choice("c", ["a", "b"]).choice("o", [1, True])
    points = list(Sampler.random().ask_many(plain, range(20)))
    pairs = list(zip(map(dict, points), SCORES, strict=True))
    assert TPE.ask(plain, 20, pairs) == TPE.ask(plain, 20, zip(points, SCORES, strict=True))
    for wrong in ({"x": 1.5}, {"x": float("nan")}, {"n": 10}, {"n": True}, {"c": "z"}):
        with pytest.raises(HistoryError, match=r"finished\[20\] is from another space"):
            TPE.ask(plain, 21, [*pairs, (pairs[0][0] | wrong, 0.0)])


def test_a_running_trial_that_is_added_again_no_longer_counts_as_running():
    sampler, point = Sampler.gp("min"), Sampler.random(3).ask(SPACE, 0)
    assert sampler.ask(SPACE, 21, WHOLE.add(point, None).add(point, 1.0)) == sampler.ask(
        SPACE, 21, WHOLE.add(point, 1.0)
    )


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (SPACE.int("more", 0, 1), "its knobs are"),
        (space(1), "its knob 'lr' is 0.00002 to 0.1, log, not 0.00001"),
    ],
)
def test_a_history_from_another_space_is_refused_by_name(other, message):
    with pytest.raises(HistoryError, match=message):
        TPE.ask(SPACE, 0, History.empty(other))


def test_under_a_trace_a_history_with_other_bounds_gives_no_valid_point():
    assert not jax.jit(TPE.draw)(space(1), 20, WHOLE).valid


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (
            lambda: TPE.ask(SPACE, 0, [({"lr": 0.01}, 1.0)]),
            r"finished\[0\] is from another space.*'beta'",
        ),
        (lambda: TPE.ask(SPACE, 0, [0.5]), r"must be \(point, score\)"),
        (lambda: TPE.ask(SPACE, 0, [(POINTS.point(0), (1, 2))]), "2 scores, for 1 goals"),
        (lambda: Sampler.tpe(["min", "min"]).ask(SPACE, 0, WHOLE), "2 goals"),
        (lambda: WHOLE.add(POINTS, jnp.zeros(3)), r"scores of shape \(20,\), not \(3,\)"),
        (lambda: WHOLE.add(POINTS, SCORES, state="done"), "not one of the states"),
        (lambda: WHOLE.add(POINTS, SCORES, "pruned", step=-1), "step"),
        (
            lambda: WHOLE.add(Sampler.random().ask_many(Space().int("n", 0, 1), [0]), [1]),
            "another space",
        ),
        (lambda: History.empty(SPACE, 10**12), "capacity"),
    ],
)
def test_what_is_not_a_history_of_this_search_is_refused(use, message):
    with pytest.raises(HistoryError, match=message):
        use()
