"""`somatize-jax status | best | export | report FOLDER`."""

import argparse
import pathlib
import sys
from collections.abc import Sequence

from somatize_jax._util import notation
from somatize_jax.errors import SomatizeError
from somatize_jax.report import page
from somatize_jax.report.export import write_csv
from somatize_jax.study import Study


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="somatize-jax", description="Look at a stored study or sweep."
    )
    commands = parser.add_subparsers(required=True, metavar="command")
    for command in (status, best, export, report):
        own = commands.add_parser(
            command.__name__, help=command.__doc__, description=command.__doc__
        )
        own.add_argument("folder", help="the store")
        own.set_defaults(command=command)
        if command is best:
            own.add_argument("-n", type=int, help="how many of the top trials to show")
        elif command is not status:
            own.add_argument("-o", "--output", type=pathlib.Path, help="the file to write")
    given = parser.parse_args(arguments)
    try:
        given.command(Study.load(given.folder), given)
    except BrokenPipeError:
        sys.stdout = None  # the reader, such as `head`, has seen enough
    except (SomatizeError, ImportError, OSError) as error:
        print(f"somatize-jax: {error}", file=sys.stderr)
        return 1
    return 0


def status(study: Study, _: argparse.Namespace) -> None:
    """Count the trials by state and reason. One whose worker has died is shown as lost."""
    planned = f", of {study.n_trials:,} planned" if study.n_trials else ""
    print(notation.write(study.name) + planned)
    print(study)


def best(study: Study, given: argparse.Namespace) -> None:
    """Print the best trial, or the Pareto front: its index, its scores and its point."""
    if given.n is not None:
        trials = study.top(given.n)
    else:
        trials = study.best_trials if len(study.objectives.goals) > 1 else [study.best_trial]
    for trial in trials:
        print(trial.index, notation.write(trial.score), trial.params, sep="\t")


def export(study: Study, given: argparse.Namespace) -> None:
    """Write every trial as CSV, by default to standard output."""
    if given.output is None:
        study._read(lambda table: write_csv(table, sys.stdout))
        return
    with _target(given.output, ".csv").open("w", encoding="utf-8-sig", newline="") as file:
        study._read(lambda table: write_csv(table, file))


def report(study: Study, given: argparse.Namespace) -> None:
    """Write one HTML page that works offline, by default as report.html in the folder."""
    path = _target(given.output or pathlib.Path(given.folder, "report.html").expanduser(), ".html")
    summary = f"{study}\n\n{study.space}"
    top = [trial.index for trial in study.top(10)]
    path.write_text(study._read(lambda table: page.page(table, study.name, summary, top)), "utf-8")
    print(path)


def _target(path: pathlib.Path, suffix: str) -> pathlib.Path:
    if path.is_file() and path.suffix.lower() != suffix:
        raise SomatizeError(f"{path} exists and is not a {suffix} file, so it is left alone.")
    return path
