"""The graph and the backward walk over it. The engine knows no `Tensor`, and no op's derivative."""
