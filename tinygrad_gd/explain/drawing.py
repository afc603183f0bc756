"""The graph as a table, as DOT and as Mermaid. Graphviz turns the DOT into pictures."""

import html
import os
import pathlib
import re
import sys
import textwrap
from collections.abc import Callable

from ..core.tensor import array_of
from ..functions import Tensor
from .boxes import MOST_NODES, Box, layout
from .causes import Inquiry
from .lookback import Lookback
from .names import Given, Names, table

_FILLS = {
    "constant": "#f1f3f5", "leaf": "#d3f9d8", "op": "#ffffff", "module": "#dbe4ff",
    "flawed": "#fff3bf", "culprit": "#ffa8a8",
}  # fmt: skip
_FONT = '"Arial,Liberation Sans,sans-serif"'


def graph(tensor: Tensor, names: Given = None, *, fold: bool | int = True) -> Graph:
    """Return the graph behind a tensor, with the gradients that `backward()` would find.

    `names` is a model, or a dict from names to tensors or models; the caller's variables supply
    the rest. A large graph folds by module. `fold=2` chooses the depth, and False shows every op.

    >>> x = Tensor([3.0], requires_grad=True)
    >>> graph(x * x + 1)
    name  op           shape  value  gradient
    x     leaf         (1,)   [3]    [6]
    mul   mul(x, x)    (1,)   [9]    [1]
    add   add(mul, 1)  (1,)   [10]   [1]
    """
    lookback = Lookback(tensor, Names(names, sys._getframe(1)))
    if len(lookback.nodes) > MOST_NODES:
        return Graph(layout(lookback, {}, {}, fold))
    inquiry = Inquiry(lookback)
    inquiry.first_flaw()
    grads, note = inquiry.grads, ""
    if tensor.numel() != 1:
        note = "Gradients are drawn only for one number, such as tensor.sum()."
    elif inquiry.failure:
        owners = ((node, node.variable) for node in lookback.nodes)
        grads = {n: array_of(x.grad) for n, x in owners if x is not None and x.grad is not None}
        note = f"Only .grad is shown. {inquiry.failure}"
    return Graph(layout(lookback, grads, inquiry.culprits, fold), note)


class Graph:
    """A picture of a graph. It shows itself in Jupyter, and prints as a table."""

    def __init__(self, boxes: list[Box], note: str = "") -> None:
        self.boxes, self.note = boxes, note
        self.ids = {box: f"n{number}" for number, box in enumerate(boxes)}
        self.edges = [(self.ids[tail], self.ids[head]) for head in boxes for tail in head.inputs]

    def __repr__(self) -> str:
        rows = [("name", "op", "shape", "value", "gradient", "")]
        for box in self.boxes:
            formula = box.formula
            if box.kind == "module" and box.inputs:
                formula += " ← " + ", ".join(tail.name.partition(": ")[0] for tail in box.inputs)
            rows.append((box.name, formula, box.shape, box.value, box.grad, box.blame))
        return f"{table(rows)}\n{self.note}".rstrip()

    def dot(self) -> str:
        caption = list(map(_dot_text, textwrap.wrap(self.note, 60)))
        lines = [
            f"graph [fontname={_FONT}, fontsize=10, nodesep=0.3, ranksep=0.28, pad=0.1]",
            f'node [shape=box, style="rounded,filled", fontname={_FONT}, fontsize=10,'
            ' color="#868e96", margin="0.14,0.05"]',
            'edge [color="#868e96", arrowsize=0.7]',
            f"label=<{'<br/>'.join(caption)}>" if caption else "",
        ]
        for box, name in self.ids.items():
            title, *rest = map(_dot_text, _lines(box))
            if box.grad:
                rest[-1] = f'<font color="#9c2406">{rest[-1]}</font>'
            cells = "".join(f"<tr><td>{line}</td></tr>" for line in [f"<b>{title}</b>", *rest])
            label = f'<table border="0" cellspacing="0" cellpadding="1">{cells}</table>'
            look = f'class={_look(box)}, fillcolor="{_FILLS[_look(box)]}"'
            look += ', color="#c92a2a", penwidth=3' * bool(box.blame)
            lines.append(f"{name} [id={name}, {look}, label=<{label}>]")
        lines += [f"{tail} -> {head} [class={tail}_{head}]" for tail, head in self.edges]
        return "digraph autodiff {\n" + "".join(f"  {line}\n" for line in lines if line) + "}\n"

    def mermaid(self) -> str:
        lines = []
        for box, name in self.ids.items():
            lines.append(f'{name}("{"<br/>".join(map(_mermaid_text, _lines(box)))}")')
            lines.append(f"style {name} fill:{_FILLS[_look(box)]},color:#000")
        lines += [f"{tail} --> {head}" for tail, head in self.edges]
        return "flowchart TB\n" + "".join(f"  {line}\n" for line in lines)

    def svg(self) -> str:
        text = self._render("svg").decode()
        return text[text.index("<svg") :]

    _repr_svg_ = svg

    def _render(self, format: str, options: str = "") -> bytes:
        try:
            from pygraphviz import AGraph
        except ModuleNotFoundError as error:
            raise ImportError(
                'Pictures need Graphviz: pip install "tinygrad_gd[explain]". '
                "Printing, .dot and .mmd work without it."
            ) from error
        return bytes(AGraph(string=self.dot()).draw(format=format, prog="dot", args=options))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write SVG, PNG, DOT (.dot or .gv) or Mermaid (.mmd or .mermaid), by the suffix."""
        writers: dict[str, Callable[[], str | bytes]] = {
            ".svg": self.svg,
            ".png": lambda: self._render("png", "-Gdpi=144 -Gsize=100,100"),
            **dict.fromkeys((".dot", ".gv"), self.dot),
            **dict.fromkeys((".mmd", ".mermaid"), self.mermaid),
        }
        file = pathlib.Path(path)
        if file.suffix.lower() not in writers:
            raise ValueError(f"Cannot save {file.name!r}: end the name in {', '.join(writers)}.")
        content = writers[file.suffix.lower()]()
        file.write_bytes(content.encode() if isinstance(content, str) else content)


def _look(box: Box) -> str:
    return "culprit" if box.blame else "flawed" if box.flawed else box.kind


def _lines(box: Box) -> list[str]:
    lines = [f"{box.name}  {box.shape.replace('()', '')}".strip() or " "]
    if box.kind in ("op", "module"):
        lines += textwrap.wrap(box.formula, 48, break_on_hyphens=False)
    lines += textwrap.wrap(box.blame, 48)
    return lines + textwrap.wrap(box.value, 40) + [f"grad {box.grad}"] * bool(box.grad)


def _dot_text(text: str) -> str:
    return html.escape(text).replace("\\", "\\\\")  # Graphviz would expand \N to the node's id.


def _mermaid_text(text: str) -> str:
    """Mermaid reads labels as Markdown and HTML, so punctuation goes as numbered entities."""
    return re.sub(r"[^\w ,()\u0080-\U0010ffff]|\b_|_\b", lambda m: f"#{ord(m[0])};", text)
