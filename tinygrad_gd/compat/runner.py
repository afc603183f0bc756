"""Running a script as the `python` command would."""

import builtins
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import NoReturn

from ..common.packages import OURS

USAGE = f"""usage: python -m {OURS}.as_torch (script.py | -m module) [arguments]

Run a program with `torch` meaning {OURS}."""


def main(arguments: list[str]) -> None:
    match arguments:
        case ["-h" | "--help"]:
            return print(USAGE)
        case ["-m", module, *rest]:
            sys.argv[:] = ["-m", *rest]
        case [script, *_] if not script.startswith("-"):
            sys.argv[:], module = arguments, ""
            if not os.path.isfile(script):
                _fail(f"{OURS}.as_torch: can't open file {os.path.abspath(script)!r}")
        case _:
            _fail(USAGE)
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    try:
        if module:
            runpy._run_module_as_main(module)  # type: ignore[attr-defined]  # What -m calls.
        else:
            _run_script(os.path.abspath(arguments[0]), main)
    except BaseException:
        _hide_own_frames()
        raise


def _fail(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


def _run_script(path: str, main: ModuleType) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    vars(main).update(__file__=path, __loader__=SourceFileLoader("__main__", path))
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(main))


def _hide_own_frames() -> None:
    """Start the traceback that Python is about to print at the program's own first line."""
    report = sys.excepthook

    def shortened(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        frames = first = error.__traceback__
        while frames:
            if frames.tb_frame.f_globals is globals():
                first = frames.tb_next
            frames = frames.tb_next
        report(kind, error.with_traceback(first), first)

    sys.excepthook = shortened
