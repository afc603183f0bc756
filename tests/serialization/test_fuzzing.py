"""A damaged file gives a value or a clear error. The caps need a process of their own."""

import json
import subprocess
import sys
from pathlib import Path


def test_cut_and_mutated_files():
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), "200"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    counts = json.loads(run.stdout)
    assert min(counts["loaded"], counts["refused"]) > 100
