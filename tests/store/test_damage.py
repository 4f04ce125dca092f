"""Files that have been edited, damaged or deleted."""

import codecs
import re
import shutil

import pytest

from somatize_jax import StoreError, Study
from tests.study.worker import score, study

EDITORS = {
    "BOM": lambda data: codecs.BOM_UTF8 + data,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "CR": lambda data: data.replace(b"\n", b"\r"),
    "no last newline": lambda data: data.rstrip(),
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b" \n\n") + b"  ",
    "Notepad": lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n").rstrip(),
    "UTF-16": lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
}


@pytest.fixture
def begun(tmp_path):
    """A study with three completed trials, which is still open."""
    search = study(tmp_path)
    for _ in range(3):
        trial = search.ask()
        trial.report_metric("loss", 7.5)
        search.tell(trial, score(trial))
    return search


@pytest.mark.parametrize("first", ["the open study", "a new one"])
@pytest.mark.parametrize("editor", EDITORS)
def test_what_an_editor_does_to_the_files_changes_nothing(begun, tmp_path, editor, first):
    trials = list(begun.trials)
    for path in (tmp_path / "journal.jsonl", tmp_path / "study.json"):
        path.write_bytes(EDITORS[editor](path.read_bytes()))
    searches = [begun, Study.load(tmp_path)]
    assert list(searches[1].trials) == trials
    for search in searches if first == "the open study" else searches[::-1]:
        search.tell(search.ask(), 0.5)
    for search in (*searches, Study.load(tmp_path)):
        assert (search.trials[:3], search.counts()) == (trials, {"completed": 5})


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("journal.jsonl", '"scores":[2.0]', '"scores":["good"]'),
        ("journal.jsonl", '"scores":[2.0]', '"scores":"2"'),
        ("journal.jsonl", '"scores":[2.0]', '"scores":[null]'),
        ("journal.jsonl", '"scores":[2.0]', '"scores":["nan"]'),
        ("journal.jsonl", '"scores":[2.0]', '"scores":[2,0]'),
        ("journal.jsonl", '"value":7.5', '"value":true'),
        ("journal.jsonl", '"trial":1,', '"trial":7,'),
        ("journal.jsonl", '"completed"', '"done"'),
        ("journal.jsonl", '"point":"x=0', '"point":"x=99'),
        ("journal.jsonl", '"n_trials":null', '"n_trials":"many"'),
        ("journal.jsonl", '"seed":0', '"seed":"zero"'),
        ("study.json", '"min"', '"low"'),
        ("study.json", '"steps": null', '"steps": "nine"'),
        ("study.json", '"high": 5', '"top": 5'),
        ("study.json", '"kind": "int"', '"kind": "Int"'),
        ("study.json", '"watch"', '"look"'),
        ("study.json", "{", ""),
    ],
)
def test_a_value_that_was_edited_into_nonsense_is_an_error_that_names_the_file(
    begun, tmp_path, name, old, new
):
    path = tmp_path / name
    assert old in path.read_text()
    path.write_text(edited := path.read_text().replace(old, new, 1))
    with pytest.raises(StoreError, match=f"{re.escape(name)}.* damaged"):
        list(Study.load(tmp_path).trials)
    assert path.read_text() == edited


@pytest.mark.parametrize("name", ["study.json", "journal.jsonl"])
def test_a_deleted_file_is_named_and_no_other_study_adopts_the_scores(begun, tmp_path, name):
    (tmp_path / name).unlink()
    for reopen in (Study.load, study):
        with pytest.raises(StoreError, match=f"{re.escape(name)} is missing"):
            reopen(tmp_path)
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize(
    "use", [lambda trial: trial.dir, lambda trial: trial.report_metric("loss", 1), score]
)
def test_a_folder_that_vanishes_is_not_called_safe_or_made_again(tmp_path, use):
    def objective(trial):
        (tmp_path / "store").rename(tmp_path / "moved")
        return use(trial)

    with pytest.raises(StoreError, match="store is missing") as raised:
        study(tmp_path / "store").optimize(objective, progress=False)
    assert "safe" not in str(raised.value)
    assert not (tmp_path / "store").exists()


def test_a_study_does_not_write_in_a_folder_that_another_has_replaced(begun, tmp_path):
    shutil.rmtree(tmp_path)
    study(tmp_path, objectives="max").optimize(score, progress=False)
    with pytest.raises(StoreError, match="cut short or replaced"):
        begun.ask()
    assert Study.load(tmp_path).counts() == {"completed": 18}
