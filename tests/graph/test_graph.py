import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from somatize_jax import (
    Graph,
    GraphError,
    Node,
    Partition,
    Pruner,
    Searchable,
    SpaceError,
    Study,
    search,
)

X, Y = load_wine(return_X_y=True)
FOLD = Partition.stratified(3, shuffle=0).folds(len(Y), Y)[0]
TRAIN, EVAL = ((X[side], Y[side]) for side in FOLD)
F1 = [("f1", "maximize")]


class MyScaler(Searchable):
    scale: float = search(0.1, 10.0, scale="log")

    def fit(self, x, y):
        assert len(x) == len(FOLD.train)
        assert not hasattr(self, "mean")
        self.mean, self.spread = x.mean(axis=0), x.std(axis=0)

    def transform(self, x):
        return (x - self.mean) / self.spread * self.scale


class MySVM(Searchable):
    kernel: str = search(choices=["linear", "rbf", "poly"])
    C: float = search(0.001, 100.0, scale="log")

    def __init__(self, kernel, C=1.0):
        self.kernel, self.C, self.model = kernel, C, SVC(kernel=kernel, C=C)

    def fit(self, x, y):
        self.model.fit(x, y)

    def predict(self, x):
        return self.model.predict(x)


def pipeline():
    return Graph.somatize(MyScaler(scale=2.0) >> MySVM("rbf", C=1.0))


def test_knobs_are_prefixed_by_their_nodes_id_and_written_back():
    graph = pipeline()
    assert graph.search_space().names() == ["MyScaler.scale", "MySVM.kernel", "MySVM.C"]
    graph.apply_params({"MySVM.kernel": "poly"})
    graph.apply_params({"MySVM.C": 3.2, "MyScaler.scale": 0.7})
    built = graph.nodes["MySVM"].model
    assert (graph.nodes["MyScaler"].scale, built.C, built.kernel) == (0.7, 3.2, "poly")
    with pytest.raises(SpaceError, match=r"no knob 'svm\.C'"):
        graph.apply_params({"svm.C": 1})


def test_a_study_tunes_the_svm_on_fresh_copies_and_the_best_point_scores_the_same_again():
    graph = pipeline()
    study = Study(
        graph=graph, strategy="bayesian", n_trials=20, objectives=F1, freeze={"MySVM.kernel": "rbf"}
    )
    study.run(TRAIN, EVAL, progress=False)
    assert study.counts() == {"completed": 20}
    assert min(trial.score for trial in study.trials) < 0.5 < 0.95 < study.best_trial.score
    graph.apply_params(study.best_trial.params)
    assert np.mean(graph.fit(*TRAIN).predict(EVAL[0]) == EVAL[1]) > 0.95


def test_scikit_learns_estimators_are_nodes_and_an_optional_edge_is_a_knob():
    scaler, svm = StandardScaler(), SVC(C=search(0.5, 2.0))
    graph = Graph.somatize(Node(scaler, "scaler") >> Node(svm, "svm")).optional(scaler, "svm")
    assert graph.search_space().names() == ["svm.C", "edge:scaler->svm"]
    study = graph.study("tune", strategy="grid", n_trials=10, objectives=[("accuracy", "max")])
    study.run(TRAIN, EVAL, progress=False)
    assert [trial.params["edge:scaler->svm"] for trial in study.top(10)] == [True] * 5 + [False] * 5
    assert not hasattr(scaler, "mean_")


def test_branches_are_joined_as_columns_and_a_cut_branch_is_not_fitted():
    small, large, last = Node(PCA(2), "small"), Node(PCA(5), "large"), Ridge()
    graph = Graph.somatize(StandardScaler() >> (small | large) >> last).optional(large, last)
    graph.apply_params({"edge:large->Ridge": False})
    assert graph.fit(*TRAIN).nodes["Ridge"].n_features_in_ == 2
    assert not hasattr(large.model, "components_")
    graph.apply_params({"edge:large->Ridge": True})
    assert graph.fit(*TRAIN).nodes["Ridge"].n_features_in_ == 7


def test_a_node_reports_through_its_context_and_listeners_hear_of_runs_and_nodes():
    class Learner(Searchable):
        rate: float = search(choices=[0.5, 2.0])

        def fit(self, x, y, ctx):
            for epoch in range(2):
                ctx.report_metric("gap", self.rate**epoch, epoch)

    graph, heard = Graph.somatize(MyScaler() >> Learner()), []
    study = graph.study(objectives=[("gap", "min")], n_trials=2, pruner=Pruner.threshold(upper=1))
    for rate in (0.5, 2.0):
        study.enqueue({"MyScaler.scale": 1, "Learner.rate": rate})
    study.subscribe(lambda event: heard.append(type(event).__name__))
    study.run(TRAIN, EVAL, progress=False)
    assert [(trial.state, trial.score) for trial in study.trials] == [
        ("completed", 0.5),
        ("pruned", 2),
    ]
    nodes = "NodeStarted NodeCompleted NodeStarted TrialMetric TrialMetric NodeCompleted"
    assert " ".join(heard[1:11]) == f"TrialStarted RunStarted {nodes} RunCompleted TrialCompleted"


def test_a_metric_of_your_own_is_computed_on_the_evaluation_data():
    study = pipeline().study(objectives=[("rows", "max")], n_trials=1, strategy="random")
    assert study.run(
        TRAIN, EVAL, {"rows": lambda y, p: len(p)}, progress=False
    ).best_trial.score == len(FOLD.test)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Graph.somatize(MyScaler() >> MyScaler()), "two nodes have the id 'MyScaler'"),
        (lambda: Graph.somatize(MyScaler() >> SVC), "instance with a fit"),
        (lambda: Graph.somatize(MyScaler() >> [SVC(), Ridge()]), "ends in one node"),
        (lambda: pipeline().optional("MySVM", "MyScaler"), "ring"),
        (lambda: pipeline().optional("MyScaler", "svm"), "not one of the nodes"),
        (
            lambda: pipeline().study(objectives=[("f2", "max")], n_trials=1).run(TRAIN, EVAL),
            "metrics=",
        ),
        (lambda: pipeline().study(objectives=F1, n_trials=1).run(X, Y), r"pair \(x, y\)"),
    ],
)
def test_what_cannot_be_wired_or_scored_is_refused(make, message):
    with pytest.raises(GraphError, match=message):
        make()
