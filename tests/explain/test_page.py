"""The stepper's page in a real browser, and the notebook in a real kernel."""

import os
import shutil
from pathlib import Path

import pytest

import tinygrad_gd as tg
from tinygrad_gd import explain, nn

ROOT = Path(__file__).parent.parent.parent
LEFT, RIGHT, HOME, END, TAB, ENTER = "\ue012", "\ue014", "\ue011", "\ue010", "\ue004", "\ue007"
pytest.importorskip("pygraphviz")


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = ["headless", "disable-gpu", "disable-background-networking", "disable-component-update"]
    flags += ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome
        assert chrome.get_log("browser") == []


@pytest.fixture
def page(browser, tmp_path):
    class Page:
        def open(self, steps):
            steps.save(tmp_path / "steps.html")
            browser.get((tmp_path / "steps.html").as_uri())

        def press(self, *keys):
            browser.switch_to.active_element.send_keys(*keys)

        def find(self, selector):
            return browser.find_element("css selector", selector)

        def __getitem__(self, selector):
            return self.find(selector).get_attribute("textContent")

    return Page()


def reused(name="square"):
    x = tg.tensor(3.0, requires_grad=True)
    square = x * x
    return explain.steps(square + square * 4, {name: square})


def regression():
    X, y, w = tg.randn(4, 2), tg.randn(4), tg.ones(2, requires_grad=True)
    return explain.steps(((X @ w - y) ** 2).mean())


def mlp():
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
    return explain.steps(nn.functional.cross_entropy(model(tg.randn(2, 4)), tg.tensor([0, 2])))


def attention():
    layer = nn.TransformerEncoderLayer(8, 2, 8)
    return explain.steps(layer(tg.randn(3, 2, 8)).sin().mean())


@pytest.mark.parametrize("make", [reused, regression, mlp, attention])
def test_keys_walk_through_every_step(make, page, browser):
    page.open(steps := make())
    browser.execute_script("""
        window.seen = [];
        document.addEventListener("keydown", () => seen.push(
            [$("title").textContent, $("rule").textContent,
             $("graph").querySelectorAll(".current").length]));
    """)
    page.press(HOME, RIGHT * (len(steps) - 1))
    for step, (title, rule, marked) in zip(
        steps, browser.execute_script("return seen"), strict=True
    ):
        assert title.startswith(step.name) and (rule, marked) == (step.rule, 1)
    for keys, number in (RIGHT, len(steps)), (HOME + LEFT, 1), (END + LEFT, len(steps) - 1):
        page.press(keys)
        assert page["#position"] == f"Step {number} of {len(steps)}"
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_a_reused_value_collects_both_paths_and_gives_one_back(page):
    page.open(reused())
    for button, total in (None, 1), ("#forward", 5), ("#back", 1):
        if button:
            page.find(button).click()
        assert page["#n1"].split()[-2:] == ["grad", str(total)]
        assert "receiving" in page.find("#n1").get_attribute("class")
    page.find("#n0").click()
    assert (page["#title"], page["#grad"]) == ("x", "30")


def test_play_runs_to_the_end_from_the_keyboard(page, browser):
    from selenium.webdriver.support.wait import WebDriverWait

    page.open(reused())
    page.press(TAB * 3, ENTER, RIGHT)  # The third stop is the Forward button.
    assert page["#position"] == "Step 3 of 4"
    page.find("#title").click()
    page.press(" ")
    assert page["#play"] == "Pause"
    WebDriverWait(browser, 30, 0.1).until(lambda _: page["#play"] == "Play")
    assert page["#position"] == "Step 4 of 4"


@pytest.mark.parametrize("name", ["</script><img src=x>\"'权重&amp;", "__proto__"])
def test_names_stay_text(name, page, browser):
    page.open(reused(name))
    page.press(RIGHT * 2)
    assert page["#title"] == f"{name} = mul(x, x)" and not browser.find_elements("tag name", "img")
    assert name in page[".current"]


def test_the_notebook_runs_and_shows_its_pictures(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(ROOT / "examples" / "autodiff.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    kinds = {kind for output in outputs for kind in output.get("data", ())}
    assert kinds >= {"image/svg+xml", "text/html", "image/png"}
    assert any("def log_cosh_backward" in output.get("text", "") for output in outputs)
    assert not any(output.output_type == "error" for output in outputs)
