"""Rules between knobs: how they are read, and that no sampler breaks one."""

import itertools
import pickle

import jax
import numpy as np
import pytest

from somatize_jax import History, ReadError, Sampler, SamplerError, Space, SpaceError
from tests import reference
from tests.sampler.searching import search

KNOBS = (
    Space()
    .int("width", 1, 12)
    .int("heads", 1, 4)
    .choice("opt", ["adam", "sgd"])
    .real("momentum", 0, 1, step=0.5, when={"opt": "sgd"})
    .choice("depth", [None, 2, 4])
    .choice("norm", [True, False])
)
EVERY = [
    {"width": w, "heads": h, "opt": o, "depth": d, "norm": n} | m
    for w, h, d, n in itertools.product(range(1, 13), range(1, 5), [None, 2, 4], [True, False])
    for o, m in [("adam", {}), *(("sgd", {"momentum": x}) for x in (0, 0.5, 1))]
]
SPACE = Space().int("width", 8, 64).int("heads", 1, 8).real("lr", 1e-3, 1, log=True)
SPACE = SPACE.real("free", 0, 1).where("width % heads == 0 and lr * width < 2")


def obeys(point):
    return point["width"] % point["heads"] == 0 and point["lr"] * point["width"] < 2


def is_allowed(space, values):
    try:
        space.point(values)
    except SpaceError:
        return False
    return True


RULES = {
    "width % heads == 0": lambda p: p["width"] % p["heads"] == 0,
    "2 ** heads <= width // 2 + 1 < 6": lambda p: 2 ** p["heads"] <= p["width"] // 2 + 1 < 6,
    "opt == 'adam' or -width / heads > -2": lambda p: (
        p["opt"] == "adam" or p["width"] < 2 * p["heads"]
    ),
    "momentum * heads < 1": lambda p: p.get("momentum", 0) * p["heads"] < 1,
    "depth == None or depth > heads": lambda p: p["depth"] is None or p["depth"] > p["heads"],
    'not (norm and opt != "sgd")\n and heads not in (2, 3)': lambda p: (
        not (p["norm"] and p["opt"] != "sgd") and p["heads"] in (1, 4)
    ),
}


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_means_what_it_would_in_python_and_holds_for_an_inactive_knob(rule):
    space = KNOBS.where(rule)
    assert [is_allowed(space, point) for point in EVERY] == list(map(RULES[rule], EVERY))
    assert KNOBS.where(str(space).rpartition("where ")[2]) == space != KNOBS


@pytest.mark.parametrize(
    ("rule", "shuffle"), [(list(RULES)[1], None), (list(RULES)[3], 1), (list(RULES)[4], None)]
)
def test_a_grid_counts_and_covers_only_the_points_that_meet_the_rules(rule, shuffle):
    space, grid = KNOBS.where(rule), Sampler.grid(12, shuffle)
    wanted = {KNOBS.point(point) for point in EVERY if RULES[rule](point)}
    assert grid.total(space) == len(wanted)
    *points, past = grid.ask_many(space, range(len(wanted) + 1))
    assert (set(points), past) == (wanted, None)


@pytest.mark.usefixtures("optimized")
@pytest.mark.parametrize("sampler", [Sampler.random(3), Sampler.sobol(3)], ids=str)
def test_a_point_follows_from_its_index_alone_and_under_jit(sampler):
    points = list(sampler.ask_many(SPACE, range(8200)))
    assert all(map(obeys, points))
    assert sampler.ask(SPACE, 8199) == points[8199]
    assert list(jax.jit(jax.vmap(sampler.draw, (None, 0)))(SPACE, np.arange(50))) == points[:50]
    for point, free in zip(points, sampler.ask_many(Space(SPACE.knobs), range(50)), strict=False):
        assert point == free if obeys(free) else point["free"] == free["free"]


def test_a_point_is_drawn_again_by_the_portable_rule():
    space = Space().int("free", 0, 9).int("a", 0, 99).int("b", 0, 99).where("a + b < 30")
    points = [tuple(point.values()) for point in Sampler.random(7).ask_many(space, range(40))]
    for trial, found in enumerate(points):
        free, a, b = (reference.random_unit(7, trial, knob) for knob in range(3))
        stream = reference.word(reference.word(7, 5), trial)
        for attempt in itertools.count():
            if int(a * 100) + int(b * 100) < 30:
                break
            words = (reference.word(reference.word(stream, attempt), knob) for knob in (1, 2))
            a, b = ((word >> 11) / 2**53 for word in words)
        assert found == (int(free * 10), int(a * 100), int(b * 100))
    assert points[:3] == [(6, 3, 17), (1, 5, 23), (4, 0, 8)]


@pytest.mark.parametrize("make", [Sampler.tpe, Sampler.gp, Sampler.cmaes], ids=lambda f: f.__name__)
def test_a_guided_sampler_breaks_no_rule_even_if_the_optimum_does(make):
    points, _ = search(make("max"), SPACE, lambda point: point["lr"] * point["width"], 60)
    assert all(map(obeys, points))
    assert max(point["lr"] * point["width"] for point in points) > 1.7


def test_a_guided_sampler_tries_each_allowed_point_once_and_skips_defaults_that_break_a_rule():
    space = Space().int("a", 0, 9, default=9).int("b", 0, 9, default=1).where("a * b == 6")
    points, history = search(Sampler.tpe("min"), space, lambda point: point["a"], 4)
    assert sorted(point["a"] for point in points) == [1, 2, 3, 6]
    again = jax.jit(Sampler.tpe("min").draw)(space, 4, history).point()
    assert again["a"] * again["b"] == 6
    with pytest.raises(ValueError, match="its rules are"):
        Sampler.tpe("min").ask(space, 0, History.empty(Space(space.knobs)))


def test_rules_follow_their_knobs_through_merge_freeze_and_a_pickle():
    odd = Space().int("lambda", 0, 9).int("a b", 0, 9).where("lambda < `a b`")
    both = pickle.loads(pickle.dumps(Space().int("x", 0, 1).merge(odd, "m").freeze({"m.a b": 1})))
    assert str(both).endswith("where m.lambda < `m.a b`")
    assert Sampler.grid(10).total(both) == 2
    with pytest.raises(ReadError, match="breaks the rule"):
        both.read("x=0,m.lambda=1")
    with pytest.raises(SpaceError, match="fewer than one point in 10,000"):
        odd.freeze({"a b": 0})


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("__import__('os').getcwd()", "no knob '__import__'"),
        ("widht > 1", "no knob 'widht'"),
        ("opt == adam", "option goes in quotes"),
        ("opt == 'adma'", "'adma' is not an option"),
        ("opt > 1", "no numbers"),
        ("width = 4", "Compare with =="),
        ("width + 1", "not a comparison"),
        ("width ^ 2 < 9", "arithmetic with"),
        ("width(1) < 2", "is not a number"),
        ("1 < 2", "names no knob"),
        ("", "names no knob"),
        ("width > 12", "fewer than one point"),
        ("width < 1" + "0" * 400, "too large"),
        ("-" * 500 + "width < 0", "nested|cannot be read"),
        ("width > 0 or " * 1000, "at most 2,000 characters"),
        (lambda point: True, "a rule is text"),
    ],
    ids=lambda given: str(given)[:20] if isinstance(given, str) else "a function",
)
def test_what_is_no_rule_is_refused_where_it_is_written(rule, message):
    with pytest.raises(SpaceError, match=message):
        KNOBS.where(rule)


def test_a_grid_that_misses_the_rules_or_is_too_large_to_check_is_refused():
    space = Space().real("x", 0, 1).real("y", 0, 1).where("0.1 < x + y < 0.4")
    with pytest.raises(SamplerError, match="more steps"):
        Sampler.grid(2).total(space)
    with pytest.raises(SamplerError, match="4,000,000 combinations"):
        Sampler.grid(2000).ask(space, 0)
