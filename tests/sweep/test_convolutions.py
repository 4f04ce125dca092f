"""A sweep computes convolutions as matrix products, which must give what XLA's own do."""

import chex
import jax
import numpy as np
import pytest
from jax import lax

from somatize_jax import Sampler, Training
from tests.sweep.toys import LINE, around_each_call, sweep

CASES = {
    "same": ((2, 3, 6, 6), (4, 3, 3, 3), {}),
    "strided": ((2, 3, 7, 6), (4, 3, 3, 2), {"window_strides": (2, 3)}),
    "dilated": ((2, 3, 7, 7), (4, 3, 2, 3), {"rhs_dilation": (2, 1), "padding": "VALID"}),
    "transposed": (
        (2, 3, 4, 4),
        (2, 3, 3, 3),
        {"lhs_dilation": (2, 2), "padding": [(2, 1), (-1, 0)]},
    ),
    "grouped": ((2, 4, 5, 5), (6, 2, 3, 3), {"feature_group_count": 2}),
    "depthwise": ((2, 4, 5, 5), (4, 1, 3, 3), {"feature_group_count": 4}),
    "batch groups": ((4, 3, 5), (6, 3, 2), {"batch_group_count": 2}),
    "3d": ((1, 2, 4, 4, 4), (3, 2, 2, 2, 2), {}),
    "channels last": ((2, 5, 6, 3), (3, 3, 3, 4), {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}),
    "too long": ((1, 2, 200), (2, 2, 60), {}),
}


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_are_those_of_xla(case, monkeypatch):
    *shapes, settings = CASES[case]
    settings = {"window_strides": (1,) * (len(shapes[0]) - 2), "padding": "SAME"} | settings
    rng, programs = np.random.default_rng(0), []
    arrays = [rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes]

    def loss(arrays):
        return (lax.conv_general_dilated(*arrays, **settings, precision="highest") ** 2).sum()

    def step(arrays, trial):
        score, gradients = jax.value_and_grad(loss)(arrays)
        return gradients, score

    training = Training(lambda t: [x + t.index + t.repeat for x in arrays], step, 1)
    around_each_call(monkeypatch, lambda call, *given: programs.append(call) or call(*given))
    results = sweep(training, LINE, Sampler.sobol(), 3, repeats=2, keep=3)
    for trial in results.trials:
        for repeat in range(2):
            gradients, score = step([x + trial.index + repeat for x in arrays], None)
            found = [x[repeat] for x in results.state(trial)], trial.fold_scores[repeat]
            chex.assert_trees_all_close(found, (gradients, score), rtol=1e-5)
    if jax.default_backend() == "cpu":
        assert ("convolution(" in programs[0].as_text()) == (case == "too long")
