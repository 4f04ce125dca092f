"""What holds of every scheme."""

import dataclasses
import json
import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from somatize_jax import Pruner, ReadError, Sampler, SomatizeError, Space, sampler, scheme, x64
from tests import schemes
from tests.schemes import ROWS, answer

every = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
# With several goals `auto` is `gp` with another acquisition, and takes as long again to compile.
distinct = [row for row in ROWS if not row.name.startswith("auto:0")]
every_kernel = pytest.mark.parametrize("row", distinct, ids=lambda row: row.name)


@pytest.fixture(autouse=True)
def portable_schemes_are_optimized(request):
    row = getattr(request.node, "callspec", None) and request.node.callspec.params.get("row")
    if row and row.family not in schemes.LEARNING:
        request.getfixturevalue("optimized")


def arguments(row, variant):
    return row.make(variant), *row.family.inputs(variant)


def stacked(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def assert_same_answers(row, found, expected):
    """To the bit, but for `cmaes` on an accelerator, which rounds its matrices in its own way."""
    found, expected = jax.device_get((found, expected))
    if jax.default_backend() != "cpu" and row.name.startswith("cmaes"):
        (numbers, *found), (wanted, *expected) = map(jax.tree.leaves, (found, expected))
        np.testing.assert_allclose(x64.from_pairs(numbers), x64.from_pairs(wanted), 1e-3, 1e-5)
    chex.assert_trees_all_equal(found, expected, strict=True)


@every
def test_the_shell_gives_what_the_kernel_gives(row):
    for variant in range(3):
        assert row.family.shell(*arguments(row, variant)) == row.family.read(answer(row, variant))


@every_kernel
@pytest.mark.parametrize("wide", [False, True])
def test_jit_vmap_and_scan_agree_to_the_bit(row, wide):
    expected = stacked([answer(row, variant) for variant in range(3)])
    each, kernel = [arguments(row, variant) for variant in range(3)], row.family.kernel
    with (
        jax.enable_x64(wide),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        jitted = jax.jit(kernel)
        ways = [stacked([jitted(*one) for one in each])]
        if not wide:  # where 64 bits are at risk
            ways += [
                jax.jit(jax.vmap(jitted))(*stacked(each)),
                jax.lax.scan(lambda _, one: (None, kernel(*one)), None, stacked(each))[1],
            ]
        if not wide and row.family not in schemes.LEARNING:  # those take long to compile
            ways += [jax.vmap(kernel)(*stacked(each))]
        assert jax.config.jax_enable_x64 == wide
    for found in ways:
        assert_same_answers(row, found, expected)


@every_kernel
def test_constants_folded_into_a_users_program_give_the_same_bits(row):
    given = arguments(row, 1)
    assert_same_answers(row, jax.jit(lambda: row.family.kernel(*given))(), answer(row, 1))


@every_kernel
def test_a_new_seed_bound_goal_or_index_compiles_nothing(row, compilations):
    jitted = jax.jit(lambda *given: row.family.kernel(*given))
    ways = (row.family.shell, row.family.kernel, jitted)
    with compilations() as first:
        for way in ways:
            way(*arguments(row, 0))
    with compilations() as later:
        for way in ways:
            way(*arguments(row, 1))
            way(*arguments(row, 2))
    assert first  # or the count is broken
    assert not later


@every
def test_a_scheme_comes_back_from_its_name_a_pickle_and_a_jit(row):
    assert str(row.make(0)) == row.name
    for made in map(row.make, range(3)):
        copies = [
            row.family.facade.read(str(made)),
            row.family.facade.read(f" {str(made).upper().replace(':', ' : ')}\n"),
            pickle.loads(pickle.dumps(made)),
            jax.jit(lambda same: same)(made),
            type(made)(**dataclasses.asdict(made)),
        ]
        assert {made, *copies} == {made}
        assert {repr(copy) for copy in copies} == {repr(made)}


@every
def test_a_scheme_is_frozen_and_belongs_to_its_family(row):
    made = row.make(0)
    assert isinstance(made, row.family.facade)
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(made, dataclasses.fields(made)[0].name, 1)


@every
def test_a_scheme_made_by_its_own_type_decides_the_same(row):
    """Shells keep answers by equal schemes, so it is the kernel that is asked."""
    made, *inputs = arguments(row, 1)
    direct = type(made)(*dataclasses.astuple(made))
    assert row.family.read(row.family.kernel(direct, *inputs)) == row.family.shell(made, *inputs)


def test_schemes_whose_name_leaves_out_a_field_are_not_taken_for_each_other():
    @scheme.scheme("fixed")
    class Fixed(sampler.Base):
        at: float = scheme.real()

        def _propose(self, space, index, history):
            return jnp.broadcast_to(x64.unpack(self.at), (*index.shape, 1)), True

    space = Space().real("x", 0, 1)
    assert [Fixed(at).ask(space, 0)["x"] for at in (0.25, 0.5)] == [0.25, 0.5]


def test_schemes_that_differ_have_different_names():
    made = [row.make(variant) for row in ROWS for variant in range(3)]
    assert len(set(map(str, made))) == len({(type(s), dataclasses.astuple(s)) for s in made})


@every
@pytest.mark.parametrize("damage", ["", "nope:1", "{}:extra", "x{}"])
def test_a_damaged_name_is_refused(row, damage):
    with pytest.raises(ReadError, match="cannot read") as refused:
        row.family.facade.read(damage.format(row.name))
    assert isinstance(refused.value, SomatizeError)
    assert isinstance(refused.value, ValueError)


@every
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_kernels_lower_for_accelerators(row, platform):
    export = jax.export.export(jax.jit(row.family.kernel), platforms=[platform])
    exported = export(*jax.tree.map(jnp.asarray, arguments(row, 0)))
    assert exported.platforms == (platform,)
    assert len(exported.out_avals) == len(jax.tree.leaves(answer(row, 0)))


@pytest.mark.parametrize(
    "machine",
    [{"XLA_FLAGS": ""}, {"XLA_FLAGS": "--xla_cpu_max_isa=SSE4_2", "JAX_ENABLE_X64": "1"}],
    ids=["this one", "another instruction set, with x64 on"],
)
def test_answers_are_those_of_the_first_release_on_any_machine(python, machine):
    code = "import json; from tests import schemes; print(json.dumps(schemes.digests()))"
    frozen = json.loads(schemes.FROZEN.read_text())
    assert json.loads(python("-c", code, **machine).stdout) == frozen


def test_a_loop_of_shells_and_a_study_start_no_backend_and_change_no_setting(python):
    code = """
import jax, somatize_jax as s; from jax._src import xla_bridge
settings, space = dict(jax.config.values), s.Space().real("x", 0, 1).choice("o", [1, 2])
s.Sampler.sobol().ask(space, 0), list(s.Sampler.grid().ask_many(space, range(9)))
list(s.Partition.stratified(2, shuffle=0).folds(4, [0, 0, 1, 1]))
s.Pruner.median("min").verdict([1], [[0]]), s.pareto.ranks([(0, 1)], ["min", "min"])
study = s.Study(space, objectives="min", n_trials=3, strategy="hyperband", steps=3)
study.optimize(lambda trial: trial.report_metric("score", trial.seed), progress=False)
print(len(study.trials), xla_bridge.backends_are_initialized(), jax.config.values == settings)
"""
    assert python("-c", code).stdout == "3 False True\n"


def test_the_loops_are_imported_when_named_and_sweep_stays_the_function(python):
    code = """
import sys, cloudpickle, somatize_jax as s
print([name for name in ("study", "_sweep", "report") if f"somatize_jax.{name}" in sys.modules])
import somatize_jax._sweep
print(callable(s.sweep), all(getattr(s, name) is not None for name in s.__all__))
print(cloudpickle.loads(cloudpickle.dumps(s)) is s, set(s.__all__) <= set(dir(s)))
"""
    assert python("-c", code).stdout == "[]\nTrue True\nTrue True\n"


def test_shells_answer_at_once_inside_a_users_trace():
    space, found = schemes.space(5), []

    def decide(x):
        found.append((Sampler.sobol(77).ask(space, 10**6), Pruner.threshold(1).verdict([0.5])))
        return x

    jax.jit(decide)(0)
    assert found[0][0] == Sampler.sobol(77).draw(space, 10**6).point()
    assert found[0][1].kind == "threshold"


def test_a_users_mesh_or_disable_jit_changes_no_answer(python):
    """Each has a process of its own, in which no earlier answer can have been kept."""
    code = """
import contextlib, jax, somatize_jax as s
space = s.Space().real("x", 0, 1)
with {}:
    print([kind.ask(space, 0) for kind in (s.Sampler.sobol(), s.Sampler.tpe("min"))])
    print(s.Pruner.patience(1, "min").verdict([1, 2]), s.Sampler.grid().draw(space, 1).point())
    print(s.Partition.kfold(2, shuffle=0).folds(9)[0].test.tolist())
    swept = s.sweep(lambda trial: trial.params["x"], space, s.Sampler.sobol(), 9, goal="min")
    print(swept.best_trial.index, swept.best_trial.score)
"""
    mesh = "jax.set_mesh(jax.make_mesh((jax.device_count(),), ('a',)))"
    flags = "--xla_force_host_platform_device_count=2"
    plain, *others = (
        python("-c", code.format(context), XLA_FLAGS=flags).stdout
        for context in ("contextlib.nullcontext()", mesh, "jax.disable_jit()")
    )
    assert others == [plain, plain]


def test_importing_starts_no_backend_and_no_extra(python):
    code = (
        "import sys, somatize_jax as s; from jax._src import xla_bridge;"
        "s.Sampler.sobol(1); s.Space().real('x', 1, 2, log=True); s.Pruner.median('min');"
        "extras = {'torch', 'pandas', 'tqdm', 'plotly', 'sklearn', 'optuna', 'ray'};"
        "extras = extras & set(sys.modules);"
        "print(xla_bridge.backends_are_initialized(), extras)"
    )
    assert python("-c", code).stdout == "False set()\n"
