"""A graph as a list of boxes. A large one is folded, so that a box stands for a module."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

from ..core.anomaly import GONE, describe, flaw
from ..core.node import Node
from ..ops import Array
from .lookback import Lookback, op_name
from .names import key_of, own_tensors, printable

READABLE, MOST_BOXES, MOST_NODES, _MOST_LOOSE_OPS = 50, 600, 20_000, 5


@dataclass(eq=False)
class Box:
    kind: str  # "constant", "leaf", "op" or "module"
    name: str
    formula: str
    shape: str = ""
    value: str = ""
    grad: str = ""
    flawed: bool = False  # Whether its value or its gradient is spoilt.
    blame: str = ""  # Set where that began.
    inputs: list[Box] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)  # What it stands for. The last is its result.


def layout(
    lookback: Lookback, grads: dict[Node, Array], culprits: dict[Node | int, str], fold: bool | int
) -> list[Box]:
    """Return boxes, inputs first. `fold` is a depth of modules, or True to choose one."""
    if not isinstance(fold, int) or fold < 0:
        raise ValueError(f"fold must be True, False or a depth of modules, not {fold!r}.")
    if len(lookback.nodes) <= MOST_NODES:
        deepest = max(map(len, lookback.stacks.values()), default=0)
        for depth in [0, *range(deepest, 0, -1)] if fold is True else [fold]:
            boxes = _boxes(lookback, grads, culprits, _runs(lookback, depth))
            if len(boxes) <= READABLE:
                break
        if len(boxes) <= MOST_BOXES:
            return boxes
    title = f"{len(lookback.nodes):,} nodes, too many to draw"
    return [Box("module", title, _census(lookback.nodes, 8), nodes=lookback.nodes)]


def _runs(lookback: Lookback, depth: int) -> list[tuple[str | None, list[Node]]]:
    """Group the ops of one module call under a title. An op that stands alone has none."""
    stacks = lookback.stacks
    opened = {call for stack in stacks.values() for call in stack[:depth][:-1]}
    runs: list[tuple[str | None, list[Node]]] = []
    for stack, group in itertools.groupby(stacks, lambda node: stacks[node][:depth]):
        nodes = list(group)
        path = lookback.modules[stack[-1][0]] if stack else ""
        if stack and stack[-1] not in opened:
            kind = printable(type(stack[-1][0]).__name__)
            runs.append((f"{path}: {kind}" if path != kind else kind, nodes))
        elif depth and any(stacks.values()) and len(nodes) > _MOST_LOOSE_OPS:
            runs.append((f"{len(nodes)} ops" + f" of {path}" * bool(stack), nodes))
        else:
            runs += [(None, [node]) for node in nodes]
    return runs


def _boxes(
    lookback: Lookback,
    grads: dict[Node, Array],
    culprits: dict[Node | int, str],
    runs: list[tuple[str | None, list[Node]]],
) -> list[Box]:
    boxes: dict[Node | int, Box] = {}
    folded = {
        node: title.rpartition(": ")[0] or title for title, nodes in runs if title for node in nodes
    }
    weights = {key_of(x) for module in lookback.modules for _, x in own_tensors(module)}

    def make(key: Node | int, value: Array) -> Box:
        box = Box("constant", lookback.names[key], "constant", flawed=flaw(value) == "NaN")
        box.blame = culprits.get(key, "")
        if value is not GONE:
            box.shape, box.value = str(value.shape), brief(value)
        if isinstance(key, Node):
            box.kind, box.formula = "op" if key.parents else "leaf", lookback.formula(key, folded)
            box.shape, box.nodes = str(key.shape), [key]
            box.grad = brief(grads[key]) if key in grads else ""
        return box

    for title, nodes in runs or [(None, [lookback.root])]:
        box, inside = make(nodes[-1], lookback.values.get(nodes[-1], GONE)), set(nodes)
        for key, value in (given for node in nodes for given in lookback.inputs(node)):
            # A folded box holds its own parameters and nameless constants.
            is_notable = isinstance(key, Node) or key in lookback.named or key in culprits
            is_own = key in weights or not is_notable
            if key not in inside and not (title and is_own):
                boxes[key] = boxes.get(key) or make(key, value)
                if not title or boxes[key] not in box.inputs:
                    box.inputs.append(boxes[key])
        if title:
            held = {p: None for node in nodes for p in node.parents if p in weights}
            box.kind, box.name, box.formula = "module", title, _census(nodes, 4)
            box.nodes = [*held, *nodes]
            blamed = (node for node in box.nodes if node in culprits)
            box.blame = ", ".join(f"{lookback.names[node]}: {culprits[node]}" for node in blamed)
        boxes |= dict.fromkeys(nodes, box)
    distinct = list(dict.fromkeys(boxes.values()))
    for box in distinct:
        box.flawed |= any(flaw(grads.get(node)) for node in box.nodes)
    return distinct


def brief(array: Array) -> str:
    return describe(array).rpartition(" values ")[2]  # The box has its shape already.


def _census(nodes: list[Node], most: int) -> str:
    """List the ops, with those that compute before those that only rearrange."""
    ranked = sorted(nodes, key=lambda node: bool(node.op and node.op.is_view))
    counts = list(Counter(map(op_name, ranked)).items())
    parts = [name if count == 1 else f"{count:,} × {name}" for name, count in counts[:most]]
    return ", ".join(parts + ["…"] * (len(counts) > most))
