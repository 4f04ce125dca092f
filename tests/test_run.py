"""`somatize-jax run`, which tunes any program, and `status --watch`."""

import os
import pathlib
import signal
import sys
import threading

import pytest

from somatize_jax import Space, Study
from somatize_jax.cli import main
from tests.conftest import wait_until
from tests.study.searches import study

X = "[x]\nlow = 1\nhigh = 3\n"


@pytest.fixture
def command(tmp_path):
    """The arguments that tune some Python code, whose own arguments are `given`."""

    def make(code, *options, space=X, given=("{x}", "{dir}")):
        (tmp_path / "space.toml").write_bytes(space.encode())
        (tmp_path / "train.py").write_text(f"import os, sys, time\n{code}")
        start = ["run", str(tmp_path / "tune"), "--space", str(tmp_path / "space.toml")]
        settings = ["--minimize", "loss", "--sampler", "grid:9", *options]
        return [*start, *settings, "--", sys.executable, "-S", str(tmp_path / "train.py"), *given]

    return make


def is_alive(pid):
    return pathlib.Path(f"/proc/{pid}/cwd").exists()


def test_values_reach_the_program_as_they_are_and_inactive_knobs_are_left_out(command, tmp_path):
    space = (
        '\ufeffrules = ["m.x != 2"]\r\n[opt]\r\nchoices = ["a b; $(touch x) {seed}", "sgd"]\r\n'
        '[m.x]\r\nlow = 1\r\nhigh = 2\r\nwhen = {opt = "sgd"}\r\n'
    )
    given = ["--opt={opt}", "--x", "{m.x}", "{{{seed}}}", "{dir}"]
    code = "open(sys.argv[-1] + '/given', 'w').write(repr(sys.argv[1:-1])); print('loss=1')"
    assert main(command(code, "--workers", "2", space=space, given=given)) == 0
    sgd, odd = sorted(Study.load(tmp_path / "tune").trials, key=lambda trial: -len(trial.params))
    assert (sgd.dir / "given").read_text() == repr(["--opt=sgd", "--x", "1", f"{{{sgd.seed}}}"])
    assert (odd.dir / "given").read_text() == repr(
        ["--opt=a b; $(touch x) {seed}", f"{{{odd.seed}}}"]
    )


def test_each_printed_score_is_a_report(command, tmp_path):
    lines = [
        "lr=0.1 val_loss=9 train/loss=9 loss=mse",
        "epoch 1: loss=0.5, ms=3",
        "\x1b[32mloss = 2.5E-1\x1b[0m\rloss=tensor(0.125, grad_fn=<Mean>)",
        "--loss=-1.",
    ]
    code = f"print(*{lines}, sep='\\n'); sys.stdout.buffer.write(b'\\xff loss=+.5')"
    assert main(command(code, "--constraint", "ms <= 2")) == 0
    trial = Study.load(tmp_path / "tune").trials[0]
    assert trial.metrics == {"ms": [3], "loss": [0.5, 0.25, 0.125, -1, 0.5]}
    assert not trial.feasible
    assert "val_loss=9" in (trial.dir / "stdout.log").read_text()


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("print('loss=1'); sys.exit('no data')", "exited with status 1.*\nno data"),
        ("print('loss: 1')", "printed no loss=NUMBER"),
        ("print('loss=0,31')", "not a plain number"),
        ("os.kill(os.getpid(), 11)", "killed by SIGSEGV"),
        ("os.kill(os.getpid(), 9)", "died 3 times"),
    ],
)
def test_a_program_that_goes_wrong_fails_its_trial(command, tmp_path, code, error):
    assert main(command(code)) == 1
    for trial in Study.load(tmp_path / "tune").trials:
        with pytest.raises(ValueError, match=error):
            raise ValueError(trial.error)


WITH_A_DAEMON = """
daemon = os.fork()
if not daemon:
    os.setsid()
    time.sleep(600)
open(sys.argv[2] + '/pids', 'a').write(f'{os.getpid()} {daemon} ')
"""


def pids(folder):
    return [pid for path in folder.glob("trials/*/pids") for pid in path.read_text().split()]


def test_nothing_is_left_of_a_program_that_ends_or_is_pruned(command, tmp_path):
    code = WITH_A_DAEMON + "print('loss=' + sys.argv[1]); time.sleep(600 * (sys.argv[1] == '3'))"
    assert main(command(code, "--pruner", "threshold:lower:none:upper:2")) == 0
    assert Study.load(tmp_path / "tune").counts() == {"completed": 2, "pruned (threshold)": 1}
    assert len(pids(tmp_path / "tune")) == 6
    assert not any(map(is_alive, pids(tmp_path / "tune")))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["SIGKILL", "SIGTERM"])
def test_no_program_outlives_the_command_and_the_next_resumes(command, tmp_path, spawn, number):
    options, folder = ["--workers", "2", "--label", "epoch"], tmp_path / "tune"
    first = command("print('epoch=0 loss=9')" + WITH_A_DAEMON + "time.sleep(600)", *options)
    process = spawn("-m", "somatize_jax", *first)
    wait_until(lambda: len(pids(folder)) == 4)
    wait_until(lambda: all(trial.metrics for trial in Study.load(folder).trials))
    os.kill(process.pid, number)
    process.wait()
    wait_until(lambda: not any(map(is_alive, pids(folder))))
    assert main(command("print('epoch=1 loss=' + sys.argv[1])", *options)) == 0
    curves = [trial.metrics["loss"] for trial in Study.load(folder).trials]
    assert curves == [[9, 1], [9, 2], [3]]


def test_a_space_file_has_the_arguments_of_search(command, tmp_path):
    space = X + 'scale = "log"\ndefault = 2\n[drop]\nlow = 0\nhigh = 1\nstep = 0.5\n'
    assert main(command("print('loss=1')", "--target", "1", space=space)) == 0
    expected = Space().int("x", 1, 3, log=True, default=2).real("drop", 0, 1, step=0.5)
    assert Study.load(tmp_path / "tune").space == expected


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (X + "[y]\nlow = 1\nhihg = 2", "line 6, in [y]: there is no key hihg. Did you mean high?"),
        (X + '[y]\nlow = "1"\nhigh = 2', "line 5, in [y]: low of knob 'y' must be a number"),
        ("\n[x]\nlow = 3\nhigh = 1", "line 2, in [x]: knob 'x' has low 3 above high 1"),
        ("[x]\nlow = 1", "line 1, in [x]: it needs both low and high"),
        ("[x]\nlow = .1", "line 2"),
        (X + "log = 'no'", "line 4, in [x]: log is true or false"),
        (X + "rules = ['x > 1']", "line 4, in [x]: rules must come before"),
        ("x = 3", "line 1, in [x]: a knob is a table"),
        ("rules = ['y > 1']\n" + X, "line 1: in the rule 'y > 1', there is no knob 'y'"),
        ("", "has no knobs"),
    ],
)
def test_a_mistake_in_the_space_file_is_named_with_its_place(
    command, tmp_path, capsys, space, message
):
    assert main(command("", space=space)) == 1
    error = capsys.readouterr().err
    assert "space.toml" in error
    assert message in error
    assert not (tmp_path / "tune").exists()


@pytest.mark.parametrize(
    ("given", "message"),
    [(["{lr}"], "{lr} is not one of the knobs"), (["{x"], "write {{"), ([], "none of the knobs")],
)
def test_a_mistake_in_the_command_is_refused_before_any_trial(command, capsys, given, message):
    assert main(command("", given=given)) == 1
    assert message in capsys.readouterr().err


def test_watch_shows_the_running_trials_and_the_best_until_the_study_ends(tmp_path, capsys):
    search, printed = study(2, store=tmp_path), []
    search.tell(search.ask(), 0.5)
    trial = search.ask()
    trial.report_metric("score", 0.25)
    watching = threading.Thread(target=main, args=(["status", str(tmp_path), "--watch"],))
    watching.start()
    wait_until(lambda: printed.append(capsys.readouterr().out) or "running:" in "".join(printed))
    assert f"running: trial 1, score 0.25 at report 1, {trial.params}" in "".join(printed)
    assert "best: trial 0" in "".join(printed)
    search.tell(trial)
    watching.join()
    assert "best: trial 1" in capsys.readouterr().out
