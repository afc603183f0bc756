"""Autodiff that can be watched. Every answer comes from the real engine and the real rules.

lookback.py    a graph's values, and what happens on a walk back through it
names.py       what the user calls each tensor
boxes.py       a graph as boxes, folded by module; drawing.py draws them
stepper.py     the walk, one node at a time; page.html plays it
diagnosis.py   why a gradient is missing, zero or not finite; causes.py follows it,
               and source_reader.py looks for a stray detach()
listing.py     NumPy source, in either mode:
               tracing.py records, algebra.py tidies, syntax.py spells, and
               copying.py brings in the primitives that NumPy has no call for
flow.py        gradient size by layer
"""

from .diagnosis import Diagnosis, why
from .drawing import Graph, graph
from .flow import gradient_flow
from .listing import source
from .stepper import Share, Step, Steps, steps

__all__ = [
    "graph", "steps", "source", "why", "gradient_flow",
    "Graph", "Steps", "Step", "Share", "Diagnosis",
]  # fmt: skip
