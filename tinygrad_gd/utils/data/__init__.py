"""Data sets, and the loader that cuts them into batches."""

from .blocks import *
from .collate import *
from .datasets import *
from .distributed import *
from .loader import *
from .samplers import *
