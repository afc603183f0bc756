"""The stepper's page in a real browser, and the notebook in a real kernel."""

import io
import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib import image

import tinygrad_gd as tg
from tinygrad_gd import explain, nn

ROOT = Path(__file__).parent.parent.parent
LEFT, RIGHT, HOME, END, TAB, ENTER = "\ue012", "\ue014", "\ue011", "\ue010", "\ue004", "\ue007"
FRAMES = ".jp-OutputArea-output iframe"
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


class Page:
    def __init__(self, browser, folder):
        self.browser, self.file, self.run = browser, folder / "steps.html", browser.execute_script

    def open(self, steps, width=1280, height=640, theme="light"):
        self.emulate(width, height, theme)
        steps.save(self.file)
        self.browser.get(self.file.as_uri())

    def emulate(self, width, height, theme):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        features = [{"name": "prefers-color-scheme", "value": theme}]
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def press(self, *keys):
        self.browser.switch_to.active_element.send_keys(*keys)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def __getitem__(self, selector):
        return self.find(selector).get_attribute("textContent")

    def until(self, condition):
        from selenium.webdriver.support.wait import WebDriverWait

        return WebDriverWait(self.browser, 60, 0.05).until(lambda _: condition())


@pytest.fixture
def page(browser, tmp_path):
    return Page(browser, tmp_path)


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    """A tab with JupyterLab, served on localhost, and a notebook that shows two players."""
    pytest.importorskip("jupyterlab")
    import nbformat

    folder, token = tmp_path_factory.mktemp("lab"), secrets.token_hex()
    outputs = [{"text/html": make()._repr_html_()} for make in (attention, root_of_zero)]
    cell = nbformat.v4.new_code_cell(
        "explain.steps(loss)", outputs=[nbformat.v4.new_output("display_data", x) for x in outputs]
    )
    environment = os.environ | {"JUPYTER_TOKEN": token}
    for name in "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR":
        environment[name] = str(folder)
    settings = {
        "apputils-extension/themes": {"theme": "JupyterLab Dark"},
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "notebook-extension/tracker": {"windowingMode": "none"},
    }
    for name, setting in settings.items():
        file = folder / f"lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(setting))
    kernel = {"name": "python3", "display_name": "Python 3"}
    notebook = nbformat.v4.new_notebook(cells=[cell], metadata={"kernelspec": kernel})
    nbformat.write(notebook, folder / "steps.ipynb")
    trust = nbformat.sign.NotebookNotary(data_dir=str(folder))
    trust.sign(nbformat.read(folder / "steps.ipynb", 4))  # As if its user had run it.
    trust.store.close()
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    options += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options += ["--ServerApp.jpserver_extensions=jupyter_lsp=False"]
    command = [sys.executable, "-m", "jupyterlab", *options]
    page, first = Page(browser, folder), browser.current_window_handle
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            page.until(lambda: list(folder.glob("jpserver-*.html")))
            url = json.loads(next(folder.glob("jpserver-*.json")).read_text())["url"]
            assert browser.get_log("browser") == []
            browser.switch_to.new_window("tab")
            page.emulate(720, 900, "light")
            browser.get(f"{url}doc/tree/steps.ipynb?token={token}")
            page.until(lambda: len(browser.find_elements("css selector", FRAMES)) == 2)
            page.until(lambda: not browser.find_elements("id", "jupyterlab-splash"))
            yield page, browser.current_window_handle
            assert not [x for x in browser.get_log("browser") if "srcdoc" in x["message"]]
        finally:
            for tab in set(browser.window_handles) - {first}:
                browser.switch_to.window(tab)
                browser.close()
            browser.switch_to.window(first)
            browser.get_log("browser")  # JupyterLab's own remarks.
            server.terminate()


@pytest.fixture
def show(request, page, browser):
    """Open a player in a page of some width, or go to the same one in the notebook."""
    first = browser.current_window_handle

    def show(make):
        if request.param != "lab":
            page.open(make(), request.param, theme="dark")
            return page
        _, tab = request.getfixturevalue("lab")
        browser.switch_to.window(tab)
        frame = browser.find_elements("css selector", FRAMES)[make is root_of_zero]
        page.run("arguments[0].scrollIntoView({block: 'center'})", frame)
        browser.switch_to.frame(frame)
        page.until(lambda: page["#position"])
        page.find("#title").click()
        page.press(HOME)
        return page

    yield show
    browser.switch_to.window(first)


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


def root_of_zero():
    a, b = tg.tensor([0.0, 4.0], requires_grad=True), tg.tensor(1.0, requires_grad=True)
    return explain.steps((a.sqrt() * a).sum() + b)


def attention():
    tg.manual_seed(0)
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


def test_play_runs_to_the_end_from_the_keyboard(page):
    page.open(reused())
    page.press(TAB * 3, ENTER, RIGHT)  # The third stop is the Forward button.
    assert page["#position"] == "Step 3 of 4"
    page.find("#title").click()
    page.press(" ")
    assert page["#play"] == "Pause"
    page.until(lambda: page["#play"] == "Play")
    assert page["#position"] == "Step 4 of 4"


@pytest.mark.parametrize("name", ["</script><img src=x>\"'权重&amp;", "__proto__"])
def test_names_stay_text(name, page, browser):
    page.open(reused(name))
    page.press(RIGHT * 2)
    assert page["#title"] == f"{name} = mul(x, x)" and not browser.find_elements("tag name", "img")
    assert name in page[".current"]


def test_the_address_the_slider_and_the_step_agree(page, browser):
    def agree_on(number):
        page.until(lambda: page["#position"].startswith(f"Step {number} of"))
        assert page.find("#slider").get_property("value") == str(number)
        assert browser.current_url.endswith(f"#{number}")
        assert page["#title"].startswith(steps[number - 1].name)

    page.open(steps := attention())
    page.press(RIGHT * 28)
    browser.refresh()
    agree_on(29)
    for number in 2, 4:
        browser.get(f"{page.file.as_uri()}#{number}")
        agree_on(number)
    browser.back()
    agree_on(2)
    browser.get("about:blank")
    browser.back()
    agree_on(2)
    for nonsense, number in ("999", len(steps)), ("x", 1):
        browser.get(f"{page.file.as_uri()}#{nonsense}")
        agree_on(number)


def painted(page, selector):
    return image.imread(io.BytesIO(page.find(selector).screenshot_as_png))[..., :3]


ILLEGIBLE = """
    const faults = [];
    for (let index = 0; index < steps.length; index++) {
      show(index);
      for (const part of $("step").querySelectorAll("#grad, dd")) {
        const texts = document.createTreeWalker(part, NodeFilter.SHOW_TEXT), range = new Range();
        while (texts.nextNode())
          for (const word of texts.currentNode.data.matchAll(/\\S+/g)) {
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            const [box, ...more] = range.getClientRects();
            if (more.length || box.bottom > innerHeight || box.right > innerWidth)
              faults.push([index, word[0]]);
          }
      }
      const box = $("graph").querySelector(".current").getBoundingClientRect();
      const pane = $("graph").getBoundingClientRect(), middle = (box.top + box.bottom) / 2;
      if (middle < pane.top || middle > pane.bottom) faults.push([index, "its box is hidden"]);
      for (const part of [$("rule"), $("panel"), document.querySelector("main"), document.body])
        if (part.scrollWidth > part.clientWidth) faults.push([index, part.id, "is cut off"]);
    }
    return faults;
"""
anywhere = pytest.mark.parametrize("show", [1280, "lab"], indirect=True)


@pytest.mark.parametrize("show", [360, 720, 1280, "lab"], indirect=True)
def test_numbers_and_rules_are_whole_and_shares_are_in_view(show):
    page = show(attention)
    assert page.run(ILLEGIBLE) == []
    red, green, blue = painted(page, "#graph").T
    assert np.any((blue - green > 0.2) & (red > green)), "the violet outline of the step's box"


@anywhere
def test_space_plays_after_a_click_on_forward(show):
    page = show(attention)
    page.find("#forward").click()
    page.press(" ")
    assert page["#play"] == "Pause"
    page.press(" ")
    assert page["#play"] == "Play"


@anywhere
def test_the_first_step_that_is_not_finite_is_one_click_away(show):
    page = show(root_of_zero)
    assert not page.find("#story").is_displayed()
    page.find("#alarm").click()
    assert page["#title"] == "sqrt = sqrt(a)" and "rule of sqrt(a) made" in page.find("#story").text
    assert "made the first NaN" in page[".node.culprit.current"]
    box, line = (page.find(f".current {part}").rect for part in ("path", "text:last-of-type"))
    assert box["x"] < line["x"] < line["x"] + line["width"] < box["x"] + box["width"]
    assert page.find("span.culprit").is_displayed() and page.find("span.flawed").is_displayed()


@anywhere
def test_layers_have_the_models_names_and_a_list_jumps_to_them(show):
    from selenium.webdriver.support.select import Select

    page = show(attention)
    assert not page.find("#alarm").is_displayed()
    for layer in "linear2", "self_attn":
        Select(page.find("#layers")).select_by_visible_text(layer)
        assert page["#title"].startswith(f"{layer} = ") or page["#title"].startswith(f"{layer}.")
        assert layer in page[".current text"] and layer in page["#layer"]


@anywhere
def test_boxes_are_legible_and_zoom(show):
    page = show(attention)
    size = """const text = document.querySelector(".current text");
              return text.getScreenCTM().a * text.getAttribute("font-size")"""
    assert (normal := page.run(size)) > 13
    page.find("#larger").click()
    assert page.run(size) == pytest.approx(1.25 * normal, 0.01)
    page.find("#fit").click()
    assert page.run("return $('graph').scrollWidth <= $('graph').clientWidth")


@anywhere
def test_only_the_last_leaf_ends_the_walk(show):
    page = show(root_of_zero)
    page.press(END)
    assert "The walk ends here" in page["#leaf"]
    page.press(LEFT)
    assert "This leaf is done" in page["#leaf"] and "ends" not in page["#leaf"]


@anywhere
def test_a_dark_theme_is_followed(show):
    assert (
        painted(show(root_of_zero), "body").mean() < 0.25
    )  # In JupyterLab, the system's theme is light.


def test_a_light_theme_is_followed(page):
    page.open(root_of_zero())
    assert painted(page, "body").mean() > 0.9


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
