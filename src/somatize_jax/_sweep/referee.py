"""Putting a sweep's curves to its pruners and its budget, and writing down what they say."""

from typing import Any

import numpy as np

from somatize_jax import limits
from somatize_jax._sweep.ledger import Ledger
from somatize_jax.pruner import base as pruning
from somatize_jax.pruner import curves
from somatize_jax.reason import Verdicts
from somatize_jax.state import State

_ROOMS = [16**power for power in range(1, 7)]  # few, since each is compiled


class Referee:
    """Judges the trials of each wave against those of the waves before it."""

    def __init__(self, ledger: Ledger) -> None:
        self._rules, self._ledger, self._known = ledger.rules, ledger, -1
        self._digests: list[Any] = []

    def begin(self, wave: range) -> None:
        """Take in the trials that completed before a wave."""
        ledger, before = self._ledger, wave.start if self._rules.compares else 0
        completed = np.flatnonzero(ledger.states[:before] == State.COMPLETED.code)
        if len(completed) != self._known:
            table = ledger.curves[completed], ledger.lengths[completed]
            self._digests, self._known = pruning.digests(self._rules.judges, table), len(completed)

    def judge(self, trials: np.ndarray, reports: int) -> None:
        """End those of some trials that a pruner or `stop=` objects to."""
        rules, ledger = self._rules, self._ledger
        if not rules.judges:
            return
        room = next(size for size in _ROOMS if size >= len(trials))
        length = limits.capacity(reports, pruning.REPORTS)
        mine = curves.padded(ledger.curves[trials, :reports], reports, room, length)
        for judge, digest, state in zip(rules.judges, self._digests, rules.endings, strict=True):
            self._end(trials, pruning.judge.on_host(judge, mine, digest), state)

    def cut(self, bracket: np.ndarray, rung: int) -> None:
        """End the running trials that are not among the best of their bracket at a rung."""
        rules, ledger = self._rules, self._ledger
        assert rules.budget is not None
        field = bracket[ledger.lengths[bracket] >= rung]
        scores = rules.scoring.of(ledger.curves[field, :rung], rules.goal)
        self._end(field, rules.budget.cut(scores, rung, len(bracket)), State.PRUNED)

    def _end(self, trials: np.ndarray, verdicts: Verdicts, state: State) -> None:
        running = self._ledger.running(trials)
        guilty = np.flatnonzero(running & (np.asarray(verdicts.code)[: len(trials)] != 0))
        if len(guilty):
            reasons = Verdicts(*(np.asarray(leaf)[guilty] for leaf in verdicts))
            self._ledger.end(trials[guilty], state, reasons)
