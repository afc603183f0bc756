"""Draw the pictures of autodiff.md and explain.md, by running their code. Needs Chromium."""

import contextlib
import doctest
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import tinygrad_gd as tg

DOCS = Path(__file__).resolve().parent
CHROMIUM = [
    *("chromium", "--headless", "--disable-gpu", "--no-first-run", "--user-data-dir=profile"),
    *("--disable-background-networking", "--disable-component-update"),
    *("--window-size=960,600", "--screenshot=steps.png"),
]

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    pages = [(DOCS / name).read_text("utf-8") for name in ("autodiff.md", "explain.md")]
    for page in pages:
        tg.manual_seed(0)
        namespace = {}
        for kind, code in re.findall(r"^```(python|pycon)\n(.*?)^```", page, re.S | re.M):
            examples = doctest.DocTestParser().get_examples(code)
            exec(
                code if kind == "python" else "".join(e.source for e in examples if not e.exc_msg),
                namespace,
            )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    subprocess.run([*CHROMIUM, *as_root, Path(folder, "steps.html").as_uri() + "#2"], check=True)
    for name in re.findall(r"\]\(images/(.+?)\)", "".join(pages)):
        shutil.copy(name, DOCS / "images")
