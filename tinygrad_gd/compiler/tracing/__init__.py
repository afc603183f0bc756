"""From one real step to a program: a flat list of NumPy calls."""
