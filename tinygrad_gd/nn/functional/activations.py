"""Activation functions."""

from ...tensors import Tensor, sigmoid, tanh

__all__ = ["relu", "sigmoid", "tanh"]


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return input.relu_() if inplace else input.relu()
