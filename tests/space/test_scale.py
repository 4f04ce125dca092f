import collections
import math

import numpy as np
import pytest

from somatize_jax import Sampler, Space
from tests import reference


def drawn(space, trials=512):
    return [point["x"] for point in Sampler.random(4).ask_many(space, range(trials))]


UNITS = [reference.random_unit(4, trial, 0) for trial in range(512)]


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (Space().int("x", 2, 11, step=5), {2, 7}),
        (Space().real("x", 0.1, 0.7, step=0.2), {0.1, 0.3, 0.5, 0.7}),
        (Space().real("x", -0.3, 0.35, step=0.3), {-0.3, 0.0, 0.3}),
        (Space().real("x", 1e-5, 3e-5, step=1e-5), {1e-5, 2e-5, 3e-5}),
        (Space().real("x", 0, 1, step=1 / 3), {0, 1 / 3, 2 / 3, 1}),
        (Space().real("x", 0.3, 0.3), {0.3}),
        (Space().real("x", 0.3, 0.3, log=True), {0.3}),
        (Space().real("x", 0.3, 0.3, scale="reverse_log"), {0.3}),
        (Space().int("x", 5, 5, log=True), {5}),
        (Space().int("x", 5, 8, log=True), {5, 6, 7, 8}),
        (Space().int("x", 5, 8, scale="reverse_log"), {5, 6, 7, 8}),
        (Space().int("x", -2, 1), {-2, -1, 0, 1}),
    ],
    ids=lambda given: str(given) if isinstance(given, Space) else "",
)
def test_a_knob_with_levels_takes_exactly_those(space, values):
    assert set(drawn(space)) == values
    assert all(space.read(f"x={value}")["x"] == value for value in values)


def test_the_ends_of_an_int_get_as_many_draws_as_the_middle():
    counts = collections.Counter(drawn(Space().int("x", 1, 5), 20_000))
    assert sorted(counts) == [1, 2, 3, 4, 5]
    assert all(abs(count - 4000) < 200 for count in counts.values())


def test_a_linear_real_is_rounded_twice_as_in_plain_python():
    assert drawn(Space().real("x", -0.3, 1.7001)) == [-0.3 + u * (1.7001 + 0.3) for u in UNITS]


def test_a_stepped_real_is_the_decimal_one_in_a_batch_too():
    assert drawn(Space().real("x", 0, 9.99, step=0.01)) == [int(u * 1000) / 100 for u in UNITS]


@pytest.mark.parametrize(("low", "high"), [(1e-5, 0.1), (0.5, 0.999), (1e-100, 1e100), (3, 7e8)])
def test_logarithmic_scales_follow_their_formulas(low, high):
    def value(u):
        return math.exp(math.log(low) + u * (math.log(high) - math.log(low)))

    np.testing.assert_allclose(
        drawn(Space().real("x", low, high, log=True)), list(map(value, UNITS)), 1e-13
    )
    reverse = drawn(Space().real("x", low, high, scale="reverse_log"))
    np.testing.assert_allclose(reverse, [low + high - value(1 - u) for u in UNITS], 1e-12)


def test_a_log_int_follows_its_formula():
    expected = [int(math.exp(math.log(16) + u * (math.log(513) - math.log(16)))) for u in UNITS]
    assert drawn(Space().int("x", 16, 512, log=True)) == expected


def test_a_logarithmic_knob_spreads_over_the_decades():
    values = drawn(Space().real("x", 1e-5, 1e-1, log=True), 4000)
    counts = np.histogram(np.log10(values), bins=4, range=(-5, -1))[0]
    assert all(900 < count < 1100 for count in counts)
