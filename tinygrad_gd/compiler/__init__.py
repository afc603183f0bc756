"""Records the NumPy calls of one training step, and replays them without the Python in between.

    state.py      what the step can reach, and whether that has changed
    trace.py      runs the step once and records it, through tracer.py, as a program.py
    schedule.py   fuses the program into a plan.py of kernels, calls and buffers
    replay.py     runs a plan with NumPy
    native.py     runs a plan as machine code, which codegen.py writes
    step.py       chooses between tracing, replaying and plain Python

The compiler sees arrays and NumPy functions only. It knows no layer, loss or optimiser.
"""

from .step import CompiledStep, EagerFallbackWarning

__all__ = ["CompiledStep", "EagerFallbackWarning"]
