import re


def test_the_digits_sweep_shows_progress_and_finds_a_good_model(python):
    done = python("examples/digits_sweep.py", "--trials", 54, "--epochs", 9)
    assert "100%" in done.stderr
    assert "54 trials: 6 completed" in done.stdout
    assert float(re.search(r"accuracy: (\S+)", done.stdout)[1]) > 0.93


def test_the_torch_loop_prunes_and_names_a_best_point(python):
    printed = python("examples/torch_loop.py", "--trials", 8, "--epochs", 3).stdout
    assert "percentile at step" in printed
    assert re.search(r"best: lr=[\d.]+,width=\d+", printed)


def test_the_search_inside_one_scan_prunes_and_beats_the_mean(python):
    printed = python("examples/search_in_scan.py", "--trials", 24).stdout
    assert 0 < int(printed.split()[0]) < 24
    assert float(printed.split()[-1]) < 0.55
