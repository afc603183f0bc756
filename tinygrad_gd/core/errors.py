"""What the core says when it is misused: the cause, the values seen, and the remedy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..ops import Shape

if TYPE_CHECKING:
    from .tensor import Tensor


def _is_pytorchs(kind: type) -> bool:
    return any((base.__module__, base.__name__) == ("torch", "Tensor") for base in kind.__mro__)


def check_not_pytorch(*given: object) -> None:
    """Call this before complaining of a value's type, since PyTorch's is also called Tensor."""
    if any(_is_pytorchs(type(value)) for value in given):
        raise TypeError(
            "This is a real torch.Tensor, from PyTorch or a library that imports it, such as "
            "torchvision. Run the program with `python -m tinygrad_gd.as_torch script.py`, so that "
            "`torch` means tinygrad_gd everywhere, or convert it with tinygrad_gd.tensor(x)."
        )


def _check_is_tensor(value: object, role: str) -> None:
    if not hasattr(type(value), "__primitive__"):
        check_not_pytorch(value)
        raise TypeError(f"{role}, not {type(value).__name__}.")


def check_grad(tensor: Tensor, grad: Tensor) -> None:
    _check_is_tensor(grad, ".grad must be a Tensor or None")
    if (grad.shape, grad.dtype) != (tensor.shape, tensor.dtype):
        raise RuntimeError(
            f".grad must have its tensor's shape {tuple(tensor.shape)} and {tensor.dtype}, "
            f"but got {tuple(grad.shape)} and {grad.dtype}."
        )


def check_data(tensor: Tensor, other: Tensor) -> None:
    _check_is_tensor(other, ".data must be a Tensor")
    alike = (other.shape, other.dtype) == (tensor.shape, tensor.dtype)
    can_be_new_leaf = tensor.is_leaf and other.dtype.is_floating_point
    if tensor.requires_grad and not alike and not can_be_new_leaf:
        raise RuntimeError(
            f"This tensor is in a graph, so its .data cannot become {other.dtype} of shape "
            f"{tuple(other.shape)}. Call detach() first."
        )


def check_can_be_leaf(tensor: Tensor, requires_grad: bool) -> None:
    if not tensor.is_leaf:
        raise RuntimeError(
            "requires_grad can be changed only on a leaf, and this tensor was computed by "
            f"{tensor.grad_fn}. Use tensor.detach() for its value without the graph."
        )
    if requires_grad and not tensor.dtype.is_floating_point:
        raise RuntimeError(
            f"Only floating point tensors can require gradients, but this one is {tensor.dtype}. "
            "Write 1.0 instead of 1, or convert it with .float()."
        )


def check_seed(root: Tensor, given: Tensor | None) -> None:
    shape = root._array.shape
    if given is None and root._array.size != 1:
        raise RuntimeError(
            f"backward() starts from one number, but this tensor has shape {shape}. "
            "Reduce it first, as in loss.mean().backward(), or pass gradient= of that shape."
        )
    if given is not None:
        _check_is_tensor(given, "The gradient must be a Tensor")
        if given.shape != shape:
            raise RuntimeError(
                f"The gradient has shape {tuple(given.shape)}, but must have the shape {shape} "
                "of the tensor that it belongs to."
            )


def check_same_dtype(what: str, **given: Tensor | None) -> None:
    """Products do not promote: float64 data would silently make a float32 model slow."""
    tensors = {name: tensor for name, tensor in given.items() if tensor is not None}
    if len({tensor._array.dtype for tensor in tensors.values()}) > 1:
        seen = " and ".join(f"{name} is {tensor.dtype}" for name, tensor in tensors.items())
        raise RuntimeError(
            f"{what} needs one dtype, but {seen}. Convert the data with .float() or "
            ".astype(np.float32), or the model with .double()."
        )


def no_operand(value: object) -> TypeError:
    check_not_pytorch(value)
    return TypeError(
        f"Expected a tensor, an array or a number, not {type(value).__name__}. "
        "Convert it with tinygrad_gd.tensor(...)."
    )


def no_graph(tensor: Tensor) -> RuntimeError:
    _check_is_tensor(tensor, "Only a Tensor has a gradient")
    return RuntimeError(
        f"This tensor of shape {tuple(tensor.shape)} does not require grad and has no grad_fn. "
        "Create the inputs with requires_grad=True, and look for no_grad(), detach(), item() "
        "or numpy() between them and the result."
    )


def op_failed(name: str, arrays: list[Any], error: ValueError) -> RuntimeError:
    shapes = " and ".join(str(x.shape) for x in arrays if hasattr(type(x), "strides"))
    return RuntimeError(f"{name} failed on shape {shapes}: {error}")


def freed(node: Any) -> RuntimeError:
    return RuntimeError(
        f"Trying to backward through the graph a second time: the values that {node.name()} saved "
        "were freed by the first pass. Run the forward pass again, or pass retain_graph=True to "
        "the first backward()."
    )


def overwritten(node: Any, shape: Shape) -> RuntimeError:
    return RuntimeError(
        f"A tensor of shape {tuple(shape)} that {node.name()} needs for its gradient has been "
        "modified by an inplace operation. Write x = x + y instead of x += y, change a clone(), "
        "or call backward() before optimizer.step()."
    )
