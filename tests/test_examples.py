import re

import pytest

from somatize_jax import Study
from tests.conftest import wait_until


def test_the_digits_sweep_shows_progress_and_finds_a_good_model(python):
    done = python("examples/digits_sweep.py", "--trials", 24, "--epochs", 9)
    assert "100%" in done.stderr
    assert re.search(r"24 trials: \d+ completed, \d+ pruned \(forecast\)", done.stdout)
    assert float(re.search(r"accuracy: (\S+)", done.stdout)[1]) > 0.93


def test_a_population_of_ppo_agents_beats_the_best_fixed_setting(python):
    printed = python("examples/ppo_population.py").stdout
    fixed, population = map(int, re.findall(r"mean return (\d+)", printed))
    assert population > fixed > 100


def test_the_top_five_transformers_together_beat_the_best(python):
    printed = python("examples/flax_transformer.py", "--trials", 40, "--steps", 100).stdout
    best, together = map(float, re.findall(r"test loss .*: (\S+)", printed))
    assert "top 5 together" in printed
    assert together < best < 2.8


def test_the_torch_loop_prunes_and_names_a_best_point(python):
    printed = python("examples/torch_loop.py", "--trials", 8, "--epochs", 3).stdout
    assert "percentile at step" in printed
    assert re.search(r"best: lr=[\d.]+,width=\d+", printed)


def test_the_search_inside_one_scan_prunes_and_beats_the_mean(python):
    printed = python("examples/search_in_scan.py", "--trials", 24).stdout
    assert 0 < int(printed.split()[0]) < 24
    assert float(printed.split()[-1]) < 0.55


def test_the_agent_closes_in_on_the_best_rate(python):
    assert 2e-4 < float(python("examples/agent_sampler.py").stdout.split()[-1]) < 4e-4


def test_the_torch_study_is_killed_with_its_data_loader_running_and_resumes(
    python, spawn, tmp_path
):
    command = ["examples/torch_study.py", tmp_path, "--trials", 5, "--epochs", 8]
    first = spawn(*command)
    wait_until((tmp_path / "trials/1/checkpoint.pt").exists)
    first.kill()
    first.wait()
    assert "trial 1 resumes at epoch" in python(*command).stdout
    trials = Study.load(tmp_path).trials
    assert [len(trial.metrics["loss"]) for trial in trials[:2]] == [8, 8]
    assert {trial.state for trial in trials} == {"completed", "pruned"}


INTERRUPTED_ONCE = """
import importlib, signal, sys
from somatize_jax import LiveTrial
recipe, report = importlib.import_module(f"examples.{sys.argv[1]}"), LiveTrial.report_metric
signal.signal(signal.SIGINT, signal.default_int_handler)

def interrupting(trial, *given):
    if trial.index == 0 and trial.attempt == 1 and trial.last_step is not None:
        signal.raise_signal(signal.SIGINT)
    report(trial, *given)

LiveTrial.report_metric = interrupting
try:
    recipe.main(sys.argv[2:])
except (KeyboardInterrupt, SystemExit):
    recipe.main(sys.argv[2:])
"""


@pytest.mark.parametrize(
    ("recipe", "length"), [("lightgbm_study", "--reports"), ("lightning_study", "--epochs")]
)
def test_a_recipe_prunes_and_resumes_from_its_checkpoint(python, tmp_path, recipe, length):
    arguments = recipe, tmp_path, "--trials", 8, length, 4
    printed = python("-c", INTERRUPTED_ONCE, *arguments).stdout
    assert "trial 0 resumes" in printed
    assert float(re.search(r"accuracy: (\S+)", printed)[1]) > 0.9
    trials = Study.load(tmp_path).trials
    assert len(trials[0].metrics["loss"]) == 4
    assert {trial.state for trial in trials} == {"completed", "pruned"}


def test_the_vectors_hold_under_jit_on_the_default_device(python):
    printed = python("-m", "benchmarks", "vectors").stdout
    assert "| words | 12 |" in printed
    assert "| folds | 18 |" in printed
