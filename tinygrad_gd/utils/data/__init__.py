"""Data sets, and the loader that cuts them into batches."""

from .collate import *
from .datasets import *
from .loader import *
from .samplers import *
