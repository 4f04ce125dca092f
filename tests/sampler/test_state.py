"""The same arguments give the same answer, and at a cost that earlier trials do not add to."""

import concurrent.futures
import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import History, Sampler, sampler, scheme
from tests.sampler.searching import PLANE, bowl, search

SAMPLERS = [Sampler.tpe("min"), Sampler.cmaes("min"), Sampler.nsga2(["min"], population=8)]


def random_history(trials, capacity=None):
    points = Sampler.random(1).ask_many(PLANE, range(trials))
    return History.empty(PLANE, capacity).add(points, bowl(points))


def afresh(history):
    return pickle.loads(pickle.dumps(history))


def test_a_list_of_pairs_is_not_taken_for_an_earlier_one_that_compares_equal():
    points = list(Sampler.random().ask_many(PLANE, range(30)))
    doubles = [(point, 1 + 1e-9 * bowl(point)) for point in points]
    singles = [(point, np.float32(score)) for point, score in doubles]  # all are 1
    tpe = Sampler.tpe("min")
    expected = tpe.ask(PLANE, 30, [(point, 1.0) for point in points])
    assert tpe.ask(PLANE, 30, doubles) != expected
    assert tpe.ask(PLANE, 30, singles) == expected


def test_a_sampler_class_that_is_defined_again_gives_its_own_points():
    def define(value):
        @scheme.scheme("constant:{seed}")
        class Constant(sampler.Base):
            seed: int = scheme.seed()

            def _propose(self, space, index, context):
                return jnp.full((*index.shape, len(space)), value), True

        return Constant()

    assert [define(value).ask(PLANE, 0)["x"] for value in (0.25, 0.75)] == [0.25, 0.75]


@pytest.mark.parametrize("guided", SAMPLERS, ids=str)
def test_histories_that_branch_from_one_another_answer_as_fresh_copies_do(guided):
    rng, histories = np.random.default_rng(0), [random_history(20)]
    for trial in range(20, 220):
        history = histories[-1 - min(rng.geometric(0.6) - 1, len(histories) - 1)]
        point = guided.ask(PLANE, trial, history)
        assert point == guided.ask(PLANE, trial, afresh(history))
        histories.append(history.add(point, None if rng.random() < 0.4 else bowl(point)))


def test_auto_starts_cmaes_from_the_ended_trials_whatever_was_running_when_it_was_first_asked():
    auto, ended = Sampler.auto("min"), random_history(1022, capacity=4096)
    late = list(Sampler.random(2).ask_many(PLANE, range(4)))
    running = ended
    for point in late:
        running = running.add(point, None)
    auto.ask(PLANE, 1026, running)
    for point in late:
        ended = ended.add(point, -1.0)
    assert auto.ask(PLANE, 1026, ended) == auto.ask(PLANE, 1026, afresh(ended))


def test_threads_that_add_their_own_running_trials_to_one_history_do_not_mix_them_up():
    tpe, ended = Sampler.tpe("min"), random_history(40, capacity=1024)
    histories = [ended.add(tpe.ask(PLANE, trial, ended), None) for trial in range(8)] * 50
    expected = [tpe.ask(PLANE, 99, afresh(history)) for history in histories[:8]]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda history: tpe.ask(PLANE, 99, history), histories))
    assert found == expected * 50
    assert len(set(expected)) > 1


@pytest.mark.parametrize("guided", [*SAMPLERS, Sampler.auto("min")], ids=str)
def test_a_running_trial_makes_a_proposal_neither_copy_nor_replay_the_history(guided):
    def advance(ended, running, trials):
        for trial in trials:
            point = guided.ask(PLANE, trial, ended.add(running, None))
            ended, running = ended.add(running, bowl(running)), point
        return ended, running

    state = advance(random_history(3000), Sampler.sobol().ask(PLANE, 0), range(3001, 3100))
    tracemalloc.start()
    try:
        advance(*state, range(3100, 3140))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 60_000  # a copy of the history takes 160,000 bytes


@pytest.mark.parametrize("guided", [Sampler.auto("min"), Sampler.cmaes("min")], ids=str)
def test_on_a_cpu_no_kernel_calls_lapack_whose_threads_spin_on_a_busy_machine(guided):
    history = search(Sampler.random(), PLANE, bowl, 8)[1]
    exported = jax.export.export(jax.jit(guided.draw), platforms=["cpu"])(PLANE, 8, history)
    assert "@lapack" not in exported.mlir_module()


def test_cmaes_draws_its_normals_in_float64_which_devices_round_alike():
    history = search(Sampler.random(), PLANE, bowl, 8)[1]
    program = jax.jit(Sampler.cmaes("min").draw).lower(PLANE, 8, history).as_text()
    cosines = [line for line in program.splitlines() if "stablehlo.cosine" in line]
    assert cosines
    assert all("f64" in line for line in cosines)
