"""Names that PyTorch has deprecated, and that older programs still use."""

from ..core.dtypes import set_default_dtype
from ..functions import Tensor
from ..nn import functional, init, utils

upsample, clip_grad_norm = functional.interpolate, utils.clip_grad_norm_
normal, uniform = init.normal_, init.uniform_
constant, orthogonal = init.constant_, init.orthogonal_
xavier_normal, xavier_uniform = init.xavier_normal_, init.xavier_uniform_
kaiming_normal, kaiming_uniform = init.kaiming_normal_, init.kaiming_uniform_


def set_default_tensor_type(t: type | str) -> None:
    set_default_dtype(Tensor().type(t).dtype)
