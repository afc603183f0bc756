"""`Tensor`, the graph, and the backward walk. The core knows no op's derivative.

Read tensor.py, node.py and walk.py, in that order. The others can wait:

dtypes.py, arrays.py, arguments.py   PyTorch's dtypes, users' data, and ways to name axes
errors.py                            what to say when something is wrong
views.py, inplace.py, storage.py     tensors that share memory, and writes to it
bundles.py, pieces.py                nodes with several outputs, and a shortcut for split
hooks.py, anomaly.py                 watching gradients, and stopping at the first NaN
forward.py, transposing.py           forward mode, from the reverse rules
vmap.py, batching.py                 running a function of one example on a whole batch
shadows.py                           how those two follow values through views and writes
modes.py                             no_grad, and the seam for tools that watch or speed up the core
"""
