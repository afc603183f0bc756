"""From a program to a plan: which loops to run, over which buffers, on which threads."""
