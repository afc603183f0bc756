"""The backward walk, one node at a time."""

import html
import inspect
import json
import os
import pathlib
import re
import sys
import textwrap
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from ..core.anomaly import describe
from ..core.node import Node, OpNode
from ..functions import Tensor
from ..ops import Array
from .boxes import brief, layout
from .causes import Inquiry
from .drawing import Graph
from .lookback import Lookback, op_name
from .names import Given, Names, table

MOST_STEPS, _MOST_UNFOLDED = 2_000, 200


@dataclass(eq=False)
class Share:
    """What a step passes to one of its inputs."""

    to: str
    grad: Array  # As the rule returned it, before the engine sums over broadcast axes.
    total: Array  # What that input has collected, once this step is over.


@dataclass(eq=False)
class Step:
    """One node's turn. All of its users have had theirs, so `grad` is complete."""

    number: int
    name: str
    op: str
    formula: str
    grad: Array
    rule: str  # The source of the rules that ran. Empty for a leaf.
    passes: list[Share]
    totals: dict[str, Array]  # Afterwards: of every value that is waiting, and every leaf so far.

    def __repr__(self) -> str:
        lines = [f"Step {self.number}: {self.name} = {self.formula}"]
        lines += [f"receives {describe(self.grad)}", *self.rule.splitlines()]
        lines += [
            f"passes {describe(share.grad)} to {share.to}, which now has {describe(share.total)}"
            for share in self.passes
        ]
        return "\n  ".join(lines)


def steps(tensor: Tensor, names: Given = None, *, gradient: Tensor | None = None) -> Steps:
    """Return the steps that `tensor.backward(gradient)` would take, without taking them.

    >>> x = Tensor([3.0], requires_grad=True)
    >>> steps(x * x + x)
    step  value              receives  passes  to   its total
    1     add = add(mul, x)  [1]       [1]     mul  [1]
                                       [1]     x    [1]
    2     mul = mul(x, x)    [1]       [3]     x
                                       [3]     x    [7]
    3     x = leaf           [7]
    """
    lookback = Lookback(tensor, Names(names, sys._getframe(1)))
    if len(lookback.nodes) > MOST_STEPS:
        raise RuntimeError(
            f"This graph has {len(lookback.nodes):,} nodes, and at most {MOST_STEPS:,} can be "
            "stepped through. Use fewer layers or time steps, or explain.graph() for a summary."
        )
    return Steps(lookback, gradient)


class Steps(Sequence[Step]):
    """A sequence of steps. It prints as a table, and shows itself in Jupyter as a player."""

    def __init__(self, lookback: Lookback, gradient: Tensor | None) -> None:
        self._steps: list[Step] = []
        inquiry = Inquiry(lookback, gradient)
        if inquiry.failure:
            raise inquiry.failure
        totals: dict[str, Array] = {}
        for number, (node, grad, shares, sums) in enumerate(inquiry.turns, 1):
            name, grad = lookback.names[node], _own(grad)
            totals = totals | {name: grad} | {lookback.names[p]: _own(g) for p, g in sums.items()}
            if node.parents:
                del totals[name]
            passes = [Share(to := lookback.names[p], _own(g), totals[to]) for p, g in shares]
            formula, rule = lookback.formula(node), _rules(node)
            self._steps.append(
                Step(number, name, op_name(node), formula, grad, rule, passes, totals)
            )
        spoilt, story = inquiry.first_flaw()
        fold = len(lookback.nodes) > _MOST_UNFOLDED  # A step inside a folded box cannot be seen.
        self._boxes = layout(lookback, inquiry.grads, inquiry.culprits, fold)
        self._names = lookback.names
        order = {node: index for index, node in enumerate(inquiry.grads)}
        self._flaw = spoilt and {"step": order[spoilt], "story": story}
        self._layers = [
            [lookback.modules[module] for module, _, _ in lookback.stacks.get(node, ())]
            for node in order
        ]

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: Any) -> Any:
        return self._steps[index]

    def __repr__(self) -> str:
        rows = [["step", "value", "receives", "passes", "to", "its total"]]
        for step in self:
            start = [str(step.number), f"{step.name} = {step.formula}", describe(step.grad)]
            for passed in _passed(step) or [["", "", ""]]:
                rows.append(start + passed)
                start = ["", "", ""]
        return table(rows)

    def html(self) -> str:
        """Return a page that plays the steps over the graph, and loads nothing else."""
        records = [
            {
                "name": step.name,
                "formula": step.formula,
                "grad": describe(step.grad),
                "rule": step.rule,
                "passes": _passed(step),
                "layers": layers,
            }
            for step, layers in zip(self, self._layers)
        ]
        widest = {step.name: brief(step.grad) for step in self}
        for share in (share for step in self for share in step.passes):
            widest[share.to] = max(widest[share.to], brief(share.total), key=len)
        picture, shown = Graph(self._boxes), {}
        places: dict[str, str] = {}
        for box, place in picture.ids.items():
            places |= {self._names[node]: place for node in box.nodes}
            if box.grad:  # The page rewrites this line as the gradient arrives: leave it room.
                result = self._names[box.nodes[-1]]
                box.grad, shown[place] = widest[result], result
        data = json.dumps(
            {"steps": records, "places": list(places.items()), "shown": shown, "flaw": self._flaw}
        )
        parts = {"GRAPH": picture.svg(), "DATA": data.replace("<", "\\u003c")}
        page = files(__package__).joinpath("page.html").read_text("utf-8")
        return re.sub("<!--(GRAPH|DATA)-->", lambda match: parts[match[1]], page)

    def _repr_html_(self) -> str:
        page = html.escape(self.html())
        return (
            '<iframe title="The backward pass" sandbox="allow-scripts" '
            f'style="width:100%;height:640px;border:0" srcdoc="{page}"></iframe>'
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a file that ends in .html."""
        file = pathlib.Path(path)
        if file.suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"Cannot save {file.name!r}: end the name in .html.")
        file.write_text(self.html(), "utf-8")


def _passed(step: Step) -> list[list[str]]:
    """Describe each share. An input that gets two in one step has its total beside the last."""
    last = {share.to: share for share in step.passes}
    rows = []
    for share in step.passes:
        text = describe(share.grad)
        if np.shape(share.grad) != np.shape(share.total):
            text += f", summed to shape {share.total.shape}"
        rows.append([text, share.to, describe(share.total) if last[share.to] is share else ""])
    return rows


def _own(grad: Array) -> Array:
    """Copy, since a rule may return the user's own array. Several outputs' come as a dict."""
    return {i: np.array(g) for i, g in grad.items()} if isinstance(grad, dict) else np.array(grad)


def _rules(node: Node) -> str:
    if isinstance(node, OpNode):
        functions = [rule.written for rule in node.recipe.rules]
    else:
        functions = [getattr(node, "function", type(node)).backward] if node.parents else []
    return "\n".join(dict.fromkeys(_source(f) for f in functions))


@cache
def _source(function: Any) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function))
    except OSError, TypeError, tokenize.TokenError:
        return f"# Python has not kept the source of {getattr(function, '__name__', function)}.\n"
