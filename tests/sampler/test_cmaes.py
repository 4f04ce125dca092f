import math
import pickle

import numpy as np

from somatize_jax import Sampler, Space
from tests.sampler.searching import PLANE, bowl, search

FIVE = Space()
for knob in range(5):
    FIVE = FIVE.real(f"x{knob}", -5, 5)


def test_it_learns_a_rotated_and_badly_scaled_bowl():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]

    def score(point):
        return float(np.logspace(0, 5, 5) @ (turn @ (np.array(list(point.values())) - 1)) ** 2)

    assert min(map(score, search(Sampler.cmaes("min"), FIVE, score, 1500)[0])) < 1e-8


def test_it_restarts_once_it_has_converged():
    distances = list(map(bowl, search(Sampler.cmaes("min"), PLANE, bowl, 1200)[0]))
    converged = next(at for at, distance in enumerate(distances) if distance < 1e-16)
    assert max(distances[converged:]) > 1e-2


def test_ints_keep_moving_while_reals_converge():
    space = PLANE.int("n", 0, 40).int("m", 1, 3)

    def score(point):
        return bowl(point) + math.sqrt(abs(point["n"] - 31)) + abs(point["m"] - 3)

    assert min(map(score, search(Sampler.cmaes("min"), space, score, 1000)[0])) < 1e-8


def test_its_state_comes_from_the_history_alone():
    sampler = Sampler.cmaes("min", 4)
    whole, _ = search(sampler, PLANE, bowl, 150)
    first, history = search(sampler, PLANE, bowl, 77)
    assert first + search(sampler, PLANE, bowl, 73, pickle.loads(pickle.dumps(history)))[0] == whole
    assert sampler.ask(PLANE, 31, [(point, bowl(point)) for point in whole[:31]]) == whole[31]
