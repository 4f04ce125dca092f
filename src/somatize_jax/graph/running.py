"""Fitting a graph's nodes in order, passing data through them, and scoring what comes out."""

import copy
import dataclasses
import inspect
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from somatize_jax._util.extras import need
from somatize_jax.errors import GraphError
from somatize_jax.study import LiveTrial, events

Data: TypeAlias = Any
"""Whatever the nodes take and give: arrays, data frames, sparse matrices, lists of text."""
Inputs = dict[str, list[str | None]]
"""For each node in order, the nodes that feed it. None stands for the data."""
Metric = Callable[[Data, Data], float]
Metrics = Mapping[str, Metric | None]
"""Each objective's function of `(y, predicted)`, or None if the user gave none."""
Listener = Callable[[events.Event], object]

_METHODS = {"log_loss": ("predict_proba",), "roc_auc": ("predict_proba", "decision_function")}
_ALIASES = {
    "mse": "mean_squared_error",
    "mae": "mean_absolute_error",
    "rmse": "root_mean_squared_error",
}


@dataclasses.dataclass(frozen=True)
class Context:
    """What a node whose `fit` takes `ctx` is given."""

    trial: LiveTrial | None = None

    def report_metric(self, name: str, value: float, step: int | None = None) -> None:
        """Report to the study, which raises `Pruned` to end the trial. Outside one, do nothing."""
        if self.trial:
            self.trial.report_metric(name, value, step)


def clone(model: object) -> object:
    """A copy that shares nothing with the node. One of scikit-learn's comes back unfitted."""
    if hasattr(model, "__sklearn_clone__"):
        return model.__sklearn_clone__()
    return copy.deepcopy(model)


def fit(
    nodes: Mapping[str, Any],
    inputs: Inputs,
    x: Data,
    y: Data,
    trial: LiveTrial | None = None,
    tell: Listener = lambda event: None,
) -> None:
    """Fit each node in order."""
    outputs: dict[str | None, Data] = {None: x}
    index = trial.index if trial else -1
    last = next(reversed(inputs))
    for name, sources in inputs.items():
        began = time.perf_counter()
        tell(events.NodeStarted(index, name))
        node = nodes[name]
        given = _joined(outputs, sources)
        if _takes_context(node):
            node.fit(given, y, ctx=Context(trial))
        elif name != last and hasattr(node, "fit_transform"):
            outputs[name] = node.fit_transform(given, y)  # a target encoder cross-fits only here
        else:
            node.fit(given, y)
        if name != last and name not in outputs:
            outputs[name] = _output(node, given)
        tell(events.NodeCompleted(index, name, time.perf_counter() - began))


def predict(
    nodes: Mapping[str, object],
    inputs: Inputs,
    x: Data,
    methods: tuple[str, ...] = ("predict", "transform"),
) -> Data:
    """What the last node gives, by the first of `methods` that it has."""
    outputs: dict[str | None, Data] = {None: x}
    *earlier, last = inputs
    for name in earlier:
        outputs[name] = _output(nodes[name], _joined(outputs, inputs[name]))
    return _output(nodes[last], _joined(outputs, inputs[last]), methods)


def score(
    nodes: Mapping[str, object], inputs: Inputs, x: Data, y: Data, metrics: Metrics
) -> dict[str, float]:
    """Those of the objectives that can be computed from the fitted nodes' predictions."""
    scores = {}
    for name, function in metrics.items():
        if function:
            scores[name] = function(y, predict(nodes, inputs, x))
        elif known := _sklearn_metric(name):
            scores[name] = known(y, predict(nodes, inputs, x, _METHODS.get(name, ("predict",))))
    return scores


def refuse_unscorable(nodes: Mapping[str, object], metrics: Metrics) -> None:
    """Raise if an objective can be neither computed nor reported."""
    if any(map(_takes_context, nodes.values())):
        return
    for name, function in metrics.items():
        if not function and not _sklearn_metric(name):
            raise GraphError(
                f"{name!r} is not a metric of scikit-learn's, and no node's fit takes ctx to "
                f"report it. Pass metrics={{{name!r}: function(y, predicted)}}."
            )


def _sklearn_metric(name: str) -> Metric | None:
    """scikit-learn's metric of this name, averaged over the classes where there are several."""
    library = need("sklearn.metrics", "sklearn")
    function = getattr(library, f"{name}_score", None)
    function = function or getattr(library, _ALIASES.get(name, name), None)
    if not inspect.isfunction(function):
        return None

    def metric(y: Data, predicted: Data) -> float:
        if name in ("f1", "precision", "recall", "jaccard"):
            binary = {*np.unique(y).tolist(), *np.unique(predicted).tolist()} <= {0, 1}
            return function(y, predicted, average="binary" if binary else "macro", zero_division=0)
        if name == "roc_auc" and np.ndim(predicted) == 2:
            chances = predicted[:, 1] if predicted.shape[1] == 2 else predicted
            return function(y, chances, multi_class="ovr")
        return function(y, predicted)

    return metric


def _takes_context(node: Any) -> bool:
    return "ctx" in inspect.signature(node.fit).parameters


def _output(node: object, x: Data, methods: tuple[str, ...] = ("transform", "predict")) -> Data:
    for method in methods:
        if hasattr(node, method):
            return getattr(node, method)(x)
    raise GraphError(f"{type(node).__name__} has no {' or '.join(methods)} method.")


def _joined(outputs: Mapping[str | None, Data], sources: list[str | None]) -> Data:
    """One source as it is, or several side by side as columns."""
    parts = [outputs[source] for source in sources]
    if len(parts) == 1:
        return parts[0]
    if any(hasattr(part, "tocsr") for part in parts):
        blocks = [part if hasattr(part, "tocsr") else np.column_stack([part]) for part in parts]
        return need("scipy.sparse", "sklearn").hstack(blocks, format="csr")
    return np.column_stack(parts)
