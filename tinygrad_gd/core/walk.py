"""Reverse-mode differentiation: the chain rule, applied from the result back to the leaves."""

from collections.abc import Callable, Collection, Iterable
from heapq import heappop, heappush

import numpy as np

from ..ops import Array, add, sum_to
from .modes import mode
from .node import Node, Revive, Shares

# Sees each node's turn: its gradient, what it passed on, and the totals that are now waiting.
type Onlooker = Callable[[Node, Array, Shares, dict[Node, Array]], None]
type Targets = Collection[Node] | None


def backpropagate(
    seeds: Shares, targets: Targets, retain: bool, revive: Revive | None, onlooker: Onlooker | None
) -> dict[Node, Array]:
    """Return the gradient of each target, or by default of each node that has a keeper.

    A node may pass its gradient on only when all of its users have contributed. Every user was
    created after the node, so taking the newest waiting node first guarantees that.
    """
    wanted = None if targets is None else _leading_to(targets, seeds)
    totals: dict[Node, Array] = {}
    waiting: list[tuple[int, Node]] = []
    found: dict[Node, Array] = {}
    _collect(seeds, totals, waiting)
    while waiting:
        node = heappop(waiting)[1]
        grad = totals.pop(node)
        if node.hooks:
            grad = node.hooked(grad)
        if node.keeper if targets is None else node in targets:
            found[node] = grad
        passes_on = not node.is_leaf and (wanted is None or not wanted.isdisjoint(node.parents))
        if shares := node.backward(grad, wanted, revive) if passes_on else []:
            _collect(shares, totals, waiting)
        if onlooker is not None:
            onlooker(node, grad, shares, totals)
        if passes_on and not retain:
            node.release()
    return found


def _collect(shares: Shares, totals: dict[Node, Array], waiting: list[tuple[int, Node]]) -> None:
    """Add each share to its node's total. A node's first share puts it in the queue."""
    for node, share in shares:
        if share.shape != node.shape:  # A broadcast value was used many times: sum the uses.
            share = sum_to(share, node.shape)
        if share.dtype is not node.dtype and node.dtype != share.dtype:
            share = np.astype(share, node.dtype)
        if node in totals:
            totals[node] = mode.tool.derive(add.forward, [totals[node], share], node.shape)
        else:
            totals[node] = share
            heappush(waiting, (-node.serial, node))


def ancestors(roots: Iterable[Node], since: int = -1) -> list[Node]:
    """Return the roots and the nodes that they came from, from serial `since` on, oldest first."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for parent in stack.pop().parents:
            if parent not in seen and parent.serial >= since:
                seen.add(parent)
                stack.append(parent)
    return sorted(seen, key=lambda node: node.serial)


def _leading_to(targets: Collection[Node], seeds: Shares) -> set[Node]:
    """Return the nodes through which a gradient can reach a target. No other rule need run."""
    leading = set(targets)
    oldest = min((target.serial for target in targets), default=0)
    for node in ancestors([root for root, _ in seeds], oldest):
        if not leading.isdisjoint(node.parents):
            leading.add(node)
    return leading
