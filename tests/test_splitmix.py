import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import SeedError, splitmix
from tests import reference


@pytest.mark.parametrize("x64", [False, True])
def test_words_match_the_vectors(vectors, x64):
    with jax.enable_x64(x64):
        for row in vectors["word"]:
            assert splitmix.seed(splitmix.word(row["seed"], row["m"])) == row["value"]
            traced = jax.jit(lambda key, m=row["m"]: splitmix.word(key, m))(
                splitmix.key(row["seed"])
            )
            assert splitmix.seed(traced) == row["value"]


def test_keys_and_indices_can_be_vmapped_with_x64_off():
    seeds = [0, 5, 5 + 2**32, 2**64 - 1]
    words = jax.vmap(lambda key: splitmix.word(key, jnp.arange(2, dtype=jnp.uint32)))(
        splitmix.key(seeds)
    )
    assert [list(map(splitmix.seed, row)) for row in words] == [
        [reference.word(seed, index) for index in range(2)] for seed in seeds
    ]


def test_uniform_is_the_top_bits_rounded_once():
    exact = np.array([(reference.word(9, index) >> 11) / 2**53 for index in range(100)])
    chex.assert_trees_all_equal(splitmix.uniform(9, np.arange(100)), exact.astype(np.float32))
    with jax.enable_x64(True):
        assert splitmix.uniform(9, np.arange(100)).tolist() == exact.tolist()


def test_uniform_stays_below_one_when_rounding_would_reach_it():
    assert np.float32(reference.word(1, 14_889_097) / 2**64) == 1
    assert splitmix.uniform(1, 14_889_097) < 1


@pytest.mark.parametrize(
    "seed",
    [np.int64(42), jnp.int32(42), 42.0, jax.random.key(42), jax.random.PRNGKey(42)],
    ids=repr,
)
def test_every_form_of_a_seed_gives_one_key(seed):
    chex.assert_trees_all_equal(np.asarray(splitmix.key(seed)), np.array([0, 42], np.uint32))


def test_a_traced_int_is_a_seed():
    chex.assert_trees_all_equal(jax.vmap(splitmix.key)(jnp.arange(3)), splitmix.key([0, 1, 2]))


@pytest.mark.parametrize("seed", [-1, 2**64, 0.5, "7", True, None, np.array([1, -1])], ids=repr)
def test_what_is_not_a_seed_is_refused(seed):
    with pytest.raises(SeedError, match="seed"):
        splitmix.key(seed)
