"""Makes `torch` mean this library, whether or not PyTorch is installed.

Run a script with `python -m tinygrad_gd.as_torch script.py`. In a notebook, begin with
`import tinygrad_gd.as_torch`.
"""

import sys

from .compat import aliases, runner

aliases.install()

if __name__ == "__main__":
    runner.main(sys.argv[1:])
