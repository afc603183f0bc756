"""Tell type checkers and editors about the methods that `functions/unary.py` makes."""

from pathlib import Path

from tinygrad_gd.functions import unary

PATH = Path(unary.__file__).with_name("unary_methods.pyi")


def stubs():
    names = [name for name, x in vars(unary).items() if getattr(x, "__name__", "") == name]
    methods = [f"    def {name}{end}(self) -> Tensor: ...\n" for name in names for end in ("", "_")]
    header = "# Written by tools/write_stubs.py.\nfrom ..core.tensor import Tensor\n\n"
    return header + "class UnaryMethods:\n" + "".join(methods)


if __name__ == "__main__":
    PATH.write_text(stubs(), "utf-8")
