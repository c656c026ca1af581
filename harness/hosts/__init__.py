"""A machine's GPUs: which were asked for, which fit a cell, and whose turn it is."""
