"""Training one model in several processes."""

import contextlib
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

from .. import distributed as dist
from ..core.tensor import apply, node_of
from ..distributed.collectives import reduced
from ..functions import tensor, zeros_like
from .module import Module

__all__ = ["DistributedDataParallel"]


class DistributedDataParallel(Module):
    """Give every rank the model of rank 0, and end each `backward()` by averaging the gradients.

    All ranks then make the same update, which is that of one process on their combined batches.
    Unused parameters are always allowed, whatever `find_unused_parameters` is.
    """

    def __init__(
        self,
        module: Module,
        device_ids: None = None,
        output_device: None = None,
        *,
        broadcast_buffers: bool = True,
        find_unused_parameters: bool = False,
        **others: Any,
    ) -> None:
        super().__init__()
        if device_ids or output_device is not None or others:
            names = ", ".join(others) or "Choosing a device"
            raise NotImplementedError(f"{names} is not implemented. Pass just the module.")
        self.module, self.broadcast_buffers = module, broadcast_buffers
        self.require_backward_grad_sync = True
        members = [*module.parameters(), *(module.buffers() if broadcast_buffers else ())]
        layout = [(tuple(x.shape), x.dtype, x.requires_grad) for x in members]
        extremes = tensor([1, -1]) * zlib.crc32(repr(layout).encode())
        dist.all_reduce(extremes, dist.ReduceOp.MAX)
        if extremes.sum():
            raise RuntimeError(
                f"The ranks have different models. That of rank {dist.get_rank()} has "
                f"(shape, dtype, requires_grad) {layout}. Build the same one on every rank."
            )
        for member in members:
            dist.broadcast(member, 0)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        dist.get_rank()  # Without a process group, this raises.
        owner = weakref.ref(self)  # Once the wrapper is dropped, the module trains alone again.

        def finish() -> None:
            if (alive := owner()) is not None and dist.is_initialized():
                alive._synchronise()

        for parameter in self.module.parameters():
            if (node := node_of(parameter)) is not None:
                node.after_backward = finish
        return self.module(*args, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Let gradients add up on each rank. The next `backward()` outside averages their sum."""
        outer, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = outer

    def _synchronise(self) -> None:
        if not self.require_backward_grad_sync:
            return
        trained = [x for x in self.module.parameters() if x.requires_grad]
        grads = [zeros_like(x) if x.grad is None else x.grad for x in trained]
        # The buffer starts with a flag for each parameter, to find those that no rank used.
        used = tensor([x.grad is not None for x in trained])
        total, start = apply(reduced, "SUM", used, *grads), len(trained)
        for number, parameter in enumerate(trained):
            if parameter.grad is not None or total[number]:
                mean = total[start : start + parameter.numel()] / dist.get_world_size()
                parameter.grad = mean.reshape(parameter.shape).to(parameter.dtype).detach()
            start += parameter.numel()
        for buffer in self.module.buffers() if self.broadcast_buffers else ():
            dist.broadcast(buffer, 0)
