"""The routes that only accelerators take, run here on the CPU."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import (
    Budget,
    Curves,
    History,
    Partition,
    Pruner,
    Sampler,
    Samples,
    Space,
    pareto,
)
from tests import reference


@pytest.fixture(scope="module", autouse=True)
def taken():
    """Kernels take the accelerators' routes, which are listed here. Shells keep the CPU's."""
    routes = []

    def default_route(*arguments, default, cpu):
        routes.append(getattr(default, "func", default).__name__)
        return default(*arguments)

    jax.clear_caches()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax.lax, "platform_dependent", default_route)
        yield routes
    jax.clear_caches()


def test_the_shuffle_and_ranks_give_the_same_folds(taken):
    rng = np.random.default_rng(0)
    for seed, n in enumerate([28, 29, 500, 1023, 1024]):
        classes = (rng.permutation(n) % 4).tolist()
        found = Partition.stratified(7, shuffle=seed).assign(Samples(n, classes))
        assert found.tolist() == reference.stratified(7, seed, classes)
    assert {"_by_sort", "_rank_by_sort"} <= set(taken)


@pytest.mark.parametrize(
    "pruner",
    [Pruner.patience(3, "min"), Pruner.patience(2, "max", 0.25), Pruner.percentile(30, "max")],
    ids=str,
)
def test_pruners_give_the_verdicts_of_their_shells(pruner):
    rng = np.random.default_rng(0)
    values = rng.integers(8, size=(400, 20)) / 8 + rng.normal(size=(400, 1)) * np.arange(20) // 2
    for odd in (np.nan, np.inf, -np.inf):
        values[rng.random(values.shape) < 0.05] = odd
    curves = Curves(values, lengths := rng.integers(21, size=400))
    verdicts = pruner.judge(curves, curves)
    expected = [pruner.verdict(mine[:n], curves) for mine, n in zip(values, lengths, strict=True)]
    assert [repr(verdicts.reason(at)) for at in range(400)] == list(map(repr, expected))
    assert 50 < verdicts.pruned.sum() < 350


def test_a_budget_promotes_the_best_third_with_ties_to_the_earlier():
    scores = np.random.default_rng(0).integers(9, size=900).astype(float)
    promoted = np.flatnonzero(Budget.halving("min", min_steps=1).promote(scores))
    assert promoted.tolist() == sorted(np.argsort(scores, kind="stable")[:300])


@pytest.mark.parametrize("objectives", [1, 2, 3, 4])
def test_fronts_and_volumes_are_those_of_the_host(objectives, taken):
    rng, goals = np.random.default_rng(objectives), ["min"] * objectives
    chain = np.arange(300.0).repeat(objectives).reshape(300, -1)
    scores = rng.permutation(np.vstack([rng.integers(9, size=(300, objectives)), chain + 5]))
    scores[::50, 0] = np.nan
    found = jax.jit(lambda x: pareto.ranks(x, goals))(scores)
    assert found.tolist() == pareto.ranks(scores, goals).tolist()
    few, far = scores[:60], [9.0] * objectives
    volume = jax.jit(lambda x: pareto.hypervolume(x, far, goals))(few)
    assert volume == pareto.hypervolume(few, far, goals) > 0
    assert "_by_blocks" in taken


@pytest.mark.parametrize("sampler", [Sampler.tpe("min"), Sampler.cmaes("min")], ids=str)
def test_a_guided_batch_repeats_no_point_while_there_is_another(sampler, taken):
    space = Space().int("a", 0, 7).int("b", 0, 7)
    first = Sampler.grid(8).ask_many(space, range(14))
    history = History.empty(space).add(first, first["a"] + first["b"])
    drawn = list(sampler.draw(space, np.append(np.arange(14, 84), 83), history))
    assert len({*first, *drawn}) == 64
    assert drawn[-1] == drawn[-2]
    assert len({*first, *sampler.draw(space, np.arange(14, 64), history)}) == 64
    assert "_in_rounds" in taken


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for setting in jax.tree.leaves(equation.params):
            if hasattr(setting, "eqns"):
                yield from equations(setting)


@pytest.fixture(scope="module")
def turns():
    """`turns(function, *arguments)`: the most turns that any one loop of a function takes.

    A scan has its length written on it. The others are run, with a counter in their bodies.
    """
    counts = collections.Counter()

    def counting(loop):
        def counted(*arguments, **options):
            *bounds, body, start = arguments
            site = object()

            def turn(*carry):
                jax.debug.callback(lambda: counts.update([site]))
                return body(*carry)

            return loop(*bounds, turn, start, **options)

        return counted

    def most(function, *arguments):
        found = list(equations(jax.make_jaxpr(function)(*arguments)))
        open_ended = [equation for equation in found if equation.primitive.name == "while"]
        assert all(equation.effects for equation in open_ended), "a loop has no counter"
        counts.clear()
        if open_ended:
            jax.block_until_ready(jax.jit(function)(*arguments))
            jax.effects_barrier()
        return max([*counts.values(), *(equation.params.get("length", 0) for equation in found)])

    jax.clear_caches()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("while_loop", "fori_loop"):
            patch.setattr(jax.lax, name, counting(getattr(jax.lax, name)))
        yield most


def labelled(n):
    return Samples(n, np.arange(n) % 3, np.arange(n) // 2)


SPACE = Space().real("x", 1, 2, log=True).choice("o", ["a", "b"]).int("n", 1, 9, when={"o": "a"})
SAMPLERS = [Sampler.grid(shuffle=0), Sampler.random(), Sampler.halton(), Sampler.sobol()]
SAMPLERS += [
    Sampler.tpe("min"),
    Sampler.gp("min"),
    Sampler.cmaes("min"),
    Sampler.nsga2(["min"] * 2),
]
KERNELS = {
    "kfold": lambda x: Partition.kfold(5, shuffle=0).masks(labelled(x.shape[1])).batches(0, 32),
    "stratified": lambda x: Partition.stratified(5, shuffle=x[0, 0].astype(int)).masks(
        labelled(x.shape[1])
    ),
    "median": lambda x: Pruner.median("min").judge(x, x),
    "patience": lambda x: Pruner.patience(3, "min").judge(x),
    "halving": lambda x: Budget.halving("min", min_steps=1).promote(x),
    "crowding": lambda x: pareto.crowding(x[:3].T, ["min"] * 3),
    "hypervolume": lambda x: pareto.hypervolume(x[:3].T, [1, 1, 1], ["min"] * 3),
} | {str(s): lambda x, s=s: s.draw(SPACE, jnp.arange(x.shape[1])) for s in SAMPLERS}


@pytest.mark.parametrize("name", KERNELS)
def test_no_kernel_loops_over_its_input(name, turns):
    rng = np.random.default_rng(0)
    sizes = (32, 320) if name.startswith(("tpe", "gp", "cmaes", "nsga2")) else (256, 4096)
    few, many = (turns(KERNELS[name], rng.random((20, n), np.float32)) for n in sizes)
    assert many <= max(64, 4 * few)


def test_a_loop_whose_end_depends_on_the_values_is_counted(turns):
    def count_down(x):
        return jax.lax.while_loop(lambda left: left > 0, lambda left: left - 1, x.sum())

    assert [turns(count_down, np.ones(n, np.int32)) for n in (10, 160)] == [10, 160]


def test_placing_groups_is_the_one_long_loop(turns):
    assert turns(Partition.grouped(5).assign, labelled(1000)) >= 500
