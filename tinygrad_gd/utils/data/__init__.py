"""Data sets, and the loader that cuts them into batches."""

from .blocks import *
from .collate import *
from .dataloader import *
from .dataset import *
from .distributed import *
from .sampler import *
from .workers import *
