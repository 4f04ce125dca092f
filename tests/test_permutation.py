"""The routes that only accelerators take, run here on the CPU."""

import jax
import numpy as np
import pytest

from somatize_jax import Partition, Samples
from tests import reference


@pytest.fixture
def as_on_an_accelerator(monkeypatch):
    taken = []

    def default_route(*arguments, default, cpu):
        taken.append(default)
        return default(*arguments)

    jax.clear_caches()
    monkeypatch.setattr(jax.lax, "platform_dependent", default_route)
    yield taken
    jax.clear_caches()


def test_the_loop_free_shuffle_and_ranks_give_the_same_folds(as_on_an_accelerator):
    rng = np.random.default_rng(0)
    for seed, n in enumerate([28, 29, 500, 1023, 1024]):
        classes = (rng.permutation(n) % 4).tolist()
        found = Partition.stratified(7, shuffle=seed).assign(Samples(n, classes))
        assert found.tolist() == reference.stratified(7, seed, classes)
    assert len(set(as_on_an_accelerator)) == 2
