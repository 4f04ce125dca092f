"""The programs in the docs run, and so do those that the released docs showed."""

import pathlib
import re

import pytest

ROOT = pathlib.Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
CURRENT = {
    page.stem: "\n".join(BLOCK.findall(page.read_text()))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
RELEASED = {
    page.stem: page.read_text() for page in sorted(ROOT.glob("tests/data/released-docs/*.txt"))
}
UPGRADE = 'Budget.hyperband("min").plan(', 'Budget.hyperband("min", min_steps=1).plan('
"""The changelog's upgrade step, for the one program that asserts where the rungs are."""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda program, page: exec(compile(program, page, "exec"), {"__name__": "page"})


@pytest.mark.parametrize("page", [page for page, program in CURRENT.items() if program])
def test_the_code_on_a_page_runs_and_its_assertions_hold(page, run):
    run(CURRENT[page], page)


@pytest.mark.parametrize("page", RELEASED)
def test_the_code_on_a_released_page_still_runs(page, run):
    if RELEASED[page] == CURRENT.get(page):
        pytest.skip("the current page has the same program")
    run(RELEASED[page].replace(*UPGRADE), page)
