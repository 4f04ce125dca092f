import jax
import moocore
import numpy as np
import pytest

from somatize_jax import ScoreError, pareto


def awkward(seed, objectives, infinities=True):
    """Scores with ties, duplicates and infinities."""
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, [4, 12, 1000][seed % 3], (60, objectives)) / 8
    scores[rng.random(scores.shape) < 0.03 * infinities] = np.inf
    scores[rng.random(scores.shape) < 0.02 * infinities] = -np.inf
    return scores[rng.integers(60, size=64 - seed)]


@pytest.mark.parametrize("objectives", [2, 3, 5])
def test_fronts_agree_with_moocore(objectives):
    for seed in range(20):
        scores, flips = awkward(seed, objectives), np.resize([1, -1], objectives)
        expected = moocore.pareto_rank(np.nan_to_num(scores, posinf=1e9, neginf=-1e9))
        found = pareto.ranks(scores * flips, np.resize(["min", "max"], objectives).tolist())
        np.testing.assert_array_equal(found, expected - expected.min())


@pytest.mark.parametrize("objectives", [1, 2, 3, 4])
def test_hypervolumes_agree_with_moocore(objectives):
    for seed in range(12):
        scores = np.abs(awkward(seed, objectives))
        reference = np.full(objectives, np.quantile(scores, 0.85, method="lower"))
        expected = moocore.hypervolume(scores, ref=reference)
        assert pareto.hypervolume(scores, reference, ["min"] * objectives) == pytest.approx(
            expected, 1e-12
        )
        assert pareto.hypervolume(-scores, -reference, ["max"] * objectives) == pytest.approx(
            expected, 1e-12
        )


def test_an_infinitely_good_score_has_an_infinite_volume_and_no_points_have_none():
    assert pareto.hypervolume([[-np.inf, 0], [0, 0]], [1, 1], ["min", "min"]) == np.inf
    assert pareto.hypervolume([], [1, 1], ["min", "min"]) == 0


def test_crowding_is_the_gap_between_neighbours_on_the_same_front():
    scores = [[0, 8], [1, 4], [3, 2], [4, 0], [5, 5], [np.nan, 0]]
    assert pareto.crowding(scores, ["min", "min"]).tolist() == [
        np.inf,
        1.5,
        1.25,
        np.inf,
        np.inf,
        0,
    ]
    assert pareto.ranks(scores, ["min", "min"]).tolist() == [0, 0, 0, 0, 1, 6]


@pytest.mark.parametrize("objectives", [2, 3])
def test_the_measures_work_under_jit_and_vmap_and_lower_for_accelerators(objectives):
    def measures(scores):
        goals = ["min"] * objectives
        volume = pareto.hypervolume(scores, [200] * objectives, goals)
        return pareto.ranks(scores, goals), pareto.crowding(scores, goals), volume

    stack = np.stack([awkward(seed, objectives, False)[:40] for seed in range(3)])
    batched = jax.jit(jax.vmap(jax.jit(measures)))
    for found, expected in zip(
        batched(stack), zip(*map(measures, stack), strict=True), strict=True
    ):
        np.testing.assert_allclose(found, expected, 1e-6)
    assert (
        len(jax.export.export(batched, platforms=["cuda", "tpu"])(stack.astype("f4")).out_avals)
        == 3
    )


def test_scores_must_match_the_goals():
    with pytest.raises(ScoreError, match=r"\[points, 3\], not \(4, 2\)"):
        pareto.ranks(np.zeros((4, 2)), ["min"] * 3)
    with pytest.raises(ScoreError, match=r"\[points, 2\], not \(2, 4\)"):
        pareto.front(np.zeros((2, 4)), ["min"] * 2)
    with pytest.raises(ScoreError, match="reference"):
        pareto.hypervolume(np.zeros((4, 2)), [1], ["min"] * 2)
