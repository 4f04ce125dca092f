"""`somatize-jax run`: a study whose objective is a program."""

import argparse
import functools
import pathlib
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from somatize_jax._util import checks
from somatize_jax.budget import Budget
from somatize_jax.cli import space_file, stored
from somatize_jax.cli.program import Program
from somatize_jax.cli.template import Template
from somatize_jax.errors import GoalError, StudyError
from somatize_jax.pruner import Pruner
from somatize_jax.sampler import Sampler
from somatize_jax.study import Study
from somatize_jax.trials.objectives import Objectives

_BOUND = re.compile(r"\s*(.+?)\s*(<=|>=)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")


def add_options(parser: argparse.ArgumentParser) -> None:
    """Give the command's parser the arguments that follow the folder."""
    parser.usage = "%(prog)s FOLDER --space FILE --minimize METRIC [options] -- PROGRAM [ARGUMENTS]"
    parser.epilog = (
        "In the program's arguments {name} is a knob, {seed} and {dir} are the trial's, and {{ is "
        "a brace. Each METRIC=0.31 that it prints is a report."
    )
    add = parser.add_argument
    add("--space", type=pathlib.Path, required=True, metavar="FILE", help="the knobs, in TOML")
    for goal in ("min", "max"):
        add(
            f"--{goal}imize",
            action="append",
            dest="objectives",
            type=functools.partial(_objective, goal=goal),
            metavar="METRIC",
            help="an objective. Of several, pruning follows the first",
        )
    add("--trials", type=int, help="how many the whole study has, over all its runs")
    add("--workers", type=int, default=1, help="how many programs run at a time")
    add("--sampler", default="auto", help="auto, tpe, sobol, grid and so on, or a sampler's name")
    add("--pruner", action="append", default=[], help="median, diverged, or a pruner's name")
    add("--budget", help="auto, halving, hyperband, or a budget's name. It needs --steps")
    add("--steps", type=int, help="how many reports a whole trial makes")
    add("--score", choices=["last", "best", "mean"], help="which report is a trial's score")
    add("--label", metavar="NAME", help="what labels a line's reports, such as epoch in epoch=3")
    add("--constraint", action="append", default=[], metavar="BOUND", help="such as 'ms<=20'")
    add("--warm-start", metavar="FOLDER", help="a related search to learn from")
    add("--target", type=float, help="end once the best score is this good")
    add("--patience", type=int, help="end once so many trials have not improved on the best")
    add("--timeout", type=float, metavar="SECONDS", help="start no trial after so long")
    add("--seed", type=int, default=0, help="of the sampler, and of each trial's {seed}")


def run(given: argparse.Namespace) -> None:
    """Tune a program, which gets the knobs as arguments and prints its scores."""
    if not given.objectives:
        raise GoalError("say what the program prints and which way is better: --minimize loss.")
    if not given.program:
        raise StudyError("give the program after --, as in: -- python train.py --lr {lr}")
    workers = checks.whole(given.workers, "--workers", StudyError, 1, 4096)
    space, objectives = space_file.read(given.space), Objectives.of(given.objectives, 0)
    template, constraints = Template(given.program, space), _constraints(given.constraint)
    program = Program(template, objectives, list(constraints), given.label)
    endless = not given.sampler.startswith("grid")
    if endless and {given.trials, given.timeout, given.target, given.patience} == {None}:
        raise StudyError("say when to end: give --trials, --timeout, --target or --patience.")
    goal = objectives.watched_goal
    study = Study(
        space,
        pathlib.Path(given.folder).absolute().name,
        given.objectives,
        given.trials,
        sampler=_sampler(given.sampler, objectives, given.seed),
        pruner=[_pruner(name, goal) for name in given.pruner],
        budget=given.budget and _budget(given.budget, goal),
        steps=given.steps,
        score=given.score,
        watch=0,
        constraints=constraints,
        warm_start=given.warm_start,
        store=given.folder,
        seed=given.seed,
    )
    with ThreadPoolExecutor(workers) as executor, program:
        study.optimize(
            program,
            timeout=given.timeout,
            target=given.target,
            patience=given.patience,
            progress=sys.stderr.isatty(),
            executor=executor,
        )
    print(stored.summary(study))
    if set(study.counts()) == {"failed"}:
        raise StudyError("every trial failed.")


def _objective(metric: str, goal: str) -> tuple[str, str]:
    return metric, goal


def _sampler(name: str, objectives: Objectives, seed: int) -> Any:
    if name in ("auto", "tpe", "gp", "cmaes", "nsga2"):
        return getattr(Sampler, name)(objectives.for_sampler, seed)
    if name in ("random", "halton", "sobol"):
        return getattr(Sampler, name)(seed)
    return Sampler.grid(shuffle=seed) if name == "grid" else Sampler.read(name)


def _pruner(name: str, goal: str) -> Any:
    if name == "median":
        return Pruner.median(goal)
    return Pruner.diverged() if name == "diverged" else Pruner.read(name)


def _budget(name: str, goal: str) -> Any:
    if name in ("auto", "halving", "hyperband"):
        return getattr(Budget, name)(goal)
    return Budget.read(name)


def _constraints(bounds: list[str]) -> dict[str, list[float | None]]:
    constraints: dict[str, list[float | None]] = {}
    for bound in bounds:
        found = _BOUND.fullmatch(bound)
        if not found:
            raise GoalError(f"--constraint is 'METRIC<=NUMBER' or with >=, not {bound!r}.")
        pair, upper = constraints.setdefault(found[1], [None, None]), found[2] == "<="
        if pair[upper] is not None:
            raise GoalError(f"--constraint gives {found[1]!r} the bound {found[2]} twice.")
        pair[upper] = float(found[3])
    return constraints
