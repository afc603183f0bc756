"""Checkpoints. Loading one never runs code. docs/checkpoints.md describes the formats.

`files` opens them. `structure` and `modules` are our own format, which is safetensors; `pytorch`
and `unpickler` read PyTorch's. `memory` turns the bytes of either into tensors.
"""

from .files import load, save

__all__ = ["save", "load"]
