"""A program as an objective: it is started for each trial, and what it prints is reported."""

import contextlib
import os
import pathlib
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import IO, Self

from somatize_jax.cli.template import Template
from somatize_jax.errors import StudyError, TrialError
from somatize_jax.study import LiveTrial
from somatize_jax.trials.objectives import Objectives

_SUPERVISOR = pathlib.Path(__file__).with_name("supervisor.py")
_LONGEST_LINE, _ERROR_BYTES = 2**20, 2000

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NAME = r"[^\W\d][\w./@-]*"
_PAIR = re.compile(rf"(?<![\w./@])({_NAME})[ \t]*=[ \t]*")
_NUMBER = re.compile(
    r"""(?:tensor\(|Array\(|np\.float\d+\(|["'])?"""
    r"([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?))(?![\w%]|[.,:/]\d)",
    re.IGNORECASE,
)
# These come from outside, as from a scheduler or for lack of memory, and are no fault of the code.
_ENDED_FROM_OUTSIDE = "SIGTERM", "SIGINT", "SIGHUP", "SIGKILL"


class Program:
    """Call it with a trial, from any thread. Leaving its `with` ends every program that it runs."""

    def __init__(
        self,
        template: Template,
        objectives: Objectives,
        constrained: Sequence[str],
        label: str | None,
    ) -> None:
        if os.name != "posix":
            raise StudyError("run needs process groups, which this system lacks. Use a Study.")
        self._template, self._watched, self._label = template, objectives.watched_name, label
        self._wanted = list(dict.fromkeys([*objectives.names, *constrained]))
        for name in [*self._wanted, *filter(None, [label])]:
            if not re.fullmatch(_NAME, name):
                raise StudyError(
                    f"{name!r} cannot be told apart in what a program prints. A name there has "
                    "letters, digits and _ . / @ -, and starts with a letter."
                )
        self._lock, self._closed = threading.Lock(), False
        self._lifelines: set[IO[str]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
            for lifeline in self._lifelines:
                lifeline.close()

    def __call__(self, trial: LiveTrial) -> None:
        """Run the program on one trial, until it ends or is pruned."""
        command = self._template.filled({"seed": trial.seed, "dir": trial.dir} | trial.params)
        output, errors = trial.dir / "stdout.log", trial.dir / "stderr.log"
        heard: set[str] = set()
        with output.open("a", 1, "utf-8") as log, self._started(command, errors) as process:
            for line in _lines(process, log):
                heard.update(self._report(trial, line))
            status = process.wait()
        name = next((each.name for each in signal.Signals if status == 128 + each), None)
        if name in _ENDED_FROM_OUTSIDE:
            raise SystemExit(status)  # so the trial is run again, as if its worker had died
        if status:
            ending = f"was killed by {name}" if name else f"exited with status {status}"
            raise TrialError(f"the program {ending}. See {errors}:\n{_tail(errors)}")
        missing = [metric for metric in self._wanted if metric not in heard]
        resumed_at_its_end = self._label and not heard and trial.last_step is not None
        if missing and not resumed_at_its_end:
            raise TrialError(
                f"the program printed no {missing[0]}=NUMBER on its standard output. See {output}."
            )

    def _report(self, trial: LiveTrial, line: str) -> list[str]:
        """Report the numbers on a line that has a wanted metric, and return their names."""
        line, pairs = _COLOUR.sub("", line), []
        for pair in _PAIR.finditer(line):
            if number := _NUMBER.match(line, pair.end()):
                pairs.append((pair[1], float(number[1])))
            elif pair[1] in self._wanted and re.match(r"[-+.]?\d", line[pair.end() :]):
                raise TrialError(f"{pair[1]} is not a plain number in {line.strip()[:200]!r}.")
        if not any(name in self._wanted for name, _ in pairs):
            return []
        label = dict(pairs).get(self._label or "")
        # The watched objective goes last, since it may end the trial.
        for name, value in sorted(pairs, key=lambda pair: pair[0] == self._watched):
            if name != self._label:
                trial.report_metric(name, value, label)  # type: ignore[arg-type]
        return [name for name, _ in pairs]

    @contextlib.contextmanager
    def _started(self, command: list[str], errors: pathlib.Path) -> Iterator[subprocess.Popen[str]]:
        """The program's supervisor, which ends it and its children once its input is closed."""
        with self._lock, errors.open("ab") as log:
            if self._closed:
                raise SystemExit(0)
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", _SUPERVISOR, *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={"PYTHONUNBUFFERED": "1"} | os.environ,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
            assert process.stdin
            self._lifelines.add(process.stdin)
        try:
            yield process
        finally:
            with self._lock:
                self._lifelines.remove(process.stdin)
                process.stdin.close()
            with process, contextlib.suppress(OSError):
                while process.stdout and process.stdout.read(_LONGEST_LINE):
                    pass  # so that a program can still print while it cleans up


def _lines(process: subprocess.Popen[str], log: IO[str]) -> Iterator[str]:
    """What a program prints, less any line that is too long to be a report. It is all logged."""
    assert process.stdout
    whole = True
    while line := process.stdout.readline(_LONGEST_LINE):
        log.write(line)
        if whole and len(line) < _LONGEST_LINE:
            yield line
        whole = line.endswith("\n")


def _tail(path: pathlib.Path) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _ERROR_BYTES, 0))
        return _COLOUR.sub("", file.read().decode(errors="replace")).strip()
