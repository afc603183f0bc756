"""Probability distributions whose parameters are tensors, sampled from PyTorch's random stream."""

import sys

from . import families
from .families import *

# PyTorch keeps each in a module of its own, as in `distributions.normal.Normal`.
distribution = normal = categorical = multinomial = kl = families
for _name in "distribution", "normal", "categorical", "multinomial", "kl":
    sys.modules[f"{__name__}.{_name}"] = families
