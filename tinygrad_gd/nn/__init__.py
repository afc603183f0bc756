"""Layers, losses and the `Module` that holds their parameters."""

from . import functional as functional
from . import init as init
from . import parallel as parallel
from . import utils as utils
from .activations import *
from .attention import *
from .containers import *
from .convolution import *
from .distances import *
from .dropout import *
from .embedding import *
from .lazy import *
from .linear import *
from .losses import *
from .module import *
from .normalization import *
from .parameter import *
from .pooling import *
from .recurrent import *
from .shapes import *
from .transformer import *
