"""Standing in for `torch`. Only the package's own `__init__` imports this."""
