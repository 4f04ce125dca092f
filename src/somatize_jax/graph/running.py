"""Fitting and scoring a graph's nodes."""

import copy
import dataclasses
import inspect
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from somatize_jax._util.extras import need
from somatize_jax.errors import GraphError
from somatize_jax.study import LiveTrial, events

Inputs = dict[str, list[str | None]]
"""For each node in order, the nodes that feed it. None stands for the data."""
Metrics = Mapping[str, Callable[[Any, Any], float] | None]

_ALIASES = {
    "mse": "mean_squared_error",
    "mae": "mean_absolute_error",
    "rmse": "root_mean_squared_error",
}


@dataclasses.dataclass(frozen=True)
class Context:
    """What a node whose `fit` takes `ctx` is given."""

    trial: LiveTrial | None = None

    def report_metric(self, name: str, value: Any, step: int | None = None) -> None:
        """Report to the study, which raises `Pruned` to end the trial. Outside one, do nothing."""
        if self.trial:
            self.trial.report_metric(name, value, step)


def fresh(nodes: Mapping[str, Any]) -> dict[str, Any]:
    """Copies that share nothing with the nodes. scikit-learn's come back unfitted."""
    return {
        name: model.__sklearn_clone__()
        if hasattr(model, "__sklearn_clone__")
        else copy.deepcopy(model)
        for name, model in nodes.items()
    }


def fit(
    nodes: Mapping[str, Any],
    inputs: Inputs,
    x: Any,
    y: Any,
    trial: LiveTrial | None = None,
    tell: Callable[[events.Event], Any] = lambda event: None,
) -> None:
    """Fit each node in order."""
    made: dict[str | None, Any] = {None: x}
    index = trial.index if trial else -1
    for name, sources in inputs.items():
        node, began = nodes[name], time.perf_counter()
        tell(events.NodeStarted(index, name))
        given, last = _joined(made, sources), name == next(reversed(inputs))
        if _reports(node):
            node.fit(given, y, ctx=Context(trial))
        elif not last and hasattr(node, "fit_transform"):  # a target encoder cross-fits only here
            made[name] = node.fit_transform(given, y)
        else:
            node.fit(given, y)
        if not last and name not in made:
            made[name] = _output(node, given, ("transform", "predict"))
        tell(events.NodeCompleted(index, name, time.perf_counter() - began))


def predict(
    nodes: Mapping[str, Any],
    inputs: Inputs,
    x: Any,
    methods: tuple[str, ...] = ("predict", "transform"),
) -> Any:
    """What the last node gives, by the first of `methods` that it has."""
    made: dict[str | None, Any] = {None: x}
    for name, sources in inputs.items():
        own = methods if name == next(reversed(inputs)) else ("transform", "predict")
        made[name] = _output(nodes[name], _joined(made, sources), own)
    return made[name]


def run(
    nodes: Mapping[str, Any],
    inputs: Inputs,
    trial: LiveTrial,
    train: Any,
    held_out: Any,
    metrics: Metrics,
    tell: Callable[[events.Event], Any],
) -> dict[str, float] | None:
    """One trial's scores, or None if they are left to what the nodes reported."""
    began = time.perf_counter()
    tell(events.RunStarted(trial.index))
    fit(nodes, inputs, train[0], train[1], trial, tell)
    x, y = held_out
    scores = {}
    for name, function in metrics.items():
        if function:
            scores[name] = function(y, predict(nodes, inputs, x))
        elif function := _known(name):
            methods = {
                "log_loss": ("predict_proba",),
                "roc_auc": ("predict_proba", "decision_function"),
            }
            scores[name] = function(y, predict(nodes, inputs, x, methods.get(name, ("predict",))))
    tell(events.RunCompleted(trial.index, time.perf_counter() - began))
    if len(scores) == len(metrics):
        return scores
    for name, score in scores.items():
        trial.report_metric(name, score)
    return None


def refuse_unscorable(nodes: Mapping[str, Any], metrics: Metrics) -> None:
    """Raise if an objective can be neither computed nor reported."""
    for name, function in metrics.items():
        if not function and not any(map(_reports, nodes.values())) and not _known(name):
            raise GraphError(
                f"{name!r} is not a metric of scikit-learn's, and no node's fit takes ctx to "
                f"report it. Pass metrics={{{name!r}: function(y, predicted)}}."
            )


def _known(name: str) -> Callable[[Any, Any], float] | None:
    """scikit-learn's metric of this name, averaged over the classes where there are several."""
    library = need("sklearn.metrics", "sklearn")
    function = getattr(library, f"{name}_score", None) or getattr(
        library, _ALIASES.get(name, name), None
    )
    if not inspect.isfunction(function):
        return None

    def score(y: Any, predicted: Any) -> float:
        if name in ("f1", "precision", "recall", "jaccard"):
            binary = {*np.unique(y).tolist(), *np.unique(predicted).tolist()} <= {0, 1}
            return function(y, predicted, average="binary" if binary else "macro", zero_division=0)
        if name == "roc_auc" and np.ndim(predicted) == 2:
            return function(
                y, predicted[:, 1] if predicted.shape[1] == 2 else predicted, multi_class="ovr"
            )
        return function(y, predicted)

    return score


def _reports(node: Any) -> bool:
    return "ctx" in inspect.signature(node.fit).parameters


def _output(node: Any, x: Any, methods: tuple[str, ...]) -> Any:
    for method in methods:
        if hasattr(node, method):
            return getattr(node, method)(x)
    raise GraphError(f"{type(node).__name__} has no {' or '.join(methods)} method.")


def _joined(made: Mapping[str | None, Any], sources: list[str | None]) -> Any:
    """One source as it is, or several side by side as columns."""
    parts = [made[source] for source in sources]
    if len(parts) == 1:
        return parts[0]
    if any(hasattr(part, "tocsr") for part in parts):
        blocks = [part if hasattr(part, "tocsr") else np.column_stack([part]) for part in parts]
        return need("scipy.sparse", "sklearn").hstack(blocks, format="csr")
    return np.column_stack(parts)
