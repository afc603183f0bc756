"""`SummaryWriter`: tensorboardX writes the event files, once tensors have become arrays."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from ..common.trees import leaves, map_leaves
from ..core.modes import no_grad, observing
from ..functions import Tensor
from ..nn import Module
from ..ops import Primitive

try:
    import tensorboardX
    from tensorboardX.proto import event_pb2, graph_pb2
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "SummaryWriter needs the `tensorboard` extra: pip install tensorboardX", name=error.name
    ) from error

__all__ = ["SummaryWriter"]


class SummaryWriter(tensorboardX.SummaryWriter):  # type: ignore[misc]
    def __init__(self, log_dir: object = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(log_dir and str(log_dir), *args, **kwargs)
        self.log_dir = self.logdir

    def get_logdir(self) -> str:
        return str(self.logdir)

    def add_hparams(self, *args: Any, run_name: str | None = None, **kwargs: Any) -> None:
        super().add_hparams(*args, name=run_name, **kwargs)

    def add_graph(
        self,
        model: Module,
        input_to_model: object = (),
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        graph = _graph(model, input_to_model).SerializeToString()
        self._get_file_writer().add_event(event_pb2.Event(graph_def=graph))


def _graph(model: Module, inputs: object) -> Any:
    """Run the model in eval mode, and return its ops, each named for the layer that ran it."""
    graph = graph_pb2.GraphDef()
    names: dict[Tensor, str] = {}
    root = type(model).__name__
    scopes = [root]

    def add(tensor: Tensor, name: str, op: str, sources: list[str]) -> None:
        names[tensor] = name
        shape = graph.node.add(name=name, op=op, input=sources).attr["_output_shapes"].list.shape
        shape.add(dim=[{"size": size} for size in tensor.shape])

    def observe(op: Primitive, args: tuple[Any, ...], result: Tensor) -> None:
        sources = [names[arg] for arg in args if isinstance(arg, Tensor) and arg in names]
        add(result, f"{scopes[-1]}/{op.name}_{len(graph.node)}", op.name, sources)

    def leave(*_: object) -> None:
        scopes.pop()

    for number, tensor in enumerate(leaves(inputs)):
        if isinstance(tensor, Tensor):
            add(tensor, f"input/{number}", "Input", [])
    for path, tensor in model.state_dict(keep_vars=True).items():
        add(tensor, f"{root}.{path}".replace(".", "/"), "Parameter", [])
    with contextlib.ExitStack() as undo:
        for path, layer in model.named_modules(prefix=root):
            enter = functools.partial(_enter, scopes, path.replace(".", "/"))
            undo.callback(layer.register_forward_pre_hook(enter).remove)
            undo.callback(layer.register_forward_hook(leave).remove)
            undo.callback(setattr, layer, "training", layer.training)
        with no_grad(), observing(observe):
            model.eval()(*(inputs if isinstance(inputs, tuple | list) else [inputs]))
    return graph


def _enter(scopes: list[str], scope: str, *_: object) -> None:
    scopes.append(scope)


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def converted(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_leaves(_array, (args, kwargs))
        return method(*args, **kwargs)

    return converted


def _array(value: object) -> object:
    return value.numpy(force=True) if isinstance(value, Tensor) else value


for _name in dir(SummaryWriter):
    if _name.startswith("add_") and _name != "add_graph":
        setattr(SummaryWriter, _name, _taking_tensors(getattr(SummaryWriter, _name)))
