"""The code in the docs runs, and prints what the docs say it prints."""

import doctest
import inspect
import operator
import re
from pathlib import Path

import pytest

import tinygrad_gd as tg
from tinygrad_gd.compat import left_out, paths

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FOR_LIBRARIES = "Tensor.untyped_storage", "Tensor.as_subclass"  # The runner adds these.
STAND_INS = [path.rpartition(".") for path in (*paths.NAMES, *left_out.REASONS, *FOR_LIBRARIES)]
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


def api_reference():
    """Return the names that api.md lists, by the path of their owner below the package."""
    listed = {}
    for section in (ROOT / "docs/api.md").read_text("utf-8").split("\n## ")[2:]:
        owner = re.match(r"`tinygrad_gd\.?(.*)`", section)
        for first, names in re.findall(r"^\| (.+) \| (`.+`) \|$", section, re.MULTILINE):
            path = owner[1] if owner else first.strip("`")
            listed.setdefault(path, set()).update(names.replace("`", "").split())
    return listed


@pytest.mark.parametrize("path", api_reference())
def test_the_api_reference_lists_exactly_the_public_names(path):
    def public(owner, path):
        names = getattr(owner, "__all__", None) or [name for name in dir(owner) if name[0] != "_"]
        names = [name for name in names if hasattr(owner, name)]
        found = {name for name in names if not inspect.ismodule(getattr(owner, name))}
        return found - {name for below, _, name in STAND_INS if below == path}

    top = public(tg, "") | {"fit", "History", "compile", "save", "load", "vmap"}
    found = public(operator.attrgetter(path)(tg), path) if path else top
    assert api_reference()[path] == found - (top if path == "Tensor" else set())
