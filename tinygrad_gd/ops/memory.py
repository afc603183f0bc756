"""Keeping freed arrays' memory for the next training step."""

import numpy as np

# glibc hands freed memory back to the system, so each step would fault its arrays in again, page by
# page: a third of a small CNN's time. But after it has freed one large block (32 MB at most), it
# keeps up to twice that much. This block is never touched, so it costs nothing.
np.empty(31 * 2**20, np.uint8)
