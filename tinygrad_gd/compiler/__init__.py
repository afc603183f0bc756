"""Records the NumPy calls of one step, and replays them without the Python in between.

docs/compiler.md describes the files in the order in which a step passes through them. The compiler
sees arrays and NumPy functions only: it knows no layer, loss or optimiser.
"""

from .step import CompiledStep, EagerFallbackWarning
from .wrapper import compile

__all__ = ["compile", "CompiledStep", "EagerFallbackWarning"]
