"""Rules for updating parameters from their gradients."""

from . import lr_scheduler as lr_scheduler
from .adaptive import Adadelta, Adagrad, Adam, AdamW, RMSprop
from .lbfgs import LBFGS
from .optimizer import Optimizer
from .radam import RAdam
from .sgd import SGD

__all__ = ["Optimizer", "SGD", "Adagrad", "RMSprop", "Adadelta", "Adam", "AdamW", "RAdam", "LBFGS"]
