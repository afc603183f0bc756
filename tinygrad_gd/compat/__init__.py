"""Standing in for `torch`. Only the package's `__init__` and `as_torch` import this."""
