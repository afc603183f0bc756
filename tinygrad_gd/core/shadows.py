"""What forward mode and `vmap` share: each keeps a shadow beside some of a program's values.

Shadows are found by array, so they survive being saved for a backward pass. They never change: an
in-place write gives the memory a new shadow, and its views cut theirs from that when next used.
"""

import contextlib
import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any

from . import views
from .modes import Overlay, Tool, mode, set_grad_enabled
from .node import Node
from .storage import Storage
from .tensor import Tensor, wrap


class Transform[Shadow](Overlay):
    observes = needs_tensors = True

    def __init__(self) -> None:
        self._shadows: dict[int, tuple[Shadow | None, int, object]] = {}  # With their versions.
        self._written: set[Storage] = set()

    def __exit__(self, *exception: object) -> None:
        self._shadows.clear()
        super().__exit__()

    def put(self, tensor: Tensor, shadow: Shadow | None) -> None:
        key = id(tensor._array)
        dies_with_array = weakref.ref(tensor._array, partial(self._shadows.pop, key))
        self._shadows[key] = shadow, tensor._storage.version, dies_with_array

    def get(self, value: object) -> Shadow | None:
        if not isinstance(value, Tensor):
            return None
        shadow, version, _ = self._shadows.get(id(value._array), (None, -1, None))
        if value._storage in self._written and version != value._storage.version:
            shadow = self.after_write(value, shadow)
            self.put(value, shadow)
        return shadow

    def after_write(self, tensor: Tensor, old: Shadow | None) -> Shadow | None:
        """Return the shadow of a tensor whose memory was written through another tensor."""
        if tensor._view is None:
            return old
        with working_with(self), set_grad_enabled(True):
            return self.get(views.cut(tensor._view.base, tensor._view.steps()))

    def is_changed_by(self, target: Tensor, result: Tensor) -> bool:
        """Hear of a write that is about to happen, and say whether a shadow has to follow it."""
        return self.get(target) is not None or self.get(result) is not None

    def follow_write(self, base: Tensor, shadow: Shadow | None) -> None:
        self.put(base, shadow)
        self._written.add(base._storage)


def transforms() -> list[Transform[Any]]:
    """Return those at work, the outermost first."""
    found: list[Transform[Any]] = []
    tool: Tool | None = mode.tool
    while tool is not None and tool.observes:
        if isinstance(tool, Transform):
            found.insert(0, tool)
        tool = tool.under
    return found


@contextlib.contextmanager
def working_with(tool: Tool) -> Iterator[None]:
    """Hide the ops of a block from the tools that were laid over this one."""
    top, mode.tool = mode.tool, tool
    try:
        yield
    finally:
        mode.tool = top


def moved_in_graph(tensor: Tensor, node: Node | None = None) -> Tensor:
    """Return the same memory at another node, or at none. Unlike `detach`, this keeps tangents."""
    for transform in transforms() if tensor._view else ():
        transform.get(tensor)  # Only a view can bring its shadow up to date.
    return wrap(tensor._array, node, tensor._storage)
