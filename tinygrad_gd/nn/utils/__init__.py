"""Tools for parameters, gradients and sequences."""
