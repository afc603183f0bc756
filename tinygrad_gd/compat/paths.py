"""PyTorch's dotted paths that lead to no file or name of ours, and what each of them means here.

Paths are written without the package's name. Nothing is loaded until a program asks for it.
"""

import functools
import importlib
import pkgutil
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from ..common.packages import OURS
from .left_out import REASONS, LeftOut, is_left_out

# Modules that exist only to be imported from, by the modules of ours whose names they show.
_VIEWS = {
    "compat.devices": "cuda accelerator xpu mps mtia",
    "compat.backends": "backends",
    "compat.amp": "amp amp.autocast_mode amp.grad_scaler",
    "compat.cuda_amp": "cuda.amp cuda.amp.autocast_mode cuda.amp.grad_scaler",
    "compat.jit": "jit jit.annotations",
    "compat.hub": "hub utils.model_zoo",
    "compat.internals": "_C types version nn.modules.utils nn.common_types",
    "compat.pytree": "utils._pytree",
    "compat.tensorboard": "utils.tensorboard utils.tensorboard.writer",
    "compat.images": "ops.image",
    "compat.processes": "multiprocessing",
    "compat.parallel": "nn.parallel.data_parallel",
    "nn": "nn.modules nn.modules.activation nn.modules.container nn.modules.flatten "
    "nn.modules.linear nn.modules.module nn.modules.normalization nn.modules.padding "
    "nn.modules.pixelshuffle nn.modules.pooling nn.modules.rnn nn.modules.sparse "
    "nn.modules.transformer nn.modules.upsampling nn.modules.lazy nn.modules.distance",
    "nn.losses": "nn.modules.loss",
    "nn.convolution": "nn.modules.conv",
    "nn.dropout": "nn.modules.dropout",
    "nn.normalization": "nn.modules.batchnorm nn.modules.instancenorm",
    "nn.parallel": "nn.parallel.distributed",
    "nn.utils": "nn.utils.clip_grad nn.utils.convert_parameters",
    "optim": "optim.adam optim.adamw optim.adamax optim.radam optim.nadam optim.rmsprop "
    "optim.adagrad optim.adadelta",
    "autograd": "autograd.variable autograd.anomaly_mode",
    "core.modes": "autograd.grad_mode",
    "distributions.base": "distributions.distribution",
    "distributions.continuous": "distributions.normal distributions.uniform "
    "distributions.multivariate_normal",
    "distributions.discrete": "distributions.bernoulli distributions.categorical "
    "distributions.multinomial",
    "distributions.simplex": "distributions.beta distributions.dirichlet",
}
# Single names, by where they are. A place that ends in a colon has each under its own name.
_NAMES = {
    "compat.left_out:": "float16 half bfloat16 uint16 uint32 uint64 complex64 cfloat complex128 "
    "cdouble",
    "compat.amp:": "autocast GradScaler is_autocast_enabled",
    "compat.backends:": "set_float32_matmul_precision get_float32_matmul_precision",
    "compat.parallel:": "nn.DataParallel nn.parallel.DataParallel",
    "compat.jit:": "compiler.disable compiler.is_compiling compiler.reset fx.wrap "
    "onnx.is_in_onnx_export onnx.register_custom_op_symbolic onnx.symbolic_helper.parse_args "
    "_dynamo.config _dynamo.disable _dynamo.reset _dynamo.allow_in_graph _inductor.config "
    "_dynamo.utils.is_compile_supported",
    "compat.internals:": "_assert ops.load_library serialization.add_safe_globals "
    "serialization.safe_globals optim.optimizer.required",
    "random": "random",  # As a lazy import, `import *` would put it in place of Python's own.
    "compat.storage:": "UntypedStorage",
    "utils.data:": "utils.data.dataloader.default_collate utils.data.dataloader.Dataset",
    "core.modes:": "autograd.no_grad autograd.enable_grad autograd.set_grad_enabled",
    "nn.functional:": "conv1d conv2d conv_transpose2d cosine_similarity pairwise_distance",
    "compat.old_names:": "set_default_tensor_type nn.functional.upsample nn.utils.clip_grad_norm "
    "nn.init.normal nn.init.uniform nn.init.constant nn.init.orthogonal nn.init.xavier_normal "
    "nn.init.xavier_uniform nn.init.kaiming_normal nn.init.kaiming_uniform",
    "distributions.simplex:": "_sample_dirichlet",
    "nn:Linear": "nn.modules.linear.NonDynamicallyQuantizableLinear",
    "nn.convolution:_Conv": "nn.modules.conv._ConvNd",
    "optim.lr_scheduler:LRScheduler": "optim.lr_scheduler._LRScheduler",
}
VIEWS = {path: source for source, paths in _VIEWS.items() for path in paths.split()}
NAMES = {path: source for source, paths in _NAMES.items() for path in paths.split()}
# The modules that those paths lead through.
_OWNERS = {f"{OURS}.{path}".rpartition(".")[0] for path in (*VIEWS, *NAMES, *REASONS)}


def _is_protocol(name: str) -> bool:
    """Python and its tools probe modules for such names, and must hear no."""
    return name.endswith("_") and name.startswith("_")


def look_up(owner: str, name: str) -> Any:
    """Return what a name means in one of the package's modules that has no such attribute."""
    path = f"{owner}.{name}".removeprefix(f"{OURS}.")
    if source := NAMES.get(path):
        found = pkgutil.resolve_name(f"{OURS}.{source}{name if source.endswith(':') else ''}")
    elif (path in VIEWS or is_left_out(path)) and not _is_protocol(name):
        found = importlib.import_module(f"{OURS}.{path}")
    else:
        raise AttributeError(f"module {owner!r} has no attribute {name!r}")
    setattr(sys.modules[owner], name, found)
    return found


def extend(module: ModuleType) -> None:
    """Let a module answer for the paths that lead through it."""
    vars(module).setdefault("__getattr__", functools.partial(look_up, module.__name__))
    vars(module).setdefault("__path__", [])  # Only a package can be imported from.


class _ExtendingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        extend(module)


class _Finder:
    """Makes the modules that have no file, and extends the owners that load after the package."""

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        if not name.startswith(f"{OURS}."):
            return None
        if spec := PathFinder.find_spec(name, path):
            if name in _OWNERS and isinstance(spec.loader, SourceFileLoader):
                spec.loader = _ExtendingLoader(name, spec.loader.path)
            return spec
        below = name.partition(".")[2]
        if below not in NAMES and (below in VIEWS or is_left_out(below)):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        owner, _, name = spec.name.rpartition(".")
        if isinstance(made := vars(sys.modules[owner]).get(name), ModuleType):
            return made  # As `backends.cudnn` is.
        return (ModuleType if spec.name.partition(".")[2] in VIEWS else LeftOut)(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if home := VIEWS.get(module.__name__.partition(".")[2]):
            source = importlib.import_module(f"{OURS}.{home}")
            for name, value in vars(source).items():
                is_import = isinstance(value, ModuleType) and hasattr(value, "__file__")
                if name == "__all__" or not (_is_protocol(name) or is_import):
                    setattr(module, name, value)
        extend(module)


def install() -> None:
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
    for owner in _OWNERS & sys.modules.keys():
        extend(sys.modules[owner])
