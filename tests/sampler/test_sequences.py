"""Random, Halton and Sobol."""

import json
import pathlib
import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import qmc

from somatize_jax import KNOBS, Sampler, SamplerError, Space, splitmix
from tests import reference
from tests.schemes import space

every = pytest.mark.parametrize("make", [Sampler.random, Sampler.halton, Sampler.sobol])
SPACE = space(0)


def cube(knobs):
    space = Space()
    for knob in range(knobs):
        space = space.real(f"x{knob}", 0, 1)
    return space


def units(sampler, space, trials):
    return np.array([list(point.values()) for point in sampler.ask_many(space, trials)])


def test_points_match_the_vectors_and_the_first_releases_bits(vectors):
    space = Space().real("lr", 1e-5, 0.1, log=True).real("drop", 0, 0.5).int("batch", 16, 128)
    space = space.choice("opt", ["adam", "sgd", "lion"])
    frozen = json.loads((pathlib.Path(__file__).parents[1] / "data/names.json").read_text())
    for row, name in zip(vectors["points"], frozen, strict=True):
        point = Sampler.read(row["sampler"]).ask(space, row["trial"])
        assert dict(point) == row["point"] | {"lr": pytest.approx(row["point"]["lr"], 1e-13, 0)}
        assert str(point) == name


@pytest.mark.parametrize(
    ("make", "formula"),
    [(Sampler.random, reference.random_unit), (Sampler.halton, reference.halton_unit)],
)
def test_unit_draws_follow_their_formula_to_the_bit(make, formula):
    trials, knobs = [0, 1, 48, 49, 12345, 2**31, 2**32 - 1], [0, 1, 3, 14, 19, 599]
    expected = [[formula(2**63 + 9, trial, knob) for knob in knobs] for trial in trials]
    assert units(make(2**63 + 9), cube(600), trials)[:, knobs].tolist() == expected


def test_the_sobol_table_is_scipys():
    space = Space().real("x", 0, 1)
    while len(space) < KNOBS:
        space = space.merge(space, prefix=str(len(space)))
    # Index 2^(b+1) - 1 has the Gray code 2^b, so it picks direction b alone.
    bits = (units(Sampler.sobol(3), space, [0] + [2**b - 1 for b in range(1, 33)]) * 2**32).astype(
        int
    )
    engine = qmc.Sobol(KNOBS, scramble=False, bits=32)
    np.testing.assert_array_equal((bits[1:] ^ bits[0]).T, engine._sv)
    first = (units(Sampler.sobol(3), space, range(32)) * 2**32).astype(int)
    np.testing.assert_array_equal(first ^ first[0], engine.random(32) * 2**32)


@every
def test_a_trial_gets_the_same_point_however_it_is_asked_for(make):
    trials = [900, 3, 2**32 - 1, 3, 0, 64]
    alone = [make(5).ask(SPACE, trial) for trial in trials]
    assert list(make(5).ask_many(SPACE, trials)) == alone
    assert list(make(5).draw(SPACE, np.array(trials))) == alone
    assert [make(5).ask(SPACE, trial) for trial in reversed(trials)] == alone[::-1]


@every
@pytest.mark.parametrize(
    "trials",
    [range(2**32 - 140_001, 2**32), range(3, 140_000), np.arange(140_000) * 30_011],
    ids=["the last", "misaligned", "scattered"],
)
def test_a_large_batch_has_the_same_bits_as_small_ones(make, trials):
    wide = cube(20).real("log", 1e-3, 1, log=True).choice("c", [3, 5]).int("n", 1, 9, when={"c": 5})
    large, rows = make(7).ask_many(wide, trials), np.arange(0, len(trials), 997)
    small = make(7).ask_many(wide, np.asarray(trials)[rows])
    with jax.enable_x64(True):
        for knob in ("x0", "x7", "x19", "log", "c", "n"):
            assert np.asarray(large[knob])[rows].tolist() == small[knob].tolist()
    assert large.active("n")[rows].tolist() == small.active("n").tolist()
    assert large.valid.all()
    assert large.point(-1) == make(7).ask(wide, trials[-1])


def test_a_large_batch_works_under_jit_and_as_an_argument():
    sampler, index = Sampler.sobol(), jnp.arange(2**17)
    expected = sampler.ask_many(SPACE, range(2**17))["lr"]
    chex.assert_trees_all_equal(
        expected,
        jax.jit(lambda index: sampler.draw(SPACE, index)["lr"])(index),
        jax.jit(lambda points: points["lr"])(sampler.draw(SPACE, index)),
        jax.jit(lambda space: sampler.draw(space, range(2**17)))(SPACE)["lr"],
    )


@every
def test_what_is_drawn_stays_inside_every_knob(make):
    for point in make(1).ask_many(SPACE, range(500)):
        assert SPACE.read(str(point)) == point


@every
def test_seeds_that_differ_only_in_their_high_bits_give_different_points(make):
    assert make(5).ask(SPACE, 0) != make(5 + 2**32).ask(SPACE, 0)


@pytest.mark.parametrize(
    "sampler", [Sampler.grid(), Sampler.random(), Sampler.halton(), Sampler.sobol()]
)
def test_an_index_sampler_ignores_what_has_finished(sampler):
    finished = [(sampler.ask(SPACE, trial), float(trial)) for trial in range(20)]
    assert sampler.ask(SPACE, 20, finished) == sampler.ask(SPACE, 20)


@pytest.mark.parametrize("make", [Sampler.halton, Sampler.sobol])
@pytest.mark.parametrize("knobs", [2, 5])
def test_every_prefix_from_16_up_is_more_even_than_random(make, knobs):
    def discrepancies(make):
        """The squared centred discrepancy of each prefix, averaged over seeds."""
        points = jax.vmap(lambda key: make(key).draw(cube(knobs), jnp.arange(256)))(
            splitmix.key(range(16))
        )
        x = np.stack([points[name] for name in cube(knobs).names()], axis=-1).astype(float)
        return np.array([np.mean([qmc.discrepancy(one[:n]) for one in x]) for n in range(16, 257)])

    assert (discrepancies(make) < discrepancies(Sampler.random)).all()


@pytest.mark.parametrize("trial", [-1, 2**32, 0.5, "3", None, True])
def test_an_index_out_of_range_is_refused(trial):
    sampler = Sampler.random()
    for ask in (sampler.ask, sampler.draw, lambda space, one: sampler.ask_many(space, [one])):
        with pytest.raises(SamplerError, match="index"):
            ask(SPACE, trial)


def test_under_a_trace_a_bad_index_cannot_pass_for_a_point():
    points = jax.jit(Sampler.random().draw)(SPACE, jnp.array([-1, 0]))
    assert points.valid.tolist() == [False, True]
    assert np.isnan(points["lr"][0])
    assert points.point(0) is None


def test_too_many_points_and_an_empty_space_are_refused_at_once():
    with pytest.raises(SamplerError, match="4,000,000,000 points"):
        Sampler.random().ask_many(SPACE, range(4 * 10**9))
    with pytest.raises(SamplerError, match="no knobs"):
        Sampler.random().ask(Space(), 0)
    assert list(Sampler.random().ask_many(SPACE, [])) == []


def test_a_sampler_with_several_seeds_is_refused_unless_it_is_vmapped_over():
    stack = Sampler.sobol(seed=np.arange(3))
    with pytest.raises(SamplerError, match="vmap"):
        stack.ask(cube(3), 0)
    assert jax.vmap(lambda one: one.draw(cube(3), 0))(stack).point(2) == Sampler.sobol(2).ask(
        cube(3), 0
    )


def test_a_large_batch_pickles():
    large = pickle.loads(pickle.dumps(Sampler.random().ask_many(cube(2), range(2**17))))
    assert large.point(-1) == Sampler.random().ask(cube(2), 2**17 - 1)
