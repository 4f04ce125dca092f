import random

import pytest

from somatize_jax import Sampler, SamplerError, Space


def walk(space, steps=5, shuffle=None):
    grid = Sampler.grid(steps, shuffle)
    return list(grid.ask_many(space, range(grid.total(space))))


def levels(space, steps):
    return [point["x"] for point in walk(space, steps)]


def test_a_grid_walks_every_combination_once_with_the_first_knob_fastest_then_runs_out():
    space = Space().real("x", 0, 1).choice("c", ["a", "b"])
    assert [tuple(p.values()) for p in walk(space, 3)] == [
        (x, c) for c in "ab" for x in (0, 0.5, 1)
    ]
    assert Sampler.grid(3).ask(space, 6) is None
    assert Sampler.grid(3).draw(space, [5, 6]).valid.tolist() == [True, False]


@pytest.mark.parametrize(
    ("space", "steps", "expected"),
    [
        (Space().real("x", 0.1, 0.7), 7, [0.1 + (0.7 - 0.1) * i / 6 for i in range(6)] + [0.7]),
        (Space().real("x", 0.1, 0.7), 1, [0.1]),
        (Space().real("x", 0.3, 0.3), 5, [0.3]),
        (Space().int("x", 2, 4), 5, [2, 3, 4]),
        (Space().int("x", 1, 5, log=True), 5, [1, 2, 3, 4, 5]),
        (Space().int("x", -5, 5), 5, [-5, -3, 0, 3, 5]),
        (Space().int("x", 1, 10, log=True), 8, [1, 2, 3, 4, 5, 7, 10]),
        (Space().int("x", 0, 30, step=5), 2, [0, 5, 10, 15, 20, 25, 30]),
        (Space().real("x", 0.1, 0.7, step=0.2), 2, [0.1, 0.3, 0.5, 0.7]),
        (Space().choice("x", list("abc")), 2, list("abc")),
    ],
    ids=str,
)
def test_a_knob_has_the_levels_that_the_rules_give_it(space, steps, expected):
    assert levels(space, steps) == expected


def test_a_logarithmic_range_has_exact_ends_and_even_ratios():
    found = levels(Space().real("x", 1e-5, 0.1, log=True), 5)
    assert (found[0], found[-1]) == (1e-5, 0.1)
    assert found == pytest.approx([1e-5, 1e-4, 1e-3, 1e-2, 0.1], 1e-13, 0)
    assert levels(Space().real("x", 1, 100, scale="reverse_log"), 3) == pytest.approx([1, 91, 100])


@pytest.mark.parametrize("seed", range(8))
def test_conditional_knobs_give_each_distinct_point_once(seed):
    rng, space, points, values = random.Random(seed), Space(), [{}], {}
    for name in "abcdef":
        parents = rng.sample(sorted(values), min(len(values), rng.choice([0, 1, 1, 2])))
        when = {parent: rng.sample(values[parent], rng.randint(1, 2)) for parent in parents}
        if rng.random() < 0.5:
            space, grid = space.choice(name, ["x", "y", "z"], when=when), ["x", "y", "z"]
            values[name] = grid
        else:
            space, grid = space.int(name, 0, 4, when=when), [0, 2, 4]
            values[name] = [0, 1, 2, 4]  # the grid misses 1
        active = [all(point.get(p) in when[p] for p in when) for point in points]
        points = [
            point | extra
            for point, on in zip(points, active, strict=True)
            for extra in ([{name: value} for value in grid] if on else [{}])
        ]
    found = walk(space, 3, shuffle=seed if seed % 2 else None)
    assert len(found) == len(points)
    assert set(found) == set(map(space.point, points))


def test_the_order_under_conditions_is_the_documented_one():
    space = Space().choice("opt", ["adam", "sgd", "lion"]).int("m", 0, 1, when={"opt": "sgd"})
    assert list(map(str, walk(space))) == ["opt=sgd,m=0", "opt=sgd,m=1", "opt=adam", "opt=lion"]
    assert list(map(str, walk(space.freeze({"opt": "adam"})))) == ["opt=adam"]


def test_a_shuffle_reorders_the_same_points():
    space = Space().int("a", 0, 4).real("b", 0, 1).choice("c", [1, 2, 3])
    orders = [walk(space, shuffle=seed) for seed in (None, 0, 1)]
    assert set(orders[0]) == set(orders[1]) == set(orders[2])
    assert orders[0] != orders[1] != orders[2]


def test_a_huge_grid_has_an_exact_total_and_shuffled_moves_every_knob():
    space = Space()
    for knob in range(60):
        space = space.real(f"x{knob}", 0, 1)
    grid = Sampler.grid(5, shuffle=0)
    points = grid.ask_many(space, range(200))
    assert grid.total(space) == 5**60
    assert len(set(points)) == 200
    assert all(len(set(points[name].tolist())) == 5 for name in space.names())
    assert Sampler.grid(5).ask(space, 2**32 - 1)["x13"] == 0.75


def test_steps_and_shuffle_are_checked_at_construction():
    with pytest.raises(SamplerError, match="from 1 to 65,536, not 0"):
        Sampler.grid(0)
    assert Sampler.sobol().total(Space().int("x", 0, 1)) is None
