"""The commands that work on a stored study or sweep. Each one's docstring is its help."""

import argparse
import contextlib
import json
import pathlib
import sys
import time

import numpy as np

from somatize_jax._util import notation
from somatize_jax.errors import SomatizeError
from somatize_jax.report import export as exporting
from somatize_jax.report import page
from somatize_jax.state import State
from somatize_jax.study import Study
from somatize_jax.trials.feed import total_points
from somatize_jax.trials.table import TrialTable

_REFRESH = 1.0  # seconds
_RUNNING_SHOWN = 20
_CLEAR = "\x1b[H\x1b[2J"


def add_options(parsers: dict[str, argparse.ArgumentParser]) -> None:
    """Give each command's parser the arguments that follow the folder."""
    parsers["status"].add_argument(
        "--watch", action="store_true", help="keep it up to date, until the study ends or Ctrl-C"
    )
    parsers["best"].add_argument("-n", type=int, help="how many of the top trials to show")
    for name in ("export", "report"):
        parsers[name].add_argument("-o", "--output", type=pathlib.Path, help="the file to write")
    parsers["discard"].add_argument("trial", type=int, help="its index")
    parsers["discard"].add_argument("reason", help="why, for the record")


def status(given: argparse.Namespace) -> None:
    """Count the trials by state and reason, and show the running ones, the best, and advice."""
    study = Study.load(given.folder)
    if not given.watch:
        print(summary(study))
        return
    shown, settings = "", study._journal.state.settings
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            over, began = _is_over(study), time.monotonic()
            if (text := summary(study)) != shown:
                print(_CLEAR + text if sys.stdout.isatty() else text + "\n", flush=True)
            if over:
                return
            shown = text
            time.sleep(max(_REFRESH, 4 * (time.monotonic() - began)))
            if study._journal.state.settings != settings:  # a run has begun with others
                study = Study.load(given.folder)
                settings = study._journal.state.settings


def best(given: argparse.Namespace) -> None:
    """Print the best trial, or the Pareto front: its index, its scores, its point and any notes."""
    study = Study.load(given.folder)
    if given.n is not None:
        trials = study.top(given.n)
    else:
        trials = study.best_trials if len(study.objectives.goals) > 1 else [study.best_trial]
    for trial in trials:
        notes = [json.dumps(trial.notes)] if trial.notes else []
        print(trial.index, notation.write(trial.score), trial.params, *notes, sep="\t")


def export(given: argparse.Namespace) -> None:
    """Write every trial as CSV, by default to standard output."""
    study = Study.load(given.folder)
    if given.output is None:
        study._read(lambda table: exporting.write_csv(table, sys.stdout))
        return
    with _target(given.output, ".csv").open("w", encoding="utf-8-sig", newline="") as file:
        study._read(lambda table: exporting.write_csv(table, file))


def report(given: argparse.Namespace) -> None:
    """Write one HTML page that works offline, by default as report.html in the folder."""
    study = Study.load(given.folder)
    path = _target(given.output or pathlib.Path(given.folder, "report.html").expanduser(), ".html")
    text, top = f"{study}\n\n{study.space}", [trial.index for trial in study.top(10)]
    path.write_text(study._read(lambda table: page.page(table, study.name, text, top)), "utf-8")
    print(path)


def stop(given: argparse.Namespace) -> None:
    """Let no worker start another trial. Those that are running go on to their end."""
    Study.load(given.folder).stop()


def discard(given: argparse.Namespace) -> None:
    """Set a trial aside, so that no ranking, sampler or pruner sees it."""
    Study.load(given.folder).discard(given.trial, given.reason)


COMMANDS = status, best, export, report, stop, discard


def summary(study: Study) -> str:
    """All that `status` says."""
    title = notation.write(study.name)
    if study.n_trials:
        title += f", of {study.n_trials:,} planned"
    if study._read(lambda _: study._journal.state.stopped):
        title += ", stopped"
    lines = [title, str(study)]
    for trial in study.top(1) if len(study.objectives.goals) == 1 else ():
        facts = {"seed": trial.seed, "dir": trial.dir and trial.dir.exists() and str(trial.dir)}
        lines += [f"{name}: {notation.write(x)}" for name, x in facts.items() if x]
        lines += [f"notes: {json.dumps(trial.notes)}"] if trial.notes else []
    return "\n".join([*lines, *study._read(_running), *study.advice()])


def _running(table: TrialTable) -> list[str]:
    rows, lines = table.having(State.RUNNING), []
    metric = table.objectives.watched_name
    for row in rows[:_RUNNING_SHOWN].tolist():
        progress = "no report yet"
        if curve := table.trial(row).metrics.get(metric):
            reports = table.report_counts(np.array([row])).item()
            progress = f"{notation.write(metric)} {curve[-1]:.6g} at report {reports}"
        lines.append(f"running: trial {row}, {progress}, {table.point(row)}")
    if len(rows) > _RUNNING_SHOWN:
        lines.append(f"running: {len(rows) - _RUNNING_SHOWN:,} more")
    return lines


def _is_over(study: Study) -> bool:
    state = study._journal.state

    def is_over(table: TrialTable) -> bool:
        total = state.settings.get("n_trials") or total_points(study.sampler, study.space)
        if state.running:
            return False
        return state.stopped or (not state.pending and table.size >= (total or np.inf))

    return study._read(is_over)


def _target(path: pathlib.Path, suffix: str) -> pathlib.Path:
    if path.is_file() and path.suffix.lower() != suffix:
        raise SomatizeError(f"{path} exists and is not a {suffix} file, so it is left alone.")
    return path
