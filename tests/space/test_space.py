import itertools
import math
import pickle

import jax
import numpy as np
import pytest
import torch

from somatize_jax import KNOBS, Sampler, Space, SpaceError

NESTED = (
    Space()
    .choice("opt", ["adam", "sgd"])
    .choice("nesterov", [False, True], when={"opt": "sgd"})
    .real("damping", 0, 1, when={"nesterov": [False]})
    .real("lr", 1e-4, 1, log=True, default=0.01)
)


def test_knobs_keep_the_order_in_which_they_were_declared():
    assert Space().int("z", 0, 1).real("a", 0, 1).choice("m", [1]).names() == ["z", "a", "m"]


def test_every_call_gives_back_a_new_space():
    first = Space().real("a", 0, 1)
    second = first.int("b", 0, 1)
    assert (first.names(), second.names()) == (["a"], ["a", "b"])
    assert first.freeze({"a": 0.5}) != first


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda s: s.real("opt", 0, 1), "two knobs named 'opt'"),
        (lambda s: s.choice("o", []), "has none"),
        (lambda s: s.real("x", 2, 1), "low 2 above high 1"),
        (lambda s: s.real("x", 0, 1, log=True), "log scale from 0"),
        (lambda s: s.int("x", -1, 1, scale="reverse_log"), "Start it above 0"),
        (lambda s: s.real("x", math.nan, 1), "not nan"),
        (lambda s: s.real("x", 0, math.inf), "not inf"),
        (lambda s: s.real("x", "0", 1), "must be a number"),
        (lambda s: s.real("x", 1e-310, 1, log=True), "at least 1e-290"),
        (lambda s: s.int("x", 0.5, 3), "whole number, not 0.5"),
        (lambda s: s.int("x", 0, 2**63), "must be from"),
        (lambda s: s.choice("o", "abc"), "not the str"),
        (lambda s: s.choice("o", {"a", "b"}), "not the set"),
        (lambda s: s.choice("o", ["a", "b", "a"]), "option a twice"),
        (lambda s: s.choice("o", [len]), "cannot have the option"),
        (lambda s: s.choice("o", [[1, 2]]), "tuple"),
        (lambda s: s.choice("o", [math.nan]), "not NaN"),
        (lambda s: s.choice("o", range(10**12)), "has more"),
        (lambda s: s.real("x", 0, 1, step=0), "step of knob 'x'"),
        (lambda s: s.int("x", 0, 9, step=-1), "at least 1"),
        (lambda s: s.real("x", 1, 9, step=1, log=True), "both a step and a log"),
        (lambda s: s.real("x", 1, 9, scale="cubic"), "has scale 'cubic'"),
        (lambda s: s.real("x", 1, 9, log=True, scale="linear"), "Give one"),
        (lambda s: s.real("", 0, 1), "not empty"),
        (lambda s: s.real("x", 0, 1, default=2), "cannot be 2"),
        (lambda s: s.real("x", 0, 1, when={"later": [1]}), "declared first"),
        (lambda s: s.real("x", 0, 1, when={"opt": ["lion"]}), "cannot be 'lion'"),
        (lambda s: s.real("x", 0, 1, when={"opt": []}), "never active"),
        (lambda s: s.real("x", 0, 1, when={"lr": [0.1]}), "never hits"),
        (lambda s: s.freeze({"nope": 1}), "no knob 'nope'"),
        (lambda s: s.freeze({"lr": 7}), "cannot be 7"),
        (lambda s: s.merge(s), "two knobs"),
        (lambda s: s.point({"opt": "adam", "nesterov": True}), "only when opt is sgd"),
        (lambda s: s.point({"opt": "sgd"}), "'nesterov' is missing"),
    ],
)
def test_what_cannot_be_searched_is_refused_where_it_was_written(write, message):
    with pytest.raises(SpaceError, match=message):
        write(NESTED)


def test_a_space_holds_as_many_knobs_as_it_says_and_no_more():
    space = Space().real("x", 0, 1)
    while len(space) < KNOBS:
        space = space.merge(space, prefix=str(len(space)))
    assert len(Sampler.sobol().ask(space, 5)) == KNOBS >= 1024
    with pytest.raises(SpaceError, match="at most 4,096 knobs"):
        space.int("more", 0, 1)


def test_a_nested_knob_exists_only_under_all_of_its_ancestors():
    shapes = {tuple(point) for point in Sampler.random().ask_many(NESTED, range(64))}
    assert shapes == {
        ("opt", "lr"),
        ("opt", "nesterov", "lr"),
        ("opt", "nesterov", "damping", "lr"),
    }


def test_a_knob_with_two_parents_needs_both():
    space = (
        Space()
        .int("n", 1, 4)
        .choice("c", ["a", "b"])
        .real("x", 0, 1, when={"n": range(3, 5), "c": "a"})
    )
    for point in Sampler.sobol().ask_many(space, range(32)):
        assert ("x" in point) == (point["n"] >= 3 and point["c"] == "a")


ENDLESS = {
    "range": lambda: range(5, 10**9),
    "range with no len": lambda: range(10**30),
    "count": itertools.count,
    "cycle": lambda: itertools.cycle([1, 2]),
    "array": lambda: np.broadcast_to(1, 10**10),
    "tensor": lambda: torch.ones(1, dtype=int).expand(10**10),
}


@pytest.mark.parametrize("values", ENDLESS.values(), ids=ENDLESS)
def test_too_many_values_to_list_are_refused_without_listing_them(values):
    with pytest.raises(SpaceError, match=r"65,536 values in all, .* for 'n'"):
        Space().int("n", 0, 10**9).real("x", 0, 1, when={"n": values()})
    with pytest.raises(SpaceError, match="1,048,576 options, and has more"):
        Space().choice("c", values())


def test_the_limit_on_conditions_values_is_for_the_whole_space():
    half = Space().int("n", 0, 10**9).real("x", 0, 1, when={"n": range(2**15)})
    full = half.merge(half, prefix="other")
    with pytest.raises(SpaceError, match="would list 65,537"):
        full.real("y", 0, 1, when={"n": 0})
    with pytest.raises(SpaceError, match="would list 98,304"):
        full.merge(half, prefix="third")


def test_conditions_of_any_length_switch_on_exactly_their_values():
    rng = np.random.default_rng(0)
    lists = {f"x{size}": rng.permutation(40)[:size] - 20 for size in (1, 2, 3, 8, 9, 33, 40)}
    space = Space().int("n", -20, 19)
    for name, values in lists.items():
        space = space.real(name, 0, 1, when={"n": values})
    points = Sampler.sobol().ask_many(space, range(128))
    for name, values in lists.items():
        assert points.active(name).tolist() == np.isin(points["n"], values).tolist()


def test_a_condition_at_the_limit_is_drawn_and_walked():
    space = Space().int("n", 0, 2 * 10**5, step=2).int("x", 0, 1, when={"n": range(0, 2**17, 2)})
    points = Sampler.sobol().ask_many(space, range(4096))
    assert points.active("x").tolist() == (points["n"] < 2**17).tolist()
    assert Sampler.grid().total(space) == 100_001 + 2**16
    assert Sampler.grid().ask(space, 2**17) == {"n": 2**17}


def test_whole_floats_name_the_int_options_of_a_long_choice():
    choice = Space().choice("c", range(2**16))
    as_floats = choice.real("x", 0, 1, when={"c": np.arange(2.0**16)})
    assert as_floats == choice.real("x", 0, 1, when={"c": range(2**16)})


def test_freezing_holds_a_knob_and_moves_no_other_draw():
    sampler, frozen = Sampler.random(1), NESTED.freeze({"opt": "sgd", "damping": 0.25})
    held, free = (sampler.ask_many(space, range(40)) for space in (frozen, NESTED))
    assert held["lr"].tolist() == free["lr"].tolist()
    assert {(point["opt"], point.get("damping", 0.25)) for point in held} == {("sgd", 0.25)}
    assert set(held.index("opt").tolist()) == {1}


def test_merging_prefixes_names_and_keeps_conditions():
    merged = Space().int("k", 1, 3).merge(NESTED, prefix="net")
    assert merged.names() == ["k", "net.opt", "net.nesterov", "net.damping", "net.lr"]
    for point in Sampler.sobol().ask_many(merged, range(16)):
        assert ("net.nesterov" in point) == (point["net.opt"] == "sgd")


def test_a_default_stands_in_for_a_missing_value():
    assert NESTED.point({"opt": "adam"}) == {"opt": "adam", "lr": 0.01}
    assert Space().choice("c", [1, None], default=None).point({}) == {"c": None}


def test_numpy_values_make_the_same_space_as_python_ones():
    given = (
        Space()
        .int("n", np.int64(1), 1e3)
        .choice("c", np.array([16, 32]))
        .choice("s", np.array(["a"]))
    )
    assert given == Space().int("n", 1, 1000).choice("c", (16, 32)).choice("s", ["a"])


def test_spaces_compare_hash_pickle_and_cross_a_jit_by_value():
    copies = [pickle.loads(pickle.dumps(NESTED)), jax.jit(lambda same: same)(NESTED)]
    assert {NESTED, *copies} == {NESTED}
    assert Space().choice("c", [1]) != Space().choice("c", [True])


def test_a_space_prints_for_a_person():
    assert str(NESTED.int("batch", 8, 64, step=8).freeze({"opt": "sgd"})).splitlines() == [
        "opt       choice  sgd",
        "nesterov  choice  False, True, when opt is sgd",
        "damping   real    0 to 1, when nesterov is False",
        "lr        real    0.0001 to 1, log (default 0.01)",
        "batch     int     8 to 64 by 8",
    ]
