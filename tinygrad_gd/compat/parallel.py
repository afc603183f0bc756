"""`DataParallel` divides a batch among GPUs. With none, it only calls its module."""

from typing import Any

from ..nn import Module


class DataParallel(Module):
    def __init__(
        self, module: Module, device_ids: object = None, output_device: object = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module, self.device_ids = module, list[int]()

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)
