"""Every Python example in the README and the docs runs, each page in a folder of its own."""

import doctest
import re
import shlex

import pytest
from matplotlib import pyplot

from fastgd.cli import main
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|pycon|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


EXAMPLES = [
    pytest.param(page, id=page.name, marks=[pytest.mark.slow] * ("fg.precompile(" in text))
    for page in PAGES
    if BLOCK.search(text := page.read_text())
]


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "pycon":
            example = doctest.DocTestParser().get_doctest(code, names, page.name, None, 0)
            runner = doctest.DocTestRunner(
                optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            )
            assert runner.run(example, clear_globs=False).failed == 0
            names = example.globs
        else:
            for command in re.findall(r"^\$ fastgd (.*)", code, re.MULTILINE):
                assert main(shlex.split(command)) == 0
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
