"""The code in the docs runs, and prints what the docs say it prints."""

import doctest
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_code_blocks(page, tmp_path, monkeypatch):
    """A page's blocks share one namespace. `pycon` blocks are doctests."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "docs"}
    for kind, source in BLOCK.findall(page.read_text("utf-8")):
        if kind == "python":
            exec(compile(source, str(page), "exec"), namespace)
        else:
            test = doctest.DocTestParser().get_doctest(source, {}, page.name, str(page), 0)
            test.globs = namespace
            runner = doctest.DocTestRunner(
                optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            )
            assert runner.run(test, clear_globs=False).failed == 0


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
        targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
        assert [target for target in targets if not (page.parent / target).exists()] == []
