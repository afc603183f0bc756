"""Running a plan on the processor: with NumPy, or as machine code from LLVM."""
