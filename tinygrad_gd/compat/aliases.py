"""Making `torch`, and every path below it, mean this library."""

import importlib
import importlib.util
import re
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from ..common.packages import OURS

PYTORCH_VERSION = "2.16.0"  # The release whose behaviour the tests compare with.

# These only tell PyTorch about torchvision's C++ ops, which are not loaded.
_SKIPPED = {"torchvision._meta_registrations", "torchvision._autograd_registrations"}


class Version(str):
    """A version that is ordered by its numbers, as PyTorch's is: 2.16 comes after "2.8"."""

    def _order(self, other: Any) -> int:
        ours, theirs = (
            [int(number) for number in re.findall(r"\d+", str(version).partition("+")[0])[:3]]
            for version in (self, other)
        )
        theirs += [0] * (len(ours) - len(theirs))
        return (ours > theirs) - (ours < theirs)

    def __lt__(self, other: object) -> bool:
        return self._order(other) < 0

    def __le__(self, other: object) -> bool:
        return self._order(other) <= 0

    def __gt__(self, other: object) -> bool:
        return self._order(other) > 0

    def __ge__(self, other: object) -> bool:
        return self._order(other) >= 0


class _Aliases:
    """Python asks this first, so an installed PyTorch is never reached."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.startswith("torch.") and not importlib.util.find_spec(_ours(name)):
            raise ModuleNotFoundError(f"{OURS}, standing in for torch, has no {name}.", name=name)
        if name.startswith("torch.") or name in _SKIPPED:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ not in _SKIPPED:
            sys.modules[module.__name__] = importlib.import_module(_ours(module.__name__))


class _MissingTorchvision:
    """Python asks this last."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        is_probe = sys._getframe(2).f_globals["__name__"] == "importlib.util"
        if name == "torchvision" and not is_probe:
            raise ModuleNotFoundError(
                "No module named 'torchvision'. Install it without PyTorch: "
                "pip install --no-deps torchvision pillow",
                name=name,
            )


def _ours(name: str) -> str:
    return OURS + name.removeprefix("torch")


def install() -> None:
    package = sys.modules[OURS]
    if sys.modules.get("torch") is package:
        return
    if sys.modules.get("torch") is not None:
        raise ImportError(
            f"PyTorch is already loaded, so {OURS} cannot take its name. Restart Python or the "
            f"notebook's kernel, and import {OURS}.as_torch before anything that imports torch."
        )
    sys.modules["torch"] = package
    sys.meta_path[:] = [_Aliases(), *sys.meta_path, _MissingTorchvision()]
    sys.path.insert(1, str(Path(__file__).with_name("spawned")))
    own = package.__version__  # Programs ask which PyTorch this is.
    vars(package)["__version__"] = Version(f"{PYTORCH_VERSION}+{OURS}.{own}")
    importlib.import_module(".subclasses", __package__)
    importlib.import_module(".storage", __package__)
