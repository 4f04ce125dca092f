"""`Graph`: a pipeline's nodes and edges, and the knobs that they add up to."""

import copy
import graphlib
import time
from collections.abc import Callable, Mapping
from typing import Any

from somatize_jax.declare import searchable
from somatize_jax.declare.flow import Node, flow_of
from somatize_jax.declare.search import Search, default_of
from somatize_jax.errors import GraphError
from somatize_jax.graph import running
from somatize_jax.graph.running import Data
from somatize_jax.space import Space
from somatize_jax.study import LiveTrial, Study, events


class Graph:
    """A pipeline of nodes, each with `fit`, and with `transform` or `predict`.

    Args:
        flow: A node, or an expression such as `scaler >> (pca | kernel) >> svm`. `>>` feeds one
            node into another, and `|` sets two side by side. Both need a `Node` or a `Searchable`
            on one side.

    Attributes:
        nodes: Each node by its id.

    Raises:
        GraphError: If two nodes share an id, one has no `fit`, the edges make a ring, or the graph
            does not end in one node.

    Examples:
        >>> from sklearn.linear_model import Ridge
        >>> from sklearn.preprocessing import StandardScaler
        >>> list(Graph(Node(StandardScaler(), id="scaler") >> Ridge()).nodes)
        ['scaler', 'Ridge']
    """

    def __init__(self, flow: object) -> None:
        flow = flow_of(flow)
        self.nodes: dict[str, Any] = {}
        for part in flow.nodes:
            node = part if isinstance(part, Node) else Node(part)
            name, model = node.id, node.model
            if self.nodes.setdefault(name, model) is not model:
                raise GraphError(
                    f'two nodes have the id {name!r}. Give one another: Node(model, id="...").'
                )
            if isinstance(model, type) or not hasattr(model, "fit"):
                raise GraphError(
                    f"node {name!r} must be an instance with a fit method, not {model!r}."
                )
        self._knobs = {name: searchable.declared(model) for name, model in self.nodes.items()}
        self._edges = {(self._id(a), self._id(b)): True for a, b in flow.edges}  # False once cut
        self._optional: dict[str, tuple[str, str]] = {}  # the edges that are knobs, by name
        # Both raise, so a mistake is found on the line that made it.
        self._order(self._edges)
        self.search_space()

    @classmethod
    def somatize(cls, flow: object) -> "Graph":
        """Make a graph. It is another name for `Graph(flow)`.

        Args:
            flow: A node, or an expression of nodes.

        Returns:
            The graph.

        Raises:
            GraphError: If the nodes cannot be wired that way.

        Examples:
            >>> from sklearn.linear_model import Ridge
            >>> from sklearn.preprocessing import StandardScaler
            >>> list(Graph.somatize(Node(StandardScaler()) >> Ridge()).nodes)
            ['StandardScaler', 'Ridge']
        """
        return cls(flow)

    def optional(self, source: object, target: object) -> "Graph":
        """Make an edge a knob, named `edge:source->target`. An edge that is not there is added.

        Args:
            source: The node that the edge leaves, or its id.
            target: The node that it enters, or its id.

        Returns:
            This graph, which has been changed.

        Raises:
            GraphError: If either is not a node of the graph, or the edge would make a ring.

        Examples:
            >>> from sklearn.linear_model import Ridge
            >>> from sklearn.preprocessing import StandardScaler
            >>> graph = Graph(Node(StandardScaler(), id="scaler") >> Ridge())
            >>> graph.optional("scaler", "Ridge").search_space().names()
            ['edge:scaler->Ridge']
        """
        edge = self._id(source), self._id(target)
        self._order(self._edges | {edge: True})
        self._edges.setdefault(edge, True)
        self._optional["edge:{}->{}".format(*edge)] = edge
        return self

    def search_space(self) -> Space:
        """Collect the graph's knobs into a space.

        Returns:
            Every node's knobs as `id.name`, and then the optional edges.

        Examples:
            >>> from sklearn.linear_model import Ridge
            >>> from somatize_jax import search
            >>> graph = Graph(Ridge(alpha=search(0.0, 1.0)))
            >>> graph.search_space().names()
            ['Ridge.alpha']
        """
        space = Space()
        for name, knobs in self._knobs.items():
            space = space.merge(searchable.space_of(knobs), prefix=name)
        for knob in self._optional:
            space = space.choice(knob, [True, False])
        return space

    def apply_params(self, params: Mapping[str, Any]) -> None:
        """Write values onto the live nodes, and keep or cut the optional edges.

        Args:
            params: Some or all of the knobs, such as a trial's `params`. A knob that is left out
                keeps its value, or takes its default if it has never been set.

        Raises:
            SpaceError: If a knob is unknown, or cannot take its value.

        Examples:
            >>> from sklearn.linear_model import Ridge
            >>> from somatize_jax import search
            >>> graph = Graph(Ridge(alpha=search(0.0, 1.0)))
            >>> graph.apply_params({"Ridge.alpha": 0.25})
            >>> graph.nodes["Ridge"].alpha
            0.25
        """
        space = self.search_space()
        searchable.check_values(space, params)
        for name, model in self.nodes.items():
            held = searchable.attributes(model)
            values = {}
            for knob in self._knobs[name]:
                if f"{name}.{knob}" in params:
                    values[knob] = params[f"{name}.{knob}"]
                elif isinstance(held.get(knob, getattr(model, knob, None)), Search):
                    values[knob] = default_of(space, f"{name}.{knob}")
            searchable.configure(model, searchable.values_of(self._knobs[name], values))
        for knob, edge in self._optional.items():
            self._edges[edge] = params.get(knob, self._edges[edge])

    def fit(self, x: Data, y: Data = None) -> "Graph":
        """Fit the live nodes, each on what the nodes before it make of `x`.

        Args:
            x: The data, in any form that the first nodes take.
            y: The targets, which every node is given.

        Returns:
            This graph.

        Raises:
            GraphError: If a node that feeds another has neither `transform` nor `predict`.

        Examples:
            >>> from sklearn.linear_model import Ridge
            >>> from somatize_jax import search
            >>> graph = Graph(Ridge(alpha=search(0.0, 1.0)))
            >>> graph.fit([[0], [1]], [0, 2]).nodes["Ridge"].coef_.round(2).tolist()
            [1.0]
        """
        self.apply_params({})
        running.fit(self.nodes, self._inputs(), x, y)
        return self

    def predict(self, x: Data) -> Data:
        """Pass data through the fitted nodes.

        Args:
            x: The data, in any form that the first nodes take.

        Returns:
            What the last node's `predict` gives, or else its `transform`.

        Raises:
            GraphError: If a node has neither.

        Examples:
            >>> from sklearn.linear_model import Ridge
            >>> from somatize_jax import search
            >>> graph = Graph(Ridge(alpha=search(0.0, 1.0)))
            >>> graph.fit([[0], [1]], [0, 2]).predict([[2]]).round(2).tolist()
            [2.5]
        """
        return running.predict(self.nodes, self._inputs(), x)

    def study(self, name: str = "tune", **settings: Any) -> Study:
        """Make a `Study` of this graph, to `run` on some data.

        Args:
            name: The study's name.
            **settings: Any other arguments of `Study`.

        Returns:
            The study.

        Examples:
            >>> from sklearn.linear_model import Ridge
            >>> from somatize_jax import search
            >>> graph = Graph(Ridge(alpha=search(0.0, 1.0)))
            >>> study = graph.study(objectives=[("mse", "min")], strategy="grid", n_trials=5)
            >>> data = [[0], [1]], [0, 2]
            >>> study.run(data, data, progress=False).best_trial.params
            Point({'Ridge.alpha': 0.0})
        """
        return Study(name=name, graph=self, **settings)

    def _objective(
        self,
        train: tuple[Data, Data],
        held_out: tuple[Data, Data],
        metrics: running.Metrics,
        tell: running.Listener,
    ) -> Callable[[LiveTrial], dict[str, float] | None]:
        """What `Study.run` optimises: fresh copies fitted on `train`, and scored on `held_out`."""
        for name, pair in (("train", train), ("eval", held_out)):
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise GraphError(f"{name} must be a pair (x, y), not {type(pair).__name__}.")
        running.refuse_unscorable(self.nodes, metrics)

        def objective(trial: LiveTrial) -> dict[str, float] | None:
            fresh = copy.copy(self)
            fresh.nodes = {name: running.clone(model) for name, model in self.nodes.items()}
            fresh._edges = dict(self._edges)
            fresh.apply_params(trial.params)
            inputs = fresh._inputs()
            began = time.perf_counter()
            tell(events.RunStarted(trial.index))
            running.fit(fresh.nodes, inputs, *train, trial, tell)
            scores = running.score(fresh.nodes, inputs, *held_out, metrics)
            tell(events.RunCompleted(trial.index, time.perf_counter() - began))
            if len(scores) == len(metrics):
                return scores
            # The other objectives are left to what the nodes reported, so report these too.
            for name, score in scores.items():
                trial.report_metric(name, score)
            return None

        return objective

    def _id(self, node: object) -> str:
        wanted = node.model if isinstance(node, Node) else node
        for name, model in self.nodes.items():
            if model is wanted or (isinstance(node, str) and name == node):
                return name
        raise GraphError(f"{node!r} is not one of the nodes {list(self.nodes)}.")

    def _order(self, edges: Mapping[tuple[str, str], bool]) -> list[str]:
        before = {name: [a for a, b in edges if b == name] for name in self.nodes}
        try:
            order = list(graphlib.TopologicalSorter(before).static_order())
        except graphlib.CycleError as error:
            raise GraphError(f"the nodes {error.args[1]} feed one another in a ring.") from None
        last = [name for name in order if all(a != name for a, _ in edges)]
        if len(last) != 1:
            raise GraphError(f"a graph ends in one node, and this one ends in {last}. Join them.")
        return order

    def _inputs(self) -> running.Inputs:
        """The nodes that the last one needs, in order. One with every edge cut skips a stage."""
        inputs: running.Inputs = {}
        for name in self._order(self._edges):
            feeders = {a: kept for (a, b), kept in self._edges.items() if b == name}
            bypass = list(dict.fromkeys(source for a in feeders for source in inputs[a]))
            inputs[name] = [a for a, kept in feeders.items() if kept] or bypass or [None]
        needed: set[str | None] = {next(reversed(inputs))}
        for name in reversed(inputs):
            if name in needed:
                needed.update(inputs[name])
        return {name: sources for name, sources in inputs.items() if name in needed}
