import csv
import html.parser
import io
import os
import shutil
import subprocess

import pytest

from somatize_jax import Pruner, Sampler, Space, Study
from somatize_jax.cli import main

SCRIPT = "</script><script>document.title='run'</script>"
IMAGE = "<img src=x onerror=\"document.title='run'\">"
SPACE = Space().real("x", -2, 2).choice(IMAGE, ["=1+1", "<b>é</b>", SCRIPT])


@pytest.fixture
def study(tmp_path):
    def objective(trial):
        for step in range(2):
            trial.report_metric("=loss", trial.params["x"] ** 2 - step)

    settings = {"sampler": Sampler.grid(5), "pruner": Pruner.threshold(upper=3), "store": tmp_path}
    return Study(SPACE, SCRIPT, [("=loss", "min")], 16, **settings).optimize(
        objective, progress=False
    )


def test_status_counts_by_state_and_reason_while_a_worker_runs(study, tmp_path, capsys):
    study.enqueue({"x": 1, IMAGE: "=1+1"})
    with study.ask() as trial:
        assert main(["status", str(tmp_path)]) == 0
        trial.report_metric("=loss", 0)
    assert "16 trials: 1 running, 9 completed, 6 pruned (threshold)" in capsys.readouterr().out


def test_best_prints_a_point_that_reads_back(study, tmp_path, capsys):
    main(["best", str(tmp_path), "-n", "2"])
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    assert [(int(i), float(s), SPACE.read(p)) for i, s, p in rows] == [
        (t.index, t.score, t.params) for t in study.top(2)
    ]


def test_exported_formulas_stay_text_and_numbers_stay_numbers(study, tmp_path):
    main(["export", str(tmp_path), "-o", str(tmp_path / "out.csv")])
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["'=loss"]) for row in rows] == [trial.score for trial in study.trials]
    assert rows[0]["params.x"] == "-2.0"
    assert {row[f"params.{IMAGE}"] for row in rows} == {"'=1+1", "<b>é</b>", SCRIPT}


def test_no_cell_starts_a_formula_whatever_separator_a_spreadsheet_assumes(tmp_path, capsys):
    options = ["a;=1+1", "\uff1d1+1", "b,@SUM(1)", " +1", "c\n-1+1", "\t=1", (1, "=1"), (1, -2)]
    study = Study(Space().choice("c", options), objectives="min", store=tmp_path)
    for option in options:
        study.add({"c": option}, state="pruned", message="=cmd")
    main(["export", str(tmp_path)])
    written = capsys.readouterr().out
    rows = list(csv.DictReader(io.StringIO(written)))
    assert [row["params.c"] for row in rows[:2]] == ["a;'=1+1", "'\uff1d1+1"]
    assert rows[-1]["params.c"] == "(1,-2)"
    for separator in ",;\t":
        rows = csv.reader(io.StringIO(written), delimiter=separator)
        starts = {cell.strip()[:1] for row in rows for cell in row}
        assert not starts & set("=+-@\uff1d")


def test_every_metric_and_the_message_of_a_pruned_trial_are_exported(tmp_path, capsys):
    study = Study(Space().int("x", 0, 1), objectives={"loss": "min"}, store=tmp_path)
    study.add({"x": 0}, {"loss": 0.3, "acc": 0.9, "state": 7})
    study.add({"x": 1}, state="pruned", message="too slow")
    main(["export", str(tmp_path)])
    rows = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [(row["acc"], row["scores.state"], row["state"], row["reason"]) for row in rows] == [
        ("0.9", "7.0", "completed", ""),
        ("", "", "pruned", "too slow"),
    ]


def test_a_mistake_is_one_line_and_overwrites_nothing(study, tmp_path, capsys):
    assert main(["status", str(tmp_path / "typo")]) == 1
    assert "holds no study" in capsys.readouterr().err
    assert main(["export", str(tmp_path), "-o", str(tmp_path / "journal.jsonl")]) == 1
    assert Study.load(tmp_path).trials == study.trials


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append((self.tags[-1][0] if self.tags else None, data))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_report_draws_every_plot_offline_and_runs_none_of_the_users_text(study, tmp_path):
    assert main(["report", str(tmp_path)]) == 0
    flags = "headless disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync"
    flags += " enable-unsafe-swiftshader virtual-time-budget=20000 dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        *offline,
        (tmp_path / "report.html").as_uri(),
    ]
    page = Page(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    drawn = {text for tag, text in page.texts if tag in ("text", "tspan")}
    titles = {
        "Optimization history",
        "Knob importances",
        "Slices",
        "Parallel coordinates",
        "Intermediate values",
        "Timeline",
    }
    assert titles | {"<b>é</b>"} <= drawn
    assert ("title", SCRIPT) in page.texts
    assert not [tag for tag, attributes in page.tags if tag in ("img", "b") or "src" in attributes]
