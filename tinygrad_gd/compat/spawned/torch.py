"""A process that `multiprocessing` spawns inherits only `sys.path`, and finds this there."""

import sys

del sys.modules[__name__]

import tinygrad_gd.as_torch  # noqa: E402, F401
