"""The layers and losses as plain functions, which hold no parameters."""

from .activations import *
from .attention import *
from .classification import *
from .convolution import *
from .distances import *
from .dropout import *
from .embedding import *
from .linear import *
from .losses import *
from .normalization import *
from .patches import *
from .pooling import *
from .resizing import *
from .warping import *
